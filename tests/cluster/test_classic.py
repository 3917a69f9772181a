"""hyperlight.dev/hypervisor, as users of Hyperlight's device plugin know it."""

import pytest

from .harness.cluster import KVM_GROUP, KVM_VERSION, Cluster
from .harness.lab import Node
from .harness.manifests import example_pod, shipped
from .harness.namespace import Namespace

pytestmark = [pytest.mark.classic, pytest.mark.usefixtures("kvm")]

DESCRIBE = """
echo $HYPERLIGHT_HYPERVISOR $HYPERLIGHT_DEVICE_PATH $(stat -c %u:%g /dev/kvm)
if (exec 3<>/dev/kvm) 2>/dev/null; then echo opened; else echo refused; fi
"""


def test_the_example_pod_opens_kvm_without_root_or_capabilities(namespace: Namespace) -> None:
    namespace.create(*shipped("examples/classic-pod.yaml"))

    assert namespace.output("classic") == f"opened /dev/kvm as user 65534\n{KVM_VERSION}"


@pytest.mark.usefixtures("cdi")
def test_with_cdi_the_pod_owns_a_device_that_the_host_keeps_for_root_and_kvm(
    namespace: Namespace, node: Node
) -> None:
    namespace.create(example_pod("classic-pod.yaml", node=node.name, script=DESCRIBE))

    assert namespace.output("classic") == "kvm /dev/kvm 65534:65534\nopened"
    assert node.sh("stat -c '%u:%g %a' /dev/kvm") == "0:993 660"


def test_without_cdi_the_device_keeps_the_hosts_owner_and_its_group_can_open_it(
    namespace: Namespace, node: Node
) -> None:
    outsider = example_pod("classic-pod.yaml", name="outsider", node=node.name, script=DESCRIBE)
    member = example_pod("classic-pod.yaml", name="member", node=node.name, script=DESCRIBE)
    outsider["spec"]["securityContext"]["supplementalGroups"] = []
    member["spec"]["securityContext"]["supplementalGroups"] = [KVM_GROUP]

    with node.cdi_off():
        namespace.create(outsider, member)

        assert namespace.output("outsider") == "kvm /dev/kvm 0:993\nrefused"
        assert namespace.output("member") == "kvm /dev/kvm 0:993\nopened"


@pytest.mark.usefixtures("cdi")
def test_hyperlights_variables_set_the_count_and_the_owner_in_their_pool_alone(
    cluster: Cluster, namespace: Namespace, node: Node, special_node: Node
) -> None:
    namespace.create(example_pod("classic-pod.yaml", node=special_node.name, script=DESCRIBE))

    assert namespace.output("classic").splitlines()[0] == "kvm /dev/kvm 1234:65534"
    assert cluster.allocatable(special_node.name) == 12
    assert cluster.allocatable(node.name) == 2000
