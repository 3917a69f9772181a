"""`devices`, `claims` and `doctor`: from a workstation, in the agent's pod, and on the host."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pytest

from .harness.cluster import CLASSIC_RESOURCE, DRIVER, Cluster, Object
from .harness.commands import CommandError
from .harness.lab import IMAGE, MOVED_KUBELET_DIR, SCRIPT, Lab, Node
from .harness.manifests import example_pod, shipped
from .harness.namespace import Namespace, new_namespace
from .harness.release import NAME, NAMESPACE, Release
from .harness.waiting import eventually

pytestmark = [pytest.mark.usefixtures("kvm"), pytest.mark.classic]

Doctor = Callable[[], Object]

RIVAL = """
import os, socket, sys
os.chdir("/var/lib/kubelet/device-plugins")
rival = socket.socket(socket.AF_UNIX)
rival.bind("rival.sock")
rival.listen(1000)
os.rename("rival.sock", "hyperlight.sock")
sys.stdin.read()
"""


def answer(cluster: Cluster, command: Sequence[str | Path]) -> Object:
    env = {**cluster.env, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run([*command, "-o", "json"], env=env, text=True, capture_output=True)
    assert done.stdout, done.stderr
    report: Object = json.loads(done.stdout)
    assert done.returncode == (0 if report.get("healthy", True) else 1), done.stderr
    return report


def from_afar(cluster: Cluster) -> Doctor:
    command = [*cluster.prefix, "kubectl", "dra", "doctor", f"--kubeconfig={cluster.kubeconfig}"]
    return lambda: answer(cluster, command)


def in_pod(release: Release, node: Node, command: str = "doctor") -> Doctor:
    cluster = release.cluster
    kubectl = [*cluster.prefix, "kubectl", f"--kubeconfig={cluster.kubeconfig}", "-n", NAMESPACE]

    def ask() -> Object:
        pod = release.agent(node.name)["metadata"]["name"]
        return answer(cluster, [*kubectl, "exec", pod, "--", "dra-driver", command])

    return ask


def on_host(node: Node, *words: str) -> Doctor:
    command = [SCRIPT, "on", node.name, "dra-driver", *(words or ["doctor"])]
    return lambda: answer(node.lab.cluster, command)


def broken(report: Object, check: str, words: str) -> Object:
    found: list[Object] = report["findings"]
    named = [one for one in found if one["check"] == check and words in one["message"]]
    assert [one["status"] for one in named] == ["broken"], json.dumps(found, indent=1)
    return named[0]


def finding(doctor: Doctor, check: str, words: str) -> Object:
    for attempt in eventually():
        with attempt:
            found = broken(doctor(), check, words)
    return found


def healthy(doctor: Doctor) -> dict[str, set[str]]:
    """Waits until there is no finding, and gives the statuses of each check."""
    for attempt in eventually():
        with attempt:
            report = doctor()
            assert not report["findings"], json.dumps(report["findings"], indent=1)
    checks = report["checks"]
    return {c["check"]: {o["status"] for o in checks if o["check"] == c["check"]} for c in checks}


def skipped(statuses: dict[str, set[str]]) -> set[str]:
    return {check for check, given in statuses.items() if "skipped" in given}


@contextmanager
def without(cluster: Cluster, kind: str, name: str) -> Iterator[None]:
    saved = cluster.get(kind, name)
    kept = {key: saved["metadata"][key] for key in ("name", "labels", "annotations")}
    cluster.kubectl("delete", kind, name)
    try:
        yield
    finally:
        restored = saved | {"metadata": kept}
        cluster.send("apply", restored, "--server-side", "--field-manager=helm")


@contextmanager
def created(cluster: Cluster, *objects: Object) -> Iterator[None]:
    body = {"apiVersion": "v1", "kind": "List", "items": objects}
    cluster.send("create", body)
    try:
        yield
    finally:
        cluster.send("delete", body)


@contextmanager
def helm_test(cluster: Cluster) -> Iterator[tuple[bool, str]]:
    """Whether it passed, and its pod's log."""
    try:
        cluster.helm("test", NAME, f"--namespace={NAMESPACE}")
        passed = True
    except CommandError as failure:
        passed = False
        print(failure)
    try:
        yield passed, cluster.kubectl("logs", f"--namespace={NAMESPACE}", f"{NAME}-doctor")
    finally:
        cluster.kubectl("delete", "pod", f"--namespace={NAMESPACE}", f"{NAME}-doctor")


