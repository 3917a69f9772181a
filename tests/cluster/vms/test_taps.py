"""Taps on the real kubelet and containerd. The guests here run under QEMU's software emulation."""

import json
from collections.abc import Callable
from functools import partial

import pytest

from ..harness.cluster import Cluster
from ..harness.lab import Node
from ..harness.manifests import shipped
from ..harness.namespace import Namespace, new_namespace
from ..harness.release import NAMESPACE, Release, merged
from ..harness.waiting import eventually
from ..harness.workloads import container_id
from ..test_explain import assert_named
from ..test_fixes import assert_run, domain, recreate
from .pods import (
    VM_POOL,
    fetch,
    python_pod,
    tap_template,
    under_emulation,
    vm_pools,
    wait_for_log,
)

pytestmark = pytest.mark.usefixtures("dra")

# Attaches each tap, and has its gateway answer an ARP request.
ASK_GATEWAYS = """
import fcntl, glob, json, os, socket, struct
for path in sorted(glob.glob("/run/taps/*/network.json")):
    facts = json.load(open(path))
    tap = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tap, 0x400454CA, struct.pack("16sH22x", facts["name"].encode(), 0x1002))
    mac = bytes.fromhex(facts["mac"].replace(":", ""))
    me, gateway = (socket.inet_aton(facts[key].split("/")[0]) for key in ("address", "gateway"))
    request = bytes.fromhex("ff" * 6) + mac + bytes.fromhex("08060001080006040001") + mac + me
    os.set_blocking(tap, False)
    while os.write(tap, request + bytes(6) + gateway):
        try:
            print(facts["name"], "has gateway", os.read(tap, 100)[6:12].hex(":"))
            break
        except BlockingIOError:
            pass
    os.close(tap)
"""
STAY = "import time; time.sleep(3600)"
DEFAULT_GATEWAY = "tap0 has gateway 06:00:cb:00:71:01"


def ask_gateways(namespace: Namespace, pod: str, container: str = "main") -> str:
    for attempt in eventually():
        with attempt:
            answer = namespace.kubectl(
                "exec", pod, "-c", container, "--", "python3", "-c", ASK_GATEWAYS
            )
    return answer.strip()


def kill(node: Node, namespace: Namespace, kind: str) -> None:
    """Every "container" or "sandbox" of the namespace."""
    labels = f'labels."io.kubernetes.pod.namespace"=={namespace.name}'
    labels += f',labels."io.cri-containerd.kind"=={kind}'
    ctr = "ctr -n k8s.io"
    node.sh(f"for id in $({ctr} c ls -q '{labels}'); do {ctr} t kill -s 9 $id || true; done")


def assert_tap_outlasts(namespace: Namespace, pod: str, event: Callable[[], None]) -> None:
    """`event` ends the pod's container, and the next one has the default tap."""
    old = container_id(namespace.get("pod", pod))
    event()
    for attempt in eventually(240):
        with attempt:
            assert container_id(namespace.get("pod", pod)) != old
    assert ask_gateways(namespace, pod) == DEFAULT_GATEWAY


def helpers(cluster: Cluster) -> dict[str, str]:
    selector = "--selector=app.kubernetes.io/component=tap-helper"
    pods = cluster.items("pods", f"--namespace={NAMESPACE}", selector)
    return {pod["metadata"]["name"]: pod["spec"]["nodeName"] for pod in pods}


@pytest.mark.usefixtures("user_namespaces")
def test_a_pod_with_its_own_users_attaches_its_tap(namespace: Namespace) -> None:
    pod = python_pod("mapped", "node-1", "tap", STAY)
    pod["spec"]["hostUsers"] = False
    namespace.create(tap_template("tap"), pod)

    assert ask_gateways(namespace, "mapped") == DEFAULT_GATEWAY
    assert namespace.sh("mapped", "cat /proc/self/uid_map").split()[1] != "0"


@pytest.mark.usefixtures("vm_image")
@pytest.mark.slow
def test_a_guest_serves_behind_a_service_and_reaches_it_by_name(namespace: Namespace) -> None:
    template, deployment, service = under_emulation(shipped("examples/web-vm.yaml"), ["node-1"])
    url = f"web-vm.{namespace.name}.svc.cluster.local"
    parameters = template["spec"]["spec"]["devices"]["config"][0]["opaque"]["parameters"]
    parameters["egress"] = {"allow": [{"name": url, "ports": [{"port": 80}]}]}
    client = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "caller"}}
    client["spec"] = json.loads(json.dumps(deployment["spec"]["template"]["spec"]))
    container = client["spec"]["containers"][0]
    script = (
        "until page=\\$(timeout 5 wget -qO- web-vm); do sleep 1; done; echo got \\$page; sleep inf"
    )
    container["command"][2] = container["command"][2].replace(
        "httpd=80", f'-- sh -c \\"{script}\\"'
    )
    del container["readinessProbe"]

    namespace.create(template, deployment, service, client)

    page = fetch(namespace, "web-vm")
    assert page == namespace.get("pods", "--selector=app=web-vm")["items"][0]["metadata"]["name"]
    wait_for_log(namespace, "caller", f"got {page}")


def test_a_member_is_not_put_on_a_node_without_wireguard(namespace: Namespace, node: Node) -> None:
    if node.sh("unshare --net ip link add it type wireguard 2>&1 || true") == "":
        pytest.skip("this machine's kernel has WireGuard")

    namespace.create(domain("lan", "tap.dra.hypervisor", network={"subnet": "198.19.0.0/24"}))
    namespace.create(python_pod("member", node.name, "lan", STAY))

    assert_named(namespace, {"member": ("not-offered", "wireguard")})


