"""Cilium and the meshes, as their charts and injectors leave them in the API server."""

import pytest

from dra_driver.kinds.tap import pod_networks
from dra_driver.kube.resources import CLAIMS, CONFIG_MAPS, PODS
from tests.support.rig import parameters, uid

REPLACES = {"kube-proxy-replacement": "true", "bpf-lb-sock": "false"}
SIDECAR = {"sidecar.istio.io/status": '{"containers":["istio-proxy"]}'}
AMBIENT = {"ambient.istio.io/redirection": "enabled"}
REROUTE = "istio.io/reroute-virtual-interfaces"
OLD_REROUTE = "traffic.sidecar.istio.io/kubevirtInterfaces"
CLASSIC = {"name": "vmm", "resources": {"limits": {"dra.hypervisor/tap": "1"}}}


@pytest.fixture(autouse=True)
def taps(clinic):
    clinic.install(kinds={"tap": {}})


def new_pod(rig, name, annotations, namespace=None, **spec):
    metadata = {"namespace": namespace or rig.namespace, "name": name, "annotations": annotations}
    return rig.api.create(PODS, {"metadata": metadata, "spec": {"containers": [{}], **spec}})


def give_claim(rig, pod, *configs, device="tap-0"):
    consumer = {"resource": "pods", "name": pod["metadata"]["name"], "uid": uid(pod)}
    claim = rig.claim({"net": device}, *configs)
    rig.api.patch(CLAIMS, claim, {"status": {"reservedFor": [consumer]}})


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (REPLACES, "warning"),
        (REPLACES | {"bpf-lb-sock-hostns-only": "false"}, "warning"),
        ({"kube-proxy-replacement": "strict"}, "warning"),
        ({"kube-proxy-replacement": "false", "bpf-lb-sock": "true"}, "note"),
        (REPLACES | {"bpf-lb-sock-hostns-only": "true"}, "ok"),
        (REPLACES | {"enable-envoy-config": "true"}, "ok"),
        ({"kube-proxy-replacement": "false", "bpf-lb-sock": "false"}, "ok"),
        ({"kube-proxy-replacement": "disabled", "bpf-lb-sock": "true"}, "ok"),
    ],
)
def test_cilium_must_translate_services_in_packets(clinic, data, status):
    for name, content in ("cilium-config", data), ("other", REPLACES):
        metadata = {"namespace": "cilium", "name": name}
        clinic.rig.api.create(CONFIG_MAPS, {"metadata": metadata, "data": content})

    words = "no setting of Cilium" if status == "ok" else "socketLB.hostNamespaceOnly=true"
    clinic.expect_from_afar("tap-services", status, words)


@pytest.mark.parametrize(
    ("annotations", "status"),
    [
        ({}, "ok"),
        (SIDECAR, "warning"),
        (SIDECAR | {REROUTE: "docker0, tap0"}, "ok"),
        (SIDECAR | {OLD_REROUTE: "tap0"}, "ok"),
        (SIDECAR | {REROUTE: "tap1", OLD_REROUTE: "tap0"}, "warning"),
        (SIDECAR | {"traffic.sidecar.istio.io/excludeInterfaces": "tap0"}, "ok"),
        (SIDECAR | {"sidecar.istio.io/interceptionMode": "NONE"}, "ok"),
        (AMBIENT | {OLD_REROUTE: "tap0"}, "warning"),
        (AMBIENT | {REROUTE: "tap0"}, "ok"),
    ],
)
def test_istio_must_be_told_of_a_tap(clinic, rig, annotations, status):
    give_claim(rig, new_pod(rig, "vm", annotations))
    give_claim(rig, new_pod(rig, "without-a-tap", SIDECAR), device="kvm-0")

    found = clinic.expect_from_afar("tap-meshes", status, "Istio")

    if status == "warning":
        assert found["message"].endswith(f"pods: {rig.namespace}/vm")
        assert found["fix"].startswith(f'list "tap0" in the pod template\'s annotation {REROUTE}')


def test_a_groups_tap_counts_for_the_pods_that_use_its_claim(clinic, rig):
    claim = rig.claim({"net": "tap-0"})
    rig.give_to_group(claim)
    uses = [{"name": "net", "resourceClaimName": claim["metadata"]["name"]}]
    new_pod(rig, "named", SIDECAR, resourceClaims=uses)
    rig.api.patch(PODS, new_pod(rig, "made", SIDECAR), {"status": {"resourceClaimStatuses": uses}})
    new_pod(rig, "ring", SIDECAR)

    found = clinic.expect_from_afar("tap-meshes", "warning", "Istio")

    assert found["message"].endswith(f"pods: {rig.namespace}/made, {rig.namespace}/named")


def test_the_fix_names_each_of_the_pods_taps(clinic, rig):
    pod = new_pod(rig, "vm", AMBIENT | {REROUTE: "tap0"})
    give_claim(rig, pod)
    give_claim(rig, pod, parameters("TapConfig", name="lan"))

    clinic.expect_from_afar("tap-meshes", "warning", 'list "lan,tap0" in')


def test_linkerd_and_a_classic_tap_are_seen_without_dra(clinic, rig, server):
    server.dra_versions = ()
    new_pod(rig, "vm", {}, containers=[CLASSIC], initContainers=[{"name": "linkerd-proxy"}])
    ended = new_pod(rig, "ended", {}, containers=[CLASSIC, {"name": "linkerd-proxy"}])
    rig.api.patch(PODS, ended, {"status": {"phase": "Failed"}})

    found = clinic.expect_from_afar("tap-meshes", "warning", "Linkerd can't proxy")

    assert found["message"].endswith(f"pods: {rig.namespace}/vm")
    assert not any(request.path.endswith("/resourceclaims") for request in server.requests)


def test_a_large_cluster_is_read_in_part_and_where_it_has_claims_for_taps(clinic, rig, monkeypatch):
    monkeypatch.setattr(pod_networks, "MAX_OBJECTS", 500)
    for number in range(1100):
        new_pod(rig, f"pod-{number}", {}, namespace="a-crowd")
    give_claim(rig, new_pod(rig, "vm", SIDECAR))

    warned, skipped = clinic.results("tap-meshes", "--cluster", flags=False)

    assert warned["message"].endswith(f"{rig.namespace}/vm")
    assert skipped["message"].endswith("only 1 claims and 501 pods were read")


def test_without_the_right_to_list_pods_everywhere_the_check_is_skipped(clinic):
    clinic.refuse = lambda request: "phase" in request.query.get("fieldSelector", "") and "no"

    clinic.expect_from_afar("tap-meshes", "skipped", "may not list pods")
