"""Real guests, on an emulated node's own /dev/kvm, with cgroups v2 and USB."""

import pytest

from ..harness.cluster import Object
from ..harness.lab import Node
from ..harness.manifests import example_pod, shipped
from ..harness.namespace import Namespace, new_namespace
from ..harness.release import merged
from ..harness.waiting import eventually
from ..test_explain import assert_named
from ..test_fixes import assert_run, domain, recreate
from .pods import (
    fetch,
    on_emulated_nodes,
    python_pod,
    wait_for_log,
    wait_for_slots,
)

pytestmark = [pytest.mark.guest, pytest.mark.usefixtures("dra", "emulated")]

HYPERLIGHT = """
from hyperlight_sandbox import Sandbox
sandbox = Sandbox(backend="wasm", module="python_guest.path")
print(sandbox.run("import sys; print(sys.platform, 'says', 6 * 7)").stdout)
"""
# Its guest's root is a directory, so nothing is pulled. Its network is its own, and takes no tap.
MICROSANDBOX = """
import asyncio
from microsandbox import Network, Sandbox

async def main():
    sandbox = await Sandbox.create("it", image="/cache/root", memory=256, network=Network.none())
    print((await sandbox.shell("echo $((6 * 7)) says $(uname -sr)")).stdout_text)
    await sandbox.stop()

asyncio.run(main())
"""
MICROSANDBOX_ROOT = """
mkdir -p /cache/root/etc
cp -R /bin /cache/root
echo root:x:0:0::/:/bin/sh >/cache/root/etc/passwd
"""
# The guest answers on its vsock port with the answer to a sum, which the pod then prints.
VSOCK_GUEST = r"""
socat -u VSOCK-CONNECT:$VSOCK_GUEST_CID:1234 - || true
exec qemu-system-x86_64 -accel kvm -cpu host -m 256 -nodefaults -display none -serial stdio \
  -device vhost-vsock-pci,guest-cid=$VSOCK_GUEST_CID -kernel /guest/vmlinuz -initrd /guest/initrd \
  -append "console=ttyS0 quiet -- socat VSOCK-LISTEN:1234 EXEC:sh"
"""
VSOCK_CLIENT = r"""
ask() { echo 'echo $(uname -s) says $((6 * 7)) with $(dmesg | grep -o "detected: KVM")'; sleep 15; }
until ask | socat - VSOCK-CONNECT:$VSOCK_GUEST_CID:1234; do :; done
"""


def client_pod(example: str, image: str, script: str) -> Object:
    """An example pod that runs a script, with a home that it can write to."""
    pod = example_pod(f"{example}-pod.yaml")
    container = pod["spec"]["containers"][0]
    container |= {"image": image, "command": ["python3", "-c", script]}
    container["env"] = [{"name": name, "value": "/cache"} for name in ("HOME", "TMPDIR")]
    container["volumeMounts"] = [{"name": "cache", "mountPath": "/cache"}]
    pod["spec"]["volumes"] = [{"name": "cache", "emptyDir": {}}]
    return pod


def test_a_hyperlight_guest_prints_its_result_on_both_routes(namespace: Namespace) -> None:
    examples = "hypervisor", "classic"
    pods = [client_pod(example, "hyperlight:lab", HYPERLIGHT) for example in examples]

    namespace.create(*shipped("templates/hypervisor.yaml"), *on_emulated_nodes(pods))

    for name in examples:
        wait_for_log(namespace, name, "wasi says 42")


def test_microsandbox_boots_its_own_kernel_with_a_hypervisor_claim(
    emulated: Node, namespace: Namespace
) -> None:
    pod = client_pod("hypervisor", "microsandbox:lab", MICROSANDBOX)
    copy = {"name": "root", "image": "busybox:1.37", "resources": {}}
    copy["command"] = ["sh", "-ec", MICROSANDBOX_ROOT]
    pod["spec"]["initContainers"] = [pod["spec"]["containers"][0] | copy]

    namespace.create(*shipped("templates/hypervisor.yaml"), *on_emulated_nodes([pod]))

    wait_for_log(namespace, "hypervisor", "42 says Linux ")
    assert emulated.sh("uname -r") not in namespace.output("hypervisor")


def greet_each_other(namespace: Namespace) -> set[str]:
    """Run examples/vm-network.yaml, and return its members' nodes."""
    objects = on_emulated_nodes(shipped("examples/vm-network.yaml"))
    namespace.create(*objects, *shipped("policies/domain-network.yaml"))
    for index in range(3):
        wait_for_log(namespace, f"lan-{index}", *(f"guest-{n}.lan is lan-{n}" for n in range(3)))
    return {member["node"] for member in namespace.get("domain/lan")["status"]["members"]}


def test_the_three_guests_of_the_example_reach_each_other_by_name(namespace: Namespace) -> None:
    greet_each_other(namespace)

    members = namespace.get("domain/lan")["status"]["members"]
    claims = namespace.get("resourceclaims")["items"]
    published = [entry for claim in claims for entry in claim["status"]["devices"]]
    assert {
        one["networkData"]["hardwareAddress"]: one["data"]["publicKey"] for one in published
    } == {member["mac"]: member["publicKey"] for member in members}


@pytest.mark.slow
def test_those_guests_reach_each_other_across_nodes(emulated: Node, namespace: Namespace) -> None:
    with emulated.lab.emulated_node("node-9", "vm-image") as second:
        wait_for_slots(namespace.cluster, second.name, "hypervisor", "tap", seconds=600)
        for attempt in eventually():  # Taps are offered before the helper has tried the kernel.
            with attempt:
                assert "wireguard" in str(namespace.cluster.slices(second.name))

        assert greet_each_other(namespace) == {emulated.name, second.name}