def test_containers_of_any_user_share_several_taps_and_leave_nothing(
    namespace: Namespace, node: Node
) -> None:
    pod = python_pod("taps", node.name, "first", STAY)
    spec = pod["spec"]
    spec["resourceClaims"].append({"name": "second", "resourceClaimTemplateName": "second"})
    spec["containers"][0]["resources"]["claims"].append({"name": "second"})
    other_user = {"runAsUser": 4000, "runAsGroup": 4001}
    spec["containers"].append(
        merged(spec["containers"][0], {"name": "other", "securityContext": other_user})
    )
    second = tap_template("second", name="tap1", subnet="10.200.0.0/30")
    links = node.sh("ip -o link | wc -l")
    namespace.create(tap_template("first"), second, pod)

    for container in ("main", "other"):
        answers = ask_gateways(namespace, "taps", container).splitlines()
        assert answers == [DEFAULT_GATEWAY, "tap1 has gateway 06:00:0a:c8:00:01"]

    uids = [claim["metadata"]["uid"] for claim in namespace.get("resourceclaims")["items"]]
    namespace.kubectl("delete", "pod", "taps")
    for attempt in eventually():
        with attempt:
            assert [trace for uid in uids for trace in node.traces_of(uid)] == []
            assert int(node.sh("ip -o link | wc -l")) <= int(links)


def test_describe_and_explain_say_why_a_tap_cannot_be_made(namespace: Namespace) -> None:
    namespace.create(
        tap_template("overlap", subnet="198.18.0.0/16"),
        tap_template("bad", ports=[{"port": 70000}]),
        python_pod("overlap", "node-1", "overlap", STAY),
        python_pod("bad", "node-1", "bad", STAY),
    )
    with new_namespace(namespace.cluster, "privileged") as privileged:
        on_host = python_pod("on-host", "node-1", "plain", STAY)
        on_host["spec"]["hostNetwork"] = True
        privileged.create(tap_template("plain"), on_host)
        assert_named(privileged, {"on-host": ("tap-failed", "the pod has hostNetwork")})

    assert_named(
        namespace,
        {
            "overlap": ("tap-failed", "subnet 198.18.0.0/16 overlaps 198.18.1.0/24"),
            "bad": ("prepare-failed", "ports[0].port: 70000 should be less than or equal to 65535"),
        },
    )
    assert "choose another subnet in the TapConfig" in namespace.kubectl("describe", "pod/overlap")

    namespace.create(tap_template("mended", subnet="10.200.0.0/30", ports=[{"port": 7000}]))
    recreate(namespace, python_pod("overlap", "node-1", "mended", STAY))
    assert_run(namespace, "overlap")


@pytest.mark.slow
def test_a_tap_outlasts_restarts_upgrades_a_new_sandbox_and_a_reboot(
    namespace: Namespace, release: Release, node: Node
) -> None:
    pod = python_pod("lasting", node.name, "plain", STAY)
    pod["spec"]["restartPolicy"] = "Always"
    namespace.create(tap_template("plain"), pod)
    namespace.running("lasting")
    before = helpers(release.cluster)
    assert sorted(before.values()) == ["node-1", "node-2"]

    replaced_by = partial(assert_tap_outlasts, namespace, "lasting")

    release.upgrade(vm_pools(release, VM_POOL | {"podLabels": {"upgraded": "yes"}}))
    replaced_by(lambda: kill(node, namespace, "container"))
    replaced_by(lambda: kill(node, namespace, "sandbox"))
    release.wait_until_rolled_out()
    assert helpers(release.cluster).keys() != before.keys()
    assert ask_gateways(namespace, "lasting") == DEFAULT_GATEWAY
    replaced_by(node.reboot)
    release.wait_until_rolled_out()


@pytest.mark.slow
def test_a_wrong_kubelet_directory_leaves_the_old_helpers_serving(
    namespace: Namespace, release: Release
) -> None:
    if release.cluster.minor < 33:
        pytest.skip("before 1.33 a node's old agent stops before its new one starts")
    before = helpers(release.cluster)
    release.upgrade(vm_pools(release, VM_POOL | {"kubeletDir": "/var/lib/wrong"}))
    try:
        for attempt in eventually():
            with attempt:
                [(new, node)] = helpers(release.cluster).items() - before.items()
                events = release.cluster.kubectl("describe", f"--namespace={NAMESPACE}", "pod", new)
                assert "/var/lib/wrong/plugins_registry is not a directory" in events

        namespace.create(tap_template("plain"), python_pod("it", node, "plain", STAY))

        assert ask_gateways(namespace, "it") == DEFAULT_GATEWAY
        assert before.keys() < helpers(release.cluster).keys()
    finally:
        release.upgrade(vm_pools(release, VM_POOL))
        release.wait_until_rolled_out()


def test_doctor_checks_the_helper_the_hook_and_the_kernel(release: Release) -> None:
    printed = release.in_agent("node-2", "sh", "-c", "dra-driver doctor -o json || true")

    [taps] = [check for check in json.loads(printed)["checks"] if check["check"] == "taps"]
    # The lab's nodes have this machine's kernel, which may lack the module.
    lacks_wireguard = taps["status"] == "warning" and "wireguard" in json.dumps(taps)
    assert taps["status"] == "ok" or lacks_wireguard, taps
