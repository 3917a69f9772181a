"""NVIDIA's ComputeDomains, on a simulated host tree with the stand-in NVML."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import pynvml
import pytest

from dra_driver.kinds.nvidia.compute_domain.channel import LABEL
from dra_driver.kinds.nvidia.compute_domain.kind import COMPUTE_DOMAINS
from dra_driver.kube.resources import CLAIMS, NODES
from dra_driver.model.errors import ClaimError
from dra_driver.testing.node import wait_for
from tests.support.nvml.driver import FakeDriver
from tests.support.nvml.hardware import Fabric, Gpu
from tests.support.nvml.library import FakeNvml
from tests.support.rig import new_namespace, uid

NVIDIA = "compute-domain.nvidia.com"
API_VERSION = "resource.nvidia.com/v1beta1"
CHANNEL = "/dev/nvidia-caps-imex-channels/channel0"
DEVICES = """Character devices:
195 nvidia
234 nvidia-caps-imex-channels
511 nvidia-caps

Block devices:
  7 nvidia-caps
"""


def start(rig, **settings):
    rig.host.write("/proc/devices", DEVICES)
    management = "DeviceFileMinor: 4323\nDeviceFileMode: 256\nDeviceFileModify: 1\n"
    rig.host.write("/proc/driver/nvidia/capabilities/fabric-imex-mgmt", management)
    return rig.run(kinds={"computeDomain": settings}, cleanupInterval="200ms")


def compute_domain(rig, name="job", *, ready=True, namespace=None):
    metadata = {"namespace": namespace or rig.namespace, "name": name}
    body = {"apiVersion": API_VERSION, "kind": "ComputeDomain", "metadata": metadata}
    domain = rig.api.create(COMPUTE_DOMAINS, body | {"spec": {"numNodes": 2}})
    set_status(rig, domain, "Ready" if ready else "NotReady")
    return domain


def set_status(rig, domain, here):
    nodes = [{"name": "another", "status": "Ready"}, {"name": rig.name, "status": here}]
    rig.api.patch(COMPUTE_DOMAINS, domain, {"status": {"nodes": nodes}})


def claim_for(rig, role, domain_id, *, namespace=None, **fields):
    kind = f"ComputeDomain{role.title()}Config"
    config = {"apiVersion": API_VERSION, "kind": kind, "domainID": domain_id, **fields}
    return rig.claim(
        {role: f"{role}-0"}, config, driver=NVIDIA, namespace=namespace or rig.namespace
    )


def label(rig):
    return rig.api.get(NODES, rig.node_object)["metadata"].get("labels", {}).get(LABEL)


def test_both_devices_are_published_under_nvidias_name(rig):
    start(rig)

    devices = rig.wait_for_devices(["channel-0", "daemon-0"], NVIDIA)

    for role in ("channel", "daemon"):
        attributes = devices[f"{role}-0"]["attributes"]
        assert (attributes["type"], attributes["id"]) == ({"string": role}, {"int": 0})
    assert "channel-0" not in wait_for("our own slices", rig.published)


def test_the_daemon_gets_its_clique_its_device_and_a_directory_that_outlives_it(rig):
    cluster = "11110011-2222-3333-4444-555555555555"
    FakeNvml(rig.host.root, [Gpu(n, fabric=Fabric(cluster, clique=7)) for n in range(2)])
    start(rig)
    domain = compute_domain(rig, ready=False)
    claim = claim_for(rig, "daemon", uid(domain), namespace=new_namespace(rig.api))

    container = rig.run_claim(claim, NVIDIA)

    assert container.env == {
        "CLIQUE_ID": f"{cluster}.7",
        "COMPUTE_DOMAIN_UUID": uid(domain),
        "COMPUTE_DOMAIN_NAME": "job",
        "COMPUTE_DOMAIN_NAMESPACE": rig.namespace,
    }
    node = container.nodes["/dev/nvidia-caps/nvidia-cap4323"]
    assert (node["major"], node["minor"], node["fileMode"]) == (511, 4323, 0o400)
    assert container.mounts["/etc/nvidia-imex"]["options"] == ["rw", "nosuid", "nodev", "bind"]
    directory = container.mounted("/etc/nvidia-imex")
    assert directory == rig.state / "domains" / uid(domain)
    assert "=/etc/nvidia-imex/nodes_config.cfg\n" in (directory / "config.tmpl.cfg").read_text()
    assert label(rig) is None

    (directory / "nodes_config.cfg").write_text("192.0.2.1\n")
    rig.prepare(claim_for(rig, "daemon", uid(domain)), NVIDIA)  # its replacement
    rig.unprepare(claim, NVIDIA)
    assert (directory / "nodes_config.cfg").read_text() == "192.0.2.1\n"


def test_the_daemons_mount_template_and_namespaces_are_settings(rig):
    start(
        rig,
        daemonConfigDir="/imexd",
        configTemplate="LOG_LEVEL=1\n",
        daemonNamespaces=[rig.namespace],
    )
    domain = compute_domain(rig)

    directory = rig.run_claim(claim_for(rig, "daemon", uid(domain)), NVIDIA).mounted("/imexd")

    assert (directory / "imexd.cfg.tmpl").read_text() == "LOG_LEVEL=1\n"
    with pytest.raises(ClaimError, match="not in this node's daemonNamespaces"):
        rig.prepare(claim_for(rig, "daemon", uid(domain), namespace=new_namespace(rig.api)), NVIDIA)


def test_what_the_daemon_plants_in_its_directory_is_not_followed(rig, server):
    start(rig)
    claim = claim_for(rig, "daemon", uid(compute_domain(rig)))
    directory = rig.run_claim(claim, NVIDIA).mounted("/etc/nvidia-imex")
    rig.stop()
    victim = rig.root / "victim"
    victim.write_text("keep")
    for name in ("config.tmpl.cfg", "imexd.cfg.tmpl"):
        (directory / name).unlink()
    (directory / "config.tmpl.cfg").symlink_to(victim)
    os.mkfifo(directory / "imexd.cfg.tmpl")

    rig.run()

    wait_for("both files", (directory / "imexd.cfg.tmpl").is_file)
    assert rig.prepare(claim, NVIDIA)
    assert (victim.read_text(), (directory / "config.tmpl.cfg").is_symlink()) == ("keep", False)


def test_a_channel_waits_for_its_node_while_other_claims_get_through(rig):
    start(rig)
    domain = compute_domain(rig, ready=False)
    with ThreadPoolExecutor() as pool:
        channel = pool.submit(rig.run_claim, claim_for(rig, "channel", uid(domain)), NVIDIA)
        wait_for("the label", lambda: label(rig) == uid(domain))

        assert rig.prepare(claim_for(rig, "daemon", uid(domain)), NVIDIA)
        assert rig.prepare(rig.claim({"vm": "kvm-0"}))
        assert not channel.done()
        set_status(rig, domain, "Ready")

        [node] = channel.result().nodes.values()
    assert (node["path"], node["type"], node["major"], node["minor"]) == (CHANNEL, "c", 234, 0)


def test_a_channel_unprepared_while_it_waits_fails_and_leaves_nothing(rig):
    start(rig)
    domain = compute_domain(rig, ready=False)
    claim = claim_for(rig, "channel", uid(domain))
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(rig.prepare, claim, NVIDIA)
        wait_for("the label", lambda: label(rig))

        rig.unprepare(claim, NVIDIA)
        set_status(rig, domain, "Ready")

        with pytest.raises(ClaimError, match="unprepared while"):
            waiting.result()
    wait_for("the label to go", lambda: label(rig) is None)
    assert rig.traces(claim) == []


def test_a_wait_that_runs_out_keeps_the_label_so_that_the_daemon_pod_stays(rig):
    start(rig)
    rig.wait_until_ready()
    domain = compute_domain(rig, ready=False)
    claim = claim_for(rig, "channel", uid(domain))

    with pytest.raises(ClaimError, match="to be Ready in ComputeDomain"):
        rig.prepare(claim, NVIDIA, seconds=4)

    assert label(rig) == uid(domain)
    set_status(rig, domain, "Ready")
    assert rig.prepare(claim, NVIDIA)


def test_the_label_admits_one_domain_and_goes_with_its_last_channel(rig):
    start(rig)
    domain, other = compute_domain(rig), compute_domain(rig, "other")
    single = claim_for(rig, "channel", uid(domain))
    every = claim_for(rig, "channel", uid(domain), allocationMode="All")
    assert list(rig.run_claim(single, NVIDIA).nodes) == [CHANNEL]
    assert len(rig.run_claim(every, NVIDIA).nodes) == 2048
    rival = claim_for(rig, "channel", uid(other))

    with pytest.raises(ClaimError, match="in another ComputeDomain"):
        rig.prepare(rival, NVIDIA)

    assert rig.traces(rival) == rig.traces(other) == []
    rig.unprepare(single, NVIDIA)
    assert label(rig) == uid(domain)
    rig.unprepare(every, NVIDIA)
    wait_for("the label to go", lambda: label(rig) is None)
    assert rig.prepare(rival, NVIDIA)


def test_a_label_removal_that_the_api_server_missed_is_made_after_a_restart(rig, server):
    start(rig)
    claim = claim_for(rig, "channel", uid(compute_domain(rig)))
    rig.prepare(claim, NVIDIA)
    server.stop()
    rig.unprepare(claim, NVIDIA)
    rig.stop()
    server.start()
    assert label(rig)

    rig.run()

    wait_for("the label to go", lambda: label(rig) is None)


def test_a_deleted_domains_leftovers_go_and_a_live_ones_label_and_directory_stay(rig):
    start(rig)
    a, b = compute_domain(rig, "a"), compute_domain(rig, "b")
    leftover, b_daemon = claim_for(rig, "channel", uid(a)), claim_for(rig, "daemon", uid(b))
    for claim in (leftover, b_daemon):
        rig.prepare(claim, NVIDIA)
    rig.unprepare(b_daemon, NVIDIA)
    rig.stop()
    rig.api.delete(CLAIMS, leftover)
    rig.api.delete(COMPUTE_DOMAINS, a)
    rig.api.patch(NODES, rig.node_object, {"metadata": {"labels": {LABEL: uid(b)}}})

    rig.run()

    wait_for("A's leftovers to go", lambda: not rig.traces(a) and not rig.traces(leftover))
    wait_for("the label to be let be", lambda: not (rig.state / NVIDIA / "label").exists())
    assert label(rig) == uid(b)
    assert (rig.state / "domains" / uid(b) / "config.tmpl.cfg").exists()


def test_a_bad_or_foreign_domain_id_fails_with_the_reason_and_touches_nothing(rig):
    start(rig)
    ours, theirs = compute_domain(rig), compute_domain(rig, namespace=new_namespace(rig.api))
    bad = [
        (claim_for(rig, "daemon", "../../../etc"), 'domainID: "../../../etc" should be'),
        (claim_for(rig, "channel", ""), 'domainID: "" should be'),
        (claim_for(rig, "daemon", "no-such-uid"), "no-such-uid not found"),
        (claim_for(rig, "channel", uid(theirs)), "can't use another namespace's domain"),
        (claim_for(rig, "channel", uid(ours), allocationMode="Some"), "allocationMode"),
        (rig.claim({"channel": "channel-0"}, driver=NVIDIA), "must name its ComputeDomain"),
    ]
    for claim, reason in bad:
        with pytest.raises(ClaimError, match=reason):
            rig.prepare(claim, NVIDIA)
        assert rig.traces(claim) == []
        rig.unprepare(claim, NVIDIA)

    assert (label(rig), (rig.state / "domains").exists()) == (None, False)


def test_a_foreign_domain_is_refused_even_when_its_daemon_runs_here(rig):
    start(rig)
    theirs = compute_domain(rig, namespace=new_namespace(rig.api))
    rig.prepare(claim_for(rig, "daemon", uid(theirs)), NVIDIA)

    with pytest.raises(ClaimError, match="can't use another namespace's domain"):
        rig.prepare(claim_for(rig, "channel", uid(theirs)), NVIDIA)


def test_a_claim_that_both_drivers_prepare_is_unprepared_by_each_alone(rig):
    start(rig)
    config = {"kind": "ComputeDomainChannelConfig", "domainID": uid(compute_domain(rig))}
    devices = {"channel": "channel-0", "vm": [{"device": "kvm-0", "driver": "dra.hypervisor"}]}
    claim = rig.claim(devices, config, driver=NVIDIA)
    vm, channel = rig.prepare(claim), rig.prepare(claim, NVIDIA)
    assert list(rig.container(vm + channel).nodes) == ["/dev/kvm", CHANNEL]

    rig.unprepare(claim)

    assert list(rig.container(channel).nodes) == [CHANNEL]


def test_the_fabric_decides_health_and_whether_there_is_a_channel(rig):
    joining = Fabric(state=pynvml.NVML_GPU_FABRIC_STATE_IN_PROGRESS)
    nvml = FakeNvml(rig.host.root, [Gpu(0, fabric=joining)])
    start(rig).wait_for_log("GPU 0 has not joined the NVLink fabric")
    assert rig.published(NVIDIA) == {}

    nvml.gpus = [Gpu(0, fabric=Fabric(clique=1)), Gpu(1, fabric=Fabric(clique=2))]
    nvml.describe()
    rig.agent.wait_for_log("in several cliques")
    nvml.gpus = [Gpu(0)]
    nvml.describe()

    domain = compute_domain(rig)
    assert rig.run_claim(claim_for(rig, "channel", uid(domain)), NVIDIA).nodes == {}
    assert rig.run_claim(claim_for(rig, "daemon", uid(domain)), NVIDIA).env["CLIQUE_ID"] == ""


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_it_does_not_start_while_nvidias_plugin_has_claims_prepared(rig, version):
    checkpoint = rig.kubelet.root / "plugins" / NVIDIA / "checkpoint.json"
    checkpoint.parent.mkdir(parents=True)
    checkpoint.write_text(json.dumps({version: {"preparedClaims": {"some-uid": {}}}}))
    start(rig)

    assert "still has 1 claims prepared" in rig.wait_until_ready()
    assert (rig.kubelet.plugins(NVIDIA), rig.published(NVIDIA)) == ([], {})

    checkpoint.write_text(json.dumps({version: {}}))
    rig.wait_for_devices(["channel-0", "daemon-0"], NVIDIA)


def test_the_daemon_gets_the_drivers_files_and_every_gpu_and_a_channel_gets_none(rig):
    driver = FakeDriver(rig.host, [Gpu(n, fabric=Fabric()) for n in range(2)])
    start(rig)
    domain = compute_domain(rig)

    daemon = rig.run_claim(claim_for(rig, "daemon", uid(domain)), NVIDIA)

    assert {"/dev/nvidia0", "/dev/nvidia1", "/dev/nvidiactl"} <= daemon.nodes.keys()
    assert f"/usr/lib64/libcuda.so.{driver.version}" in daemon.mounts
    assert rig.run_claim(claim_for(rig, "channel", uid(domain)), NVIDIA).mounts == {}


def test_the_daemon_is_not_given_the_files_of_a_driver_that_has_been_replaced(rig):
    driver = FakeDriver(rig.host, [Gpu(0, fabric=Fabric())])
    start(rig)
    domain = compute_domain(rig)
    rig.wait_for_devices(["channel-0", "daemon-0"], NVIDIA)

    driver.break_ctk()
    driver.upgrade("590.44.01")

    rig.agent.wait_for_log("the daemon will lack nvidia-imex")
    daemon = rig.run_claim(claim_for(rig, "daemon", uid(domain)), NVIDIA)
    assert list(daemon.mounts) == ["/etc/nvidia-imex", "/imexd"]


def test_claims_are_still_unprepared_after_a_restart_with_the_kind_off(rig):
    start(rig)
    claim = claim_for(rig, "daemon", uid(compute_domain(rig)))
    rig.prepare(claim, NVIDIA)
    rig.stop()

    rig.run(kinds={})

    assert "served only to unprepare" in rig.wait_until_ready()
    rig.unprepare(claim, NVIDIA)
    assert rig.traces(claim) == []
    wait_for("the name to be given up", lambda: not rig.kubelet.plugins(NVIDIA))