def test_a_healthy_cluster_has_no_finding_and_passes_helm_test(cluster: Cluster) -> None:
    statuses = healthy(from_afar(cluster))

    assert skipped(statuses) - {"cdi"} == {"device-access", "records", "selinux"}
    assert statuses["dra"] == {"ok" if cluster.dra_version else "note"}
    with helm_test(cluster) as (passed, log):
        assert passed, log
        assert "hypervisor: healthy on" in log
        assert "0 broken, 0 warnings; these checks could not run in full here: " in log


@pytest.mark.usefixtures("cdi")
def test_a_healthy_node_has_no_finding_and_its_host_shows_all(release: Release, node: Node) -> None:
    assert skipped(healthy(on_host(node))) == set()
    assert skipped(healthy(in_pod(release, node))) - {"device-classes"} == {"cdi", "device-access"}


def test_devices_and_claims_need_no_flags_in_the_pod_or_on_the_host(
    cluster: Cluster, release: Release, namespace: Namespace, node: Node
) -> None:
    namespace.create(example_pod("classic-pod.yaml", node=node.name, script="exec sleep 999"))
    expected = {(f"{namespace.name}/classic", "classic")}
    if cluster.has_dra:
        pod = example_pod("hypervisor-pod.yaml", node=node.name, script="exec sleep 999")
        namespace.create(*shipped("templates/hypervisor.yaml"), pod)
        expected.add((f"{namespace.name}/hypervisor", "dra"))
    for name, _ in expected:
        namespace.running(name.partition("/")[2])

    kvm = next(one for one in in_pod(release, node, "devices")()["devices"] if one["name"] == "kvm")
    inside, outside = (
        [one for one in look()["claims"] if namespace.name in "".join(one["pods"])]
        for look in (in_pod(release, node, "claims"), on_host(node, "claims"))
    )

    assert kvm["healthy"]
    assert kvm["routes"] == (["dra", "classic"] if cluster.dra_version else ["classic"])
    assert kvm["classic"] == {CLASSIC_RESOURCE: cluster.allocatable(node.name)}
    assert {(*one["pods"], one["route"]) for one in inside} == expected
    assert [one["devices"] for one in inside] == [one["devices"] for one in outside]
    assert all(one["since"] for one in outside)


@pytest.mark.usefixtures("dra")
def test_faults_on_a_host_are_each_named(node: Node) -> None:
    record = f"{node.state_dir}/claims/staged.json.unreadable"
    try:
        with node.cdi_off():
            for attempt in eventually():  # the agent's cleanup may take the record meanwhile
                with attempt:
                    node.sh(f"mkdir -p {node.state_dir}/claims; echo '{{' >{record}")
                    broken(report := on_host(node)(), "records", record)
                    cdi = broken(report, "cdi", "the running containerd has CDI off")
    finally:
        node.sh(f"rm -f {record}")

    assert "enable_cdi = true" in cdi["fix"]
    assert "993" in broken(report, "device-access", "/dev/kvm is 0:993 0660")["fix"]


@pytest.mark.usefixtures("cdi")
def test_wrong_directories_are_told_from_the_nodes_own(special_node: Node) -> None:
    report = on_host(special_node, "doctor", "--cdi-dir=/run/wrong")()

    assert broken(report, "kubelet-root", "not /var/lib/kubelet")["fix"].endswith(MOVED_KUBELET_DIR)
    assert broken(report, "cdi", "not in /run/wrong")["fix"].endswith("/var/run/cdi")


@pytest.mark.usefixtures("dra")
def test_faults_in_the_cluster_are_each_named(cluster: Cluster, lab: Lab) -> None:
    pool = {"name": "gone", "generation": 1, "resourceSliceCount": 1}
    orphan = {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceSlice",
        "metadata": {"name": "gone"},
        "spec": {"driver": DRIVER, "nodeName": "gone", "pool": pool},
    }
    with (
        without(cluster, "deviceclass", f"kvm.{DRIVER}"),
        without(cluster, "clusterrolebinding", f"{NAME}-agent"),
        created(cluster, orphan),
    ):
        for attempt in eventually():  # the API server's authorizer has a cache
            with attempt:
                broken(report := from_afar(cluster)(), "rbac", "get, list resourceclaims")

    broken(report, "device-classes", f"no DeviceClass kvm.{DRIVER}:")
    assert broken(report, "slices", "stale")["nodes"] == ["gone"]
    healthy(from_afar(cluster))


