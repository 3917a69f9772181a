"""vm, hostDevices, Nitro and DPU on both routes, and a change of route under running pods.

/dev/kvm, /dev/net/tun and /dev/fuse are the machine's. The Nitro instance is a simulated sysfs,
the DPU's vendor plugin is a gRPC server in this process, and other nodes stand for /dev/null.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass

import pytest

from dra_driver.testing.host import SimulatedHost, add_pci_function, set_nitro_pool
from dra_driver.testing.kind_demos import VendorPlugin
from tests.support.needs import lacks

from .conftest import LAB_POOLS
from .harness.cluster import DRIVER, KVM_VERSION, Cluster, Object
from .harness.commands import CommandError
from .harness.lab import Node
from .harness.manifests import shipped
from .harness.namespace import Namespace, new_namespace
from .harness.release import Release, merged
from .harness.waiting import eventually

DPU = "openshift.io/dpu"
ENCLAVES = "aws.ec2.nitro/nitro_enclaves"
CPUS = "aws.ec2.nitro/nitro_enclaves_cpus"
FUNCTIONS = {"0000:3b:00.2": "pci0000:3a", "0000:af:00.2": "pci0000:ae"}
BOTH_FUNCTIONS = sorted(["", *FUNCTIONS])  # as NF-DEV splits, with its last comma
STAND_INS = ("/dev/nitro_enclaves", "/dev/vhost-net", "/dev/vhost-vsock")


def values(route: str) -> Object:
    fuse = {"paths": ["/dev/fuse"], "count": 4}
    kinds = {
        "vm": {"count": 4, "kubevirt": True, "vsock": True},
        "hostDevices": [
            fuse | {"name": "fuse", "classicName": "example.com/fuse"},
            fuse | {"name": "mapped", "classicName": "example.com/mapped", "serve": "dra"},
        ],
        "nitroEnclave": {"serve": route},
        "nitroCpu": {"serve": route},
        "dpu": {"serve": route, "socket": "/var/lib/simulated/dpu/vendor.sock"},
    }
    pool = {
        "privileged": False,
        "hostPaths": {"/sys": "/var/lib/simulated/sys"},
        "config": {"kinds": kinds},
    }
    return {"extendedResources": True, "pools": [merged(LAB_POOLS[0], pool), *LAB_POOLS[1:]]}


@dataclass
class Equipped:
    """The node that has all of these kinds. Its route stays as the last test left it."""

    release: Release
    name: str
    route: str = "classic"

    def serve(self, route: str) -> None:
        if route != self.route:
            self.route = route
            self.release.upgrade(values(route))
        self.release.wait_until_rolled_out()

    def wait_until_offered(self, classic: dict[str, int], dra: dict[str, int]) -> None:
        cluster = self.release.cluster
        for attempt in eventually():
            with attempt:
                assert {name: cluster.allocatable(self.name, name) for name in classic} == classic
                assert {kind: cluster.slots(self.name, kind) for kind in dra} == dra

    def wait_for_log(self, text: str) -> None:
        for attempt in eventually():
            with attempt:
                assert text in self.release.logs(self.name)


@pytest.fixture(scope="module")
def equipped(release: Release, special_node: Node) -> Iterator[Equipped]:
    host = SimulatedHost(special_node.var_lib / "simulated")
    set_nitro_pool(host, {3, 11, 4, 12, 5, 13})  # core 3 is alone on its NUMA node
    vendor = VendorPlugin(host.path("/dpu/vendor.sock"))
    for address, root in FUNCTIONS.items():
        add_pci_function(host, address, root)
        vendor.offer(address)
    vendor.start()
    for path in STAND_INS:
        special_node.sh(f"[ -e {path} ] || mknod -m 600 {path} c 1 3")
    try:
        with release.upgraded(values("classic")):
            release.wait_until_rolled_out()
            yield Equipped(release, special_node.name)
    finally:
        vendor.stop()


@pytest.fixture(scope="module")
def real_devices(special_node: Node, kvm: None) -> None:
    if special_node.sh("[ -c /dev/net/tun ] && [ -c /dev/fuse ] || echo no"):
        lacks("needs a machine with /dev/net/tun and /dev/fuse")
    if not special_node.lab.cluster.has_cdi:  # pods get the host's mode: this is udev's default
        special_node.sh("chmod 666 /dev/net/tun /dev/fuse")


def varied(pod: list[Object], name: str, script: str | None = None) -> Object:
    [copy] = json.loads(json.dumps(pod))
    copy["metadata"]["name"] = name
    copy["spec"]["terminationGracePeriodSeconds"] = 1
    if script:
        copy["spec"]["containers"][0]["command"] = ["python3", "-uc", script]
    return copy


def as_classic(pod: Object, limits: dict[str, int]) -> Object:
    del pod["spec"]["resourceClaims"]
    pod["spec"]["containers"][0]["resources"] = {"limits": limits}
    return pod


def holder(name: str) -> Object:
    script = "import os, time; print(os.environ['NF-DEV']); time.sleep(3600)"
    return varied(shipped("examples/dpu-pod.yaml"), name, script)


def is_unschedulable(namespace: Namespace, pod: str) -> bool:
    namespace.warning(pod, "FailedScheduling")
    return "nodeName" not in namespace.get("pod", pod)["spec"]


@pytest.mark.usefixtures("dra", "real_devices", "equipped")
def test_pods_without_root_open_real_devices_through_one_claim(namespace: Namespace) -> None:
    script = "import os; print(os.environ['VSOCK_GUEST_CID'], *sorted(os.listdir('/dev')))"
    guests = [varied(shipped("examples/vm-pod.yaml"), name, script) for name in ("a", "b")]
    for guest in guests:
        guest["spec"]["resourceClaims"][0]["resourceClaimTemplateName"] = "qemu"
    namespace.create(
        *shipped("templates/firecracker.yaml"),
        *shipped("templates/qemu.yaml"),
        *shipped("templates/fuse.yaml"),
        *shipped("examples/vm-pod.yaml"),
        *shipped("examples/fuse-pod.yaml"),
        *guests,
    )

    assert namespace.output("vm") == f"user 65534\n{KVM_VERSION}\ntun has taps: True"
    assert namespace.output("fuse") == "opened /dev/fuse as user 65534"
    (one, *nodes), (other, *_) = (namespace.output(name).split() for name in ("a", "b"))
    assert {"kvm", "net", "vhost-net", "vhost-vsock"} <= set(nodes)
    assert 3 <= int(one) != int(other) >= 3


@pytest.mark.usefixtures("dra", "real_devices", "equipped")
def test_the_tap_example_runs_at_the_level_that_it_states_and_not_below(cluster: Cluster) -> None:
    objects = [*shipped("templates/firecracker.yaml"), *shipped("examples/tap-pod.yaml")]

    with (
        new_namespace(cluster, "baseline") as below,
        pytest.raises(CommandError, match="NET_ADMIN"),
    ):
        below.create(*objects)
    with new_namespace(cluster, "privileged") as namespace:
        namespace.create(*objects)
        assert namespace.output("tap").endswith("attached tap0 as user 65534 and sent 60 bytes")


@pytest.mark.usefixtures("real_devices", "equipped")
def test_classic_pods_get_real_devices_by_our_names_and_by_kubevirts(namespace: Namespace) -> None:
    vm, fuse = shipped("examples/vm-pod.yaml"), shipped("examples/fuse-pod.yaml")
    pod = as_classic(varied(vm, "vm"), {"devices.kubevirt.io/kvm": 1, f"{DRIVER}/tun": 1})
    pod["spec"]["securityContext"]["supplementalGroups"] = [993]  # it keeps the host's owner

    namespace.create(pod, as_classic(varied(fuse, "fuse"), {"example.com/fuse": 1}))

    assert namespace.output("vm") == f"user 65534\n{KVM_VERSION}\ntun has taps: True"
    assert namespace.output("fuse") == "opened /dev/fuse as user 65534"


@pytest.mark.gates
@pytest.mark.usefixtures("dra", "real_devices", "equipped")
def test_a_classic_name_reaches_a_kind_that_is_served_through_dra(namespace: Namespace) -> None:
    script = "import os; print(os.environ['DRA_DEVICE_MAPPED'])"
    pod = varied(shipped("examples/fuse-pod.yaml"), "old", script)

    namespace.create(as_classic(pod, {"example.com/mapped": 1}))

    assert namespace.output("old") == "/dev/fuse"


@pytest.mark.usefixtures("dra", "equipped")
def test_the_shipped_optional_classes_are_the_installed_ones(cluster: Cluster) -> None:
    def specs(classes: list[Object]) -> dict[str, Object]:
        return {
            each["metadata"]["name"].removesuffix(f".{DRIVER}"): each["spec"] for each in classes
        }

    optional = specs(shipped("deviceclasses-optional.yaml"))
    installed = specs(cluster.items("deviceclasses"))

    differing = {name for name, spec in optional.items() if installed.get(name) != spec}
    assert differing == optional.keys() - installed.keys() == {"userfaultfd", "tap", "vfio"}  # off


def test_nitro_and_dpu_pods_run_on_the_classic_route(
    equipped: Equipped, namespace: Namespace
) -> None:
    equipped.serve("classic")
    nitro = varied(shipped("examples/nitro-pod.yaml"), "nitro")
    dpu = varied(shipped("examples/dpu-pod.yaml"), "dpu")

    namespace.create(as_classic(nitro, {ENCLAVES: 1, CPUS: 4}), as_classic(dpu, {DPU: 2}))

    assert namespace.output("nitro") == "nitro_enclaves\n4 CPUs: 4,5,12,13"
    assert sorted(namespace.output("dpu").split(",")) == BOTH_FUNCTIONS


@pytest.mark.usefixtures("dra")
def test_no_device_is_in_two_pods_while_the_route_changes_to_dra(
    equipped: Equipped, namespace: Namespace
) -> None:
    equipped.serve("classic")
    # The kubelet's pod-resources API does not list what an init container holds.
    slow = as_classic(holder("slow"), {})
    init = slow["spec"]["containers"][0] | {"name": "init", "resources": {"limits": {DPU: 1}}}
    slow["spec"]["initContainers"] = [init]
    namespace.create(as_classic(holder("old"), {DPU: 1}), slow)
    namespace.running("old")
    for attempt in eventually():
        with attempt:
            assert namespace.kubectl("logs", "slow", "--container=init")

    equipped.serve("dra")
    namespace.create(*shipped("templates/dpu.yaml"), holder("new"))

    equipped.wait_for_log(f"held as {DPU} by pod {namespace.name}/old")
    equipped.wait_until_offered({DPU: 0}, {"dpu": 0})
    namespace.kubectl("delete", "pod", "old")
    equipped.wait_for_log(f"by pod {namespace.get('pod', 'slow')['metadata']['uid']}")
    equipped.wait_until_offered({DPU: 0}, {"dpu": 0})
    assert is_unschedulable(namespace, "new")

    namespace.kubectl("delete", "pod", "slow")
    namespace.running("new")
    for attempt in eventually():
        with attempt:
            assert sorted(namespace.kubectl("logs", "new").strip().split(",")) == BOTH_FUNCTIONS


@pytest.mark.usefixtures("dra")
def test_a_nitro_claim_gets_whole_cores_of_one_numa_node(
    equipped: Equipped, namespace: Namespace
) -> None:
    equipped.serve("dra")

    namespace.create(*shipped("templates/nitro-enclave.yaml"), *shipped("examples/nitro-pod.yaml"))

    assert namespace.output("nitro") == "nitro_enclaves\n4 CPUs: 4,5,12,13"


@pytest.mark.usefixtures("dra")
def test_the_scheduler_aligns_a_dpu_with_a_gpu(equipped: Equipped, namespace: Namespace) -> None:
    """The GPU is only an entry in a slice, under the second function's root."""
    equipped.serve("dra")
    cluster, version = namespace.cluster, {"apiVersion": "resource.k8s.io/v1"}
    gpu = {
        "name": "gpu",
        "attributes": {"resource.kubernetes.io/pcieRoot": {"string": "pci0000:ae"}},
    }
    pool = {"name": "gpus", "generation": 1, "resourceSliceCount": 1}
    gpus = {"driver": "gpu.example.com", "allNodes": True, "pool": pool, "devices": [gpu]}
    selector = {"cel": {"expression": 'device.driver == "gpu.example.com"'}}
    named = version | {"metadata": {"name": "gpu.example.com"}}
    [template] = shipped("templates/dpu-with-gpu.yaml")
    template["spec"]["spec"]["devices"]["requests"][1]["exactly"]["deviceClassName"] = (
        "gpu.example.com"
    )
    pod = holder("aligned")
    pod["spec"]["resourceClaims"][0]["resourceClaimTemplateName"] = "dpu-with-gpu"
    try:
        namespace.create(
            named | {"kind": "ResourceSlice", "spec": gpus},
            named | {"kind": "DeviceClass", "spec": {"selectors": [selector]}},
            template,
            pod,
        )
        for attempt in eventually():
            with attempt:
                assert "nodeName" in namespace.get("pod", "aligned")["spec"]
        results = namespace.claim_of("aligned")["status"]["allocation"]["devices"]["results"]
    finally:
        namespace.kubectl("delete", "pod", "aligned", "--force", "--ignore-not-found")
        cluster.kubectl("delete", "resourceslice,deviceclass", "gpu.example.com")

    assert [result["device"] for result in results] == ["dpu-0000-af-00-2", "gpu"]


@pytest.mark.usefixtures("dra")
def test_no_device_is_in_two_pods_while_the_route_changes_to_classic(
    equipped: Equipped, namespace: Namespace
) -> None:
    equipped.serve("dra")
    namespace.create(*shipped("templates/dpu.yaml"), holder("old"))
    namespace.running("old")

    equipped.serve("classic")
    namespace.create(as_classic(holder("new"), {DPU: 1}))

    equipped.wait_for_log(f"held through DRA by claim {namespace.name}/old")
    equipped.wait_until_offered({DPU: 0, ENCLAVES: 4}, {"dpu": 0, "nitro-enclave": 0})
    assert is_unschedulable(namespace, "new")

    namespace.kubectl("delete", "pod", "old")
    namespace.running("new")
