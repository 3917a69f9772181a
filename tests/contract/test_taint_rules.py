"""`explain` on a pod that a real kube-scheduler keeps off for a DeviceTaintRule."""

import json

import pytest
from click.testing import CliRunner

from benchmarks.scale.population import NO_TAINTS, add_classes
from dra_driver.cli.kubectl import plugin
from dra_driver.kube.resources import CLAIMS, PODS, TAINT_RULES
from dra_driver.model.names import DRIVER
from dra_driver.testing.node import wait_for
from tests.contract.real_server import RealServer

GATES = "--feature-gates=DRADeviceTaints=true"
ALPHA_API = "--runtime-config=resource.k8s.io/v1alpha3=true"


@pytest.fixture
def real_server(tmp_path):
    with RealServer(tmp_path, GATES, ALPHA_API, NO_TAINTS) as server:
        add_classes(server.client)
        yield server


def test_the_rule_is_named_and_the_pod_is_placed_once_it_is_deleted(real_server, rig, tmp_path):
    rig.run(kinds={"domain": {"enabled": False}})
    wait_for("the slices", rig.published)
    taint = {"key": "drain", "effect": "NoSchedule"}
    spec = {"deviceSelector": {"driver": DRIVER, "pool": rig.name}, "taint": taint}
    rule = rig.api.create(TAINT_RULES[-1], {"metadata": {"name": "repair"}, "spec": spec})
    metadata = {"namespace": rig.namespace, "name": "vm"}
    requests = [{"name": "vm", "exactly": {"deviceClassName": DRIVER}}]
    rig.api.create(CLAIMS, {"metadata": metadata, "spec": {"devices": {"requests": requests}}})
    rig.pod("vm", {"nodeName": "", "resourceClaims": [{"name": "vm", "resourceClaimName": "vm"}]})
    rig.api.write_kubeconfig(tmp_path / "kubeconfig")
    flags = "--kubeconfig=kubeconfig", "--secure-port=0", "--leader-elect=false"
    real_server.spawn("kube-scheduler", GATES, *flags)
    wait_for("a refusal", lambda: "cannot allocate" in str(rig.api.items(PODS)), 120)

    environ = {"HOME": str(tmp_path), "KUBECONFIG": str(tmp_path / "kubeconfig")}
    arguments = "explain", "vm", "-n", rig.namespace, "-o", "json"
    answer = json.loads(CliRunner().invoke(plugin, arguments, env=environ).stdout)

    assert (answer["cause"], "DeviceTaintRule repair" in answer["fix"]) == ("device-taint", True)
    rig.api.delete(TAINT_RULES[-1], rule)
    wait_for("a node", lambda: rig.api.items(PODS)[0]["spec"].get("nodeName"), 120)
