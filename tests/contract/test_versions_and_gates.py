"""Real API servers with DRA's older versions and optional features, and real outages."""

import uuid

import pytest

from dra_driver.kube.resources import DOMAINS
from dra_driver.testing.node import wait_for
from tests.contract.real_server import RealServer
from tests.support.rig import parameters
from tests.unit.test_member_keys import entries
from tests.unit.test_tap import for_request, listening_helper

GATES = "--feature-gates=DRAConsumableCapacity=true,DRADeviceTaints=true"


def only(version):
    versions = ("v1", "v1beta2", "v1beta1")
    switches = (f"resource.k8s.io/{one}={str(one == version).lower()}" for one in versions)
    return f"--runtime-config={','.join(switches)}"


def test_taps_are_published_in_each_version_and_form_that_keeps_them(tmp_path, make_rig):
    shares = [{"device": "tap", "shareID": str(uuid.uuid4())} for _ in range(2)]
    second = for_request("b", name="lan", subnet="10.9.0.0/30")
    with RealServer(tmp_path) as server:
        for version, devices in ("v1beta1", ["tap-0", "tap-1"]), ("v1beta2", shares):
            server.stop()
            server.start(only(version), GATES)
            server.client.__dict__.pop("dra_version", None)
            rig = make_rig(server.client)
            rig.host.add_node("/dev/net/tun")
            with listening_helper(rig.kubelet.root):
                rig.run(kinds={"tap": {}})
                claim = rig.claim({"a": devices[:1], "b": devices[1:]}, second)
                rig.prepare(claim)
                wait_for("both", lambda rig=rig, claim=claim: len(entries(rig, claim)) == 2)
                rig.stop()

            published = entries(rig, claim)
            results = claim["status"]["allocation"]["devices"]["results"]
            assert [one.get("shareID") for one in published] == [r.get("shareID") for r in results]
            assert published[1]["networkData"]["ips"] == ["10.9.0.2/30"]


@pytest.mark.parametrize("version", ["v1beta1", "v1beta2"])
def test_a_cluster_upgrade_changes_version_and_form_under_a_running_agent(
    tmp_path, make_rig, version
):
    with RealServer(tmp_path) as server:
        server.stop()
        server.start(only(version))
        rig = make_rig(server.client)
        rig.run(kinds={"hypervisor": {"slots": 2000}, "domain": {"slots": 2}}, keepSlots=False)
        rig.wait_for_devices(["domain-0", "domain-1", *(f"kvm-{n}" for n in range(2000))])
        domain = rig.domain()
        config = parameters("DomainConfig", domain="lab")
        claim = rig.claim({"vm": "kvm-1999", "slot": "domain-0"}, config)
        ids, leaving = rig.prepare(claim), rig.claim({"vm": "kvm-0"})
        rig.prepare(leaving)

        server.stop()
        for _ in range(2):
            rig.unprepare(leaving)
        assert rig.traces(leaving) == []
        server.start(only("v1"), GATES)
        del rig.api.__dict__["dra_version"]

        shared = rig.wait_for_devices(["kvm", "domain"])["kvm"]
        assert shared["allowMultipleAllocations"]
        assert shared["capacity"]["slots"]["value"] == "1999"  # a claim still holds an old slot
        assert shared["capacity"]["slots"]["requestPolicy"]["default"] == "1"
        assert rig.prepare(claim) == ids
        rig.api.patch(DOMAINS, domain, {"spec": {"files": {"after": ""}}})
        wait_for(
            "the edit", (rig.container(ids).mounted("/run/domains/lab") / "files/after").exists
        )

        share = {"device": "kvm", "shareID": "0c8a2d0e-57a3-4b7c-9d3a-6e1f5b2c4a90"}
        sharer = rig.claim({"vm": [share]})
        [answer] = rig.plugin().prepare(sharer).values()
        assert answer.devices[0].share_id == share["shareID"]

        rig.host.remove("/dev/kvm")
        [taint] = wait_for("a taint", lambda: rig.published().get("kvm", {}).get("taints"))
        assert (taint["key"], taint["effect"]) == ("dra.hypervisor/unhealthy", "NoSchedule")
        rig.host.add_hypervisor()
        wait_for("the taint to go", lambda: "taints" not in rig.published().get("kvm", ["taints"]))
        assert "changed slice" not in rig.agent.log
