"""The hypervisor through DRA."""

import json
import platform
from pathlib import Path

import pytest

from .harness.cluster import KVM_IS_SIMULATED, KVM_VERSION, Cluster
from .harness.lab import Node
from .harness.manifests import example_pod, hypervisor_template, shipped
from .harness.namespace import Namespace
from .harness.waiting import eventually

pytestmark = pytest.mark.usefixtures("dra", "kvm")


def test_the_example_pod_opens_kvm_without_root_or_capabilities(namespace: Namespace) -> None:
    namespace.create(
        *shipped("templates/hypervisor.yaml"), *shipped("examples/hypervisor-pod.yaml")
    )

    assert namespace.output("hypervisor") == f"opened /dev/kvm as user 65534\n{KVM_VERSION}"


def test_a_container_that_names_a_first_available_request_opens_kvm(
    cluster: Cluster, namespace: Namespace
) -> None:
    if cluster.minor < 34:
        pytest.skip("firstAvailable is off by default before Kubernetes 1.34")
    (template,) = shipped("templates/hypervisor.yaml")
    choices = [
        {"name": name, "deviceClassName": f"{name}.dra.hypervisor"} for name in ("mshv", "kvm")
    ]
    template["spec"]["spec"]["devices"]["requests"] = [{"name": "vm", "firstAvailable": choices}]
    pod = example_pod("hypervisor-pod.yaml")
    pod["spec"]["containers"][0]["resources"]["claims"][0]["request"] = "vm"
    namespace.create(template, pod)

    assert namespace.output("hypervisor") == f"opened /dev/kvm as user 65534\n{KVM_VERSION}"


def test_a_pod_that_asks_for_nothing_gets_no_hypervisor(namespace: Namespace) -> None:
    pod = example_pod("classic-pod.yaml", script="ls /dev")
    del pod["spec"]["containers"][0]["resources"]
    namespace.create(pod)

    devices = namespace.output("classic").split()
    assert "null" in devices
    assert "kvm" not in devices


def test_the_containers_user_owns_a_device_that_the_host_keeps_for_root_and_kvm(
    namespace: Namespace, node: Node
) -> None:
    pod = example_pod(
        "hypervisor-pod.yaml", node=node.name, script="exec 3<>/dev/kvm; stat -c %u:%g /dev/kvm"
    )
    pod["spec"]["securityContext"] |= {"runAsUser": 4321, "runAsGroup": 4322}
    namespace.create(*shipped("templates/hypervisor.yaml"), pod)

    assert namespace.output("hypervisor") == "4321:4322"
    assert node.sh("stat -c '%u:%g %a' /dev/kvm") == "0:993 660"


def test_a_claim_can_state_the_devices_owner(namespace: Namespace) -> None:
    pod = example_pod(
        "hypervisor-pod.yaml", template="hypervisor-owned", script="stat -c %u:%g /dev/kvm"
    )
    namespace.create(*shipped("templates/hypervisor-owned.yaml"), pod)

    assert namespace.output("hypervisor") == "1000:1000"


def test_bad_parameters_fail_that_claim_alone_and_leave_nothing(
    namespace: Namespace, node: Node
) -> None:
    (bad,) = shipped("templates/hypervisor-owned.yaml")
    bad["spec"]["spec"]["devices"]["config"][0]["opaque"]["parameters"]["hostPath"] = "/etc"
    namespace.create(
        bad,
        *shipped("templates/hypervisor.yaml"),
        example_pod("hypervisor-pod.yaml", name="bad", node=node.name, template="hypervisor-owned"),
        example_pod("hypervisor-pod.yaml", name="good", node=node.name),
    )

    assert "hostPath" in namespace.warning("bad", "FailedPrepareDynamicResources")
    assert node.traces_of(namespace.claim_of("bad")["metadata"]["uid"]) == []
    assert KVM_VERSION in namespace.output("good")


def test_an_unprivileged_agent_describes_the_hypervisor_without_probing_it(
    cluster: Cluster, node: Node
) -> None:
    attributes, *_ = cluster.devices(node.name, "hypervisor").values()

    assert cluster.slots(node.name, "hypervisor") == cluster.allocatable(node.name, "pods")
    assert attributes["type"] == "kvm"
    assert attributes["architecture"] == {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
    if platform.machine() == "x86_64":
        assert f"vendor_id\t: {attributes['cpuVendor']}\n" in Path("/proc/cpuinfo").read_text()
    assert isinstance(attributes["nested"], bool)
    assert not {"apiVersion", "maxVcpus"} & attributes.keys()


@pytest.mark.skipif(
    KVM_IS_SIMULATED, reason="only a real /dev/kvm can be probed, and there is none"
)
def test_a_claim_for_a_probed_hypervisor_lands_on_the_privileged_agents_node(
    namespace: Namespace, special_node: Node
) -> None:
    probed = '"apiVersion" in it && it.apiVersion == 12 && it.maxVcpus >= 1'
    namespace.create(
        hypervisor_template("probed", probed), example_pod("hypervisor-pod.yaml", template="probed")
    )

    assert KVM_VERSION in namespace.output("hypervisor")
    assert namespace.get("pod", "hypervisor")["spec"]["nodeName"] == special_node.name


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the template selects amd64")
def test_claims_select_on_attributes(namespace: Namespace) -> None:
    namespace.create(
        *shipped("templates/kvm-amd64.yaml"),
        hypervisor_template("other-vendor", 'it.cpuVendor == "NoSuchVendor"'),
        example_pod("hypervisor-pod.yaml", name="met", template="kvm-amd64"),
        example_pod("hypervisor-pod.yaml", name="unmet", template="other-vendor"),
    )

    assert KVM_VERSION in namespace.output("met")
    for attempt in eventually():
        with attempt:
            assert "cannot allocate all claims" in namespace.warning("unmet", "FailedScheduling")


def test_the_mshv_class_does_not_give_kvm(namespace: Namespace) -> None:
    (template,) = shipped("templates/hypervisor.yaml")
    request = template["spec"]["spec"]["devices"]["requests"][0]
    request["exactly"]["deviceClassName"] = "mshv.dra.hypervisor"
    namespace.create(template, example_pod("hypervisor-pod.yaml"))

    for attempt in eventually():
        with attempt:
            refusal = namespace.warning("hypervisor", "FailedScheduling")
            assert "cannot allocate all claims" in refusal


def test_the_shipped_device_classes_are_the_installed_ones(cluster: Cluster) -> None:
    for device_class in shipped("deviceclasses.yaml"):
        installed = cluster.get("deviceclass", device_class["metadata"]["name"])
        applied = cluster.send("apply", device_class, "--dry-run=server", "--output=json")
        assert json.loads(applied)["spec"] == installed["spec"]
