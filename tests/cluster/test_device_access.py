"""A pod opens its device in a user namespace, and starts on a node that can't run our hook."""

import pytest

from .harness import workloads
from .harness.lab import Node
from .harness.manifests import example_pod, shipped
from .harness.namespace import Namespace
from .harness.release import Release

pytestmark = pytest.mark.usefixtures("dra", "kvm")

OPEN = f"stat -c %u:%g /dev/kvm; {workloads.OPEN_KVM}"


@pytest.mark.usefixtures("user_namespaces")
def test_a_pod_with_its_own_users_opens_kvm_on_both_routes(
    namespace: Namespace, node: Node
) -> None:
    namespace.create(*shipped("templates/hypervisor.yaml"))
    script = f"{OPEN}; read _ on_host _ </proc/self/uid_map; [ $on_host != 0 ]"
    for route, example in workloads.EXAMPLES.items():
        pod = example_pod(example, name=route, node=node.name, script=script)
        pod["spec"]["hostUsers"] = False
        pod["spec"]["securityContext"] |= {"runAsUser": 1000, "runAsGroup": 1000}
        namespace.create(pod)

    assert namespace.output("claim") == "1000:1000\nopened"
    assert namespace.output("classic") == "65534:65534\nopened"
    assert node.sh("stat -c '%u:%g %a' /dev/kvm") == "0:993 660"


def test_pods_start_where_the_kubelets_directory_is_noexec(
    release: Release, namespace: Namespace, node: Node
) -> None:
    """The runtime clears that option on the agent's own mount of the directory."""
    assert "dra-device-hook" in node.sh("cat /run/cdi/hyperlight.json")
    node.sh("mount -o remount,bind,noexec,nodev /var/lib")
    try:
        release.replace_agent(node.name)
        namespace.create(*shipped("templates/hypervisor.yaml"))
        for route, example in workloads.EXAMPLES.items():
            namespace.create(example_pod(example, name=route, node=node.name, script=OPEN))

        for route in workloads.EXAMPLES:
            assert namespace.output(route) == "65534:65534\nopened"
    finally:
        node.sh("mount -o remount,bind,exec,dev /var/lib")
        release.replace_agent(node.name)
