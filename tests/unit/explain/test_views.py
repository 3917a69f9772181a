"""`kubectl dra claims` and `kubectl dra devices`, and shell completion."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from dra_driver.cli import kubectl
from dra_driver.kube.resources import CLAIMS, DOMAINS, NODES
from dra_driver.model.devices import Device
from dra_driver.testing.api_server import Reply
from tests.support.rig import HYPERLIGHT
from tests.unit.explain.test_on_node import LAB
from tests.unit.explain.world import READY, kvm, wish

COUNTS = ("total", "used", "free", "unhealthy")


def populate(world, **allocation):
    world.node("a", kvm(3), classic={HYPERLIGHT: "5", "example.com/other": "1"})
    pod = world.pod("vm", claim="c", nodeName="a", status=READY, metadata={"labels": {"app": "vm"}})
    config = [{"opaque": {"driver": "dra.hypervisor", "parameters": LAB}}]
    claim = world.api.patch(CLAIMS, world.claim("c"), {"spec": {"devices": {"config": config}}})
    world.allocate(claim, pod, "a", "kvm" if world.form.shares else "kvm-0", **allocation)
    world.pod("old", limits={HYPERLIGHT: "2", "example.com/other": "1"}, nodeName="a", status=READY)
    world.pod("ended", limits={HYPERLIGHT: "1"}, nodeName="a", status={"phase": "Succeeded"})
    world.claim("waits", metadata={"namespace": "other", "labels": {"team": "x"}})
    world.claim("foreign", wish("gpu.example.com"))


def table(done):
    return [line.split() for line in done.stdout.splitlines()]


def counts(world, *flags):
    report = json.loads(world.kubectl_dra("devices", "-o", "json", *flags).stdout)
    return {
        (row["node"], row["kind"], row["route"]): tuple(row[key] for key in COUNTS)
        for row in report["devices"]
    }


def test_claims_shows_both_routes(world):
    populate(world)

    assert [row[:-1] for row in table(world.kubectl_dra("claims", "-A"))] == [
        ["NAMESPACE", "POD", "ROUTE", "NODE", "DEVICES", "DOMAIN", "STATE"],
        ["ci", "old", "classic", "a", f"{HYPERLIGHT}=2", "-", "held"],
        ["ci", "vm", "dra", "a", "kvm-0", "lab", "held"],
        ["other", "(claim", "waits)", "dra", "-", "-", "-", "pending"],
    ]
    assert table(world.kubectl_dra("claims", "-n", "ci", "-o", "wide"))[-1][-2:] == [
        "c",
        "dra.hypervisor",
    ]


@pytest.mark.parametrize(
    ("selector", "claims"), [("app=vm", ["c"]), ("team=x", ["waits"]), ("a=b", [])]
)
def test_a_selector_matches_a_pods_labels_or_a_claims(world, selector, claims):
    populate(world)

    report = yaml.safe_load(world.kubectl_dra("claims", "-A", "-l", selector, "-o", "yaml").stdout)

    assert [row["claim"] for row in report["claims"]] == claims


def test_a_limit_that_a_claim_has_met_is_not_listed_twice(world):
    mapped = {"extendedResourceClaimStatus": {"requestMappings": [{"resourceName": HYPERLIGHT}]}}
    pod = world.pod(limits={HYPERLIGHT: "1"}, nodeName="a", status=READY | mapped)
    world.allocate(world.claim("c"), pod, "a", "kvm-0")

    assert [row[1] for row in table(world.kubectl_dra("claims", "-n", "ci"))] == ["ROUTE", "dra"]


def test_a_tenant_gets_their_own_claims_and_is_told_what_is_left_out(world):
    populate(world)
    world.be_a_tenant()

    claims, devices = (world.kubectl_dra(view, "-A", "-n", "ci") for view in ("claims", "devices"))

    assert {row[0] for row in table(claims)[1:]} == {"ci"}
    assert "resourceclaims of other namespaces" in claims.stderr
    assert (devices.stdout, "kubectl dra claims" in devices.stderr) == ("", True)


@pytest.mark.parametrize(("version", "shares"), [("v1", False), ("v1", True), ("v1beta1", False)])
def test_devices_counts_slots_on_both_routes(world, version, shares):
    world.serve(version, shares=shares)
    populate(world, **({"shareID": "1"} if shares else {}))

    assert counts(world) == {
        ("a", "hypervisor", "dra"): (3, 1, 2, 0),
        ("a", "hypervisor", "classic"): (5, 2, 3, 0),
    }


def test_a_cluster_without_dra_has_only_the_classic_route(world):
    world.serve(None)
    world.node("a", classic={HYPERLIGHT: "3"}, listed={HYPERLIGHT: "5"}, labels={"pool": "x"})
    world.node("b", classic={HYPERLIGHT: "3"})
    world.pod(limits={HYPERLIGHT: "1"}, nodeName="a", status=READY)

    assert counts(world, "-l", "pool=x") == {("a", "hypervisor", "classic"): (5, 1, 2, 2)}
    assert table(world.kubectl_dra("claims", "-A"))[1][:3] == ["ci", "it", "classic"]


def test_a_classic_name_that_the_hardware_decides_is_known_by_its_start(world):
    world.node("a", classic={"nvidia.com/mig-1g.10gb": "7"})

    assert counts(world) == {("a", "mig", "classic"): (7, 0, 7, 0)}


def test_unhealthy_devices_are_counted_from_their_taints(world):
    world.serve("v1", taints=True)
    world.node("a", kvm(problem="gone"), Device("gpu-0", "gpu"))

    assert counts(world) == {
        ("a", "hypervisor", "dra"): (2, 0, 0, 2),
        ("a", "gpu", "dra"): (1, 0, 1, 0),
    }


def test_a_node_that_is_not_ready_gets_a_warning(world):
    world.node("a", kvm())
    assert "not ready" not in world.kubectl_dra("devices").stderr

    down = {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
    world.api.patch(NODES, {"metadata": {"name": "a"}}, down)
    assert "not ready, whatever is free there: a" in world.kubectl_dra("devices").stderr


def test_without_taints_only_the_agent_knows_of_unhealthy_devices(world):
    world.node("a", kvm(problem="gone"), Device("gpu-0", "gpu"))
    world.pages["/proxy/status"] = {"checks": [{"name": "of release 0.1.0", "detail": ""}]}
    done = world.kubectl_dra("devices")
    assert table(done)[1] == ["a", "gpu", "dra", "1", "0", "1", "unknown", "-"]
    assert "no agent reported on a" in done.stderr

    world.pages["/proxy/status"]["checks"][0]["unhealthy"] = {"hypervisor": 2}
    assert counts(world) == {
        ("a", "hypervisor", "dra"): (2, 0, 0, 2),
        ("a", "gpu", "dra"): (1, 0, 1, 0),
    }


def test_usage_that_may_not_be_read_is_unknown(world):
    populate(world)
    world.hidden = [lambda path: path.endswith(("v1/resourceclaims", "v1/pods"))]

    assert set(counts(world).values()) == {(3, None, None, 0), (5, None, None, 0)}


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["cl"], ["claims", ":4"]),
        (["devices", "-o", "y"], ["yaml", ":4"]),
        (["claims", "--all"], ["--all-namespaces", ":4"]),
        (["explain", "-n", "ci", "v"], ["vm", ":4"]),
        (["explain", "-n", "ci", "dom"], ["domain/", ":6"]),
        (["explain", "-n", "ci", "domain/"], ["domain/lab", ":4"]),
        (["explain", "--context", "absent", "v"], [":4"]),
        (["explain", "service/"], [":4"]),
    ],
)
def test_completion_answers_as_kubectl_expects(world, monkeypatch, capsys, words, expected):
    world.pod("vm")
    world.add(DOMAINS, "lab")
    monkeypatch.setenv("HOME", str(world.home))
    monkeypatch.setenv("KUBECONFIG", str(world.home / "kubeconfig"))
    monkeypatch.setattr(sys, "argv", ["kubectl_complete-dra", *words])

    kubectl.complete()

    assert [line.partition("\t")[0] for line in capsys.readouterr().out.splitlines()] == expected


@pytest.mark.parametrize("command", ["claims", "devices", "explain"])
def test_a_selector_that_the_server_refuses_gets_one_line(world, command):
    def refuse(request):
        is_bad = request.query.get("labelSelector") == "a b"
        return Reply(400, {"message": "unable to parse requirement"}) if is_bad else None

    world.server.intercept = refuse
    program = Path(sys.executable).with_name("kubectl-dra")
    words = [program, command, "-A", "-l", "a b", f"--kubeconfig={world.home / 'kubeconfig'}"]

    done = subprocess.run(words, env={}, capture_output=True, text=True)

    assert (done.returncode, done.stderr) == (1, "error: unable to parse requirement (HTTP 400)\n")


def test_a_name_that_an_entry_has_taken_from_a_kind_that_is_off_is_the_entrys(world):
    name = "devices.kubevirt.io/tun"
    entry = {"name": "tunnel", "paths": ["/dev/net/tun"], "classicName": name}
    world.node("a", classic={name: "4"}, kinds={"hostDevices": [entry]})

    rows = json.loads(world.kubectl_dra("devices", "-o", "json").stdout)["devices"]

    assert [row["kind"] for row in rows if row["resource"] == name] == ["tunnel"]