@pytest.mark.slow
def test_explain_says_why_a_domains_network_cannot_be_made(
    emulated: Node, namespace: Namespace
) -> None:
    def member_of(name: str, subnet: str) -> Object:
        namespace.create(domain(name, "tap.dra.hypervisor", network={"subnet": subnet}))
        return python_pod("member", emulated.name, name, "import time; time.sleep(3600)")

    namespace.create(member_of("overlap", "198.18.8.0/24"))
    namespace.kubectl("wait", "pod/member", "--for=jsonpath={.status.phase}=Failed", "--timeout=3m")
    assert_named(namespace, {"domain/overlap": ("tap-failed", "with another network.subnet")})

    recreate(namespace, member_of("apart", "198.19.0.0/24"))
    assert_run(namespace, "member")


@pytest.mark.slow
def test_only_the_container_with_the_claim_opens_the_device_under_cgroups_v2(
    emulated: Node, namespace: Namespace
) -> None:
    assert emulated.sh("stat -f -c %T /sys/fs/cgroup") == "cgroup2fs"
    # Even root, with a node for the device of its own making, is stopped by the device cgroup.
    script = "mknod /dev/own c 10 232; if (exec 3<>/dev/own); then echo opened; fi; echo done"
    rooted = example_pod("hypervisor-pod.yaml", name="root", script=script)
    spec = rooted["spec"]
    holder = spec["containers"][0] | {"image": "busybox:1.37", "securityContext": {}}
    spec["containers"] = [holder, holder | {"name": "other", "resources": {}}]
    del spec["securityContext"]
    restricted = example_pod("hypervisor-pod.yaml", name="first")
    spec = restricted["spec"]
    look = {"name": "other", "resources": {}, "command": ["sh", "-c", "ls /dev; echo done"]}
    spec["containers"].append(spec["containers"][0] | look)

    with new_namespace(namespace.cluster, "baseline") as baseline:
        baseline.create(*shipped("templates/hypervisor.yaml"), *on_emulated_nodes([rooted]))
        namespace.create(*shipped("templates/hypervisor.yaml"), *on_emulated_nodes([restricted]))

        wait_for_log(baseline, "root", "opened")
        other = wait_for_log(baseline, "root", "done", container="other")
        assert ("Operation not permitted" in other, "opened" in other) == (True, False)
    wait_for_log(namespace, "first", "KVM API version 12")
    assert "kvm" not in wait_for_log(namespace, "first", "done", container="other").split()


@pytest.mark.slow
def test_host_devices_follows_a_usb_adapter_that_is_unplugged_and_plugged_in(
    emulated: Node, namespace: Namespace
) -> None:
    lab, cluster = emulated.lab, namespace.cluster
    before = cluster.devices(emulated.name, "serial")
    assert [device["usbVendor"] for device in before.values()] == ["0403"]

    lab.run("monitor", emulated.name, "device_del adapter")
    for attempt in eventually():
        with attempt:
            assert cluster.devices(emulated.name, "serial") == {}
    plug_in = "device_add usb-serial,id=adapter,chardev=serial,always-plugged=on,serial=LAB1"
    lab.run("monitor", emulated.name, plug_in)
    wait_for_slots(cluster, emulated.name, "serial")

    assert cluster.devices(emulated.name, "serial").keys() == before.keys()
    [template] = shipped("templates/hypervisor.yaml")
    [request] = template["spec"]["spec"]["devices"]["requests"]
    request["exactly"]["deviceClassName"] = "serial.dra.hypervisor"
    pod = example_pod("hypervisor-pod.yaml", name="serial", script="stty -F /dev/ttyUSB0")
    namespace.create(template, *on_emulated_nodes([pod]))
    wait_for_log(namespace, "serial", "speed 9600 baud")


@pytest.mark.slow
def test_qemu_boots_linux_with_kvm_and_talks_to_it_over_vsock(
    emulated: Node, namespace: Namespace
) -> None:
    """The runtime's default seccomp profile refuses vsock sockets, so the client has its own."""
    directory, profile = f"{emulated.kubelet_dir}/seccomp", '{"defaultAction": "SCMP_ACT_ALLOW"}'
    emulated.sh(f"mkdir -p {directory}; echo '{profile}' >{directory}/vsock.json")
    pod = example_pod("hypervisor-pod.yaml", name="qemu", template="qemu", script=VSOCK_GUEST)
    [qemu] = containers = pod["spec"]["containers"]
    qemu["image"] = "example-vm:1"
    own = {"seccompProfile": {"type": "Localhost", "localhostProfile": "vsock.json"}}
    client = {"name": "client", "command": ["sh", "-c", VSOCK_CLIENT], "securityContext": own}
    containers.append(merged(qemu, client))

    namespace.create(*shipped("templates/qemu.yaml"), *on_emulated_nodes([pod]))

    wait_for_log(namespace, "qemu", "Operation not permitted", container="main")
    wait_for_log(namespace, "qemu", "Linux says 42 with detected: KVM", container="client")


@pytest.mark.slow
def test_the_web_server_example_works_as_written(namespace: Namespace) -> None:
    namespace.create(*on_emulated_nodes(shipped("examples/web-vm.yaml")))

    assert fetch(namespace, "web-vm").startswith("web-vm-")