def test_a_kind_that_needs_dra_is_stranded_without_it(cluster: Cluster, node: Node) -> None:
    if cluster.dra_version:
        pytest.skip("needs a cluster without DRA")
    node.sh("echo 'kinds: {hypervisor: {serve: dra}}' >/run/staged.yaml")
    try:
        finding(on_host(node, "doctor", "--config=/run/staged.yaml"), "dra", "hypervisor")
    finally:
        node.sh("rm /run/staged.yaml")


@pytest.mark.slow
@pytest.mark.usefixtures("cdi")
def test_the_documented_debug_pod_sees_the_host(cluster: Cluster, node: Node) -> None:
    command = "env -u KUBERNETES_SERVICE_HOST dra-driver doctor --host-root=/host"
    command += " --kubelet-dir=/host/var/lib/kubelet"
    debug = ["debug", f"node/{node.name}", "--profile=sysadmin", f"--image={IMAGE}"]
    with new_namespace(cluster, "privileged") as namespace:
        namespace.kubectl(*debug, "--", *command.split())
        (pod,) = namespace.get("pods")["items"]
        printed = namespace.output(pod["metadata"]["name"])

    assert "the running containerd has CDI on" in printed
    assert "0 broken, 0 warnings" in printed


@pytest.mark.slow
def test_a_node_that_loses_its_hypervisor_is_named_and_fails_helm_test(
    cluster: Cluster, release: Release, node: Node
) -> None:
    with node.without_device("/dev/kvm"):
        assert finding(from_afar(cluster), "devices", "/dev/kvm is gone")["nodes"] == [node.name]
        finding(in_pod(release, node), "devices", "no hypervisor")
        with helm_test(cluster) as (passed, log):
            assert not passed
            assert f"{node.name}: hypervisor is unhealthy" in log
    healthy(from_afar(cluster))


@pytest.mark.slow
def test_a_plugin_on_our_socket_is_named(cluster: Cluster, release: Release, node: Node) -> None:
    command = [SCRIPT, "on", node.name, sys.executable, "-c", RIVAL]
    with subprocess.Popen(command, env=cluster.env, stdin=subprocess.PIPE):
        assert finding(from_afar(cluster), "rivals", CLASSIC_RESOURCE)["nodes"] == [node.name]
        finding(in_pod(release, node), "rivals", "hyperlight.sock")
    healthy(from_afar(cluster))


@pytest.mark.slow
@pytest.mark.usefixtures("dra")
def test_refused_slices_are_named_with_the_reason(
    cluster: Cluster, release: Release, node: Node
) -> None:
    common = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": "no-slices"}}
    rule = {"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["resourceslices"]}
    policy = {
        "matchConstraints": {"resourceRules": [rule | {"operations": ["CREATE"]}]},
        "validations": [{"expression": "false", "message": "not today"}],
    }
    binding = {"policyName": "no-slices", "validationActions": ["Deny"]}
    selector = f"--field-selector=spec.driver={DRIVER},spec.nodeName={node.name}"
    with created(
        cluster,
        common | {"kind": "ValidatingAdmissionPolicy", "spec": policy},
        common | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding},
    ):
        for attempt in eventually():  # a new policy takes a moment to apply
            with attempt:
                cluster.kubectl("delete", "resourceslices", selector)
                assert "not today" in release.logs(node.name)
        assert finding(from_afar(cluster), "slices", "not today")["nodes"] == [node.name]
        finding(in_pod(release, node), "slices", "not today")
    healthy(from_afar(cluster))


@pytest.mark.slow
def test_a_pool_with_a_wrong_root_is_named(
    cluster: Cluster, release: Release, special_node: Node
) -> None:
    special, *rest = release.values["pools"]
    with release.upgraded({"pools": [special | {"kubeletDir": "/var/lib/wrong"}, *rest]}):
        found = finding(from_afar(cluster), "kubelet-root", "/var/lib/wrong")
    special_node.sh("rm -rf /var/lib/wrong")

    assert found["nodes"] == [special_node.name]
    assert "kubeletDir" in found["fix"]
    healthy(from_afar(cluster))
