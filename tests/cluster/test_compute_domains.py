"""The `computeDomain` kind under the chart's own rights. The node has no NVIDIA driver."""

import json
from pathlib import Path

import pytest

from dra_driver.kinds.nvidia.compute_domain.channel import LABEL
from dra_driver.kinds.nvidia.compute_domain.kind import COMPUTE_DOMAINS
from tests.contract.real_server import loose_crd

from .conftest import LAB_POOLS
from .harness.cluster import Cluster
from .harness.commands import CommandError
from .harness.lab import Node
from .harness.manifests import example_pod
from .harness.namespace import Namespace
from .harness.release import Release
from .harness.waiting import eventually
from .test_agent_privileges import TOKEN

NVIDIA = "compute-domain.nvidia.com"
API_VERSION = "resource.nvidia.com/v1beta1"


def install_nvidias_part(cluster: Cluster) -> None:
    kind = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    cluster.send("apply", kind | loose_crd(COMPUTE_DOMAINS, "ComputeDomain"))
    cluster.kubectl("wait", f"crd/{COMPUTE_DOMAINS}", "--for=condition=Established")
    expression = f'device.driver == "{NVIDIA}" && device.attributes["{NVIDIA}"].type == "daemon"'
    kind = {"apiVersion": "resource.k8s.io/v1", "kind": "DeviceClass"}
    spec = {"selectors": [{"cel": {"expression": expression}}]}
    cluster.send("apply", kind | {"metadata": {"name": "daemon.example.com"}, "spec": spec})


def run_daemon_pod(namespace: Namespace, node: Node) -> str:
    namespace.create(
        {"apiVersion": API_VERSION, "kind": "ComputeDomain", "metadata": {"name": "job"}}
    )
    uid = namespace.get("computedomain", "job")["metadata"]["uid"]
    parameters = {"apiVersion": API_VERSION, "kind": "ComputeDomainDaemonConfig", "domainID": uid}
    devices = {
        "requests": [{"name": "daemon", "exactly": {"deviceClassName": "daemon.example.com"}}],
        "config": [{"opaque": {"driver": NVIDIA, "parameters": parameters}}],
    }
    kind = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaimTemplate"}
    template = kind | {"metadata": {"name": "daemon"}, "spec": {"spec": {"devices": devices}}}
    script = "echo $COMPUTE_DOMAIN_NAME; cat /etc/nvidia-imex/config.tmpl.cfg"
    pod = example_pod(
        "domain-pod.yaml", name="daemon", node=node.name, template="daemon", script=script
    )
    pod["spec"]["restartPolicy"] = "Never"
    namespace.create(template, pod)
    return namespace.output("daemon")


def test_with_the_kind_on_a_daemon_pod_runs_and_the_agent_may_set_just_its_label(
    release: Release, namespace: Namespace, special_node: Node, dra: None, tmp_path: Path
) -> None:
    cluster, own = release.cluster, special_node.name
    install_nvidias_part(cluster)
    special, default = LAB_POOLS
    kinds = special["config"]["kinds"] | {"computeDomain": {"daemonNamespaces": [namespace.name]}}
    with release.upgraded({"pools": [special | {"config": {"kinds": kinds}}, default]}):
        release.wait_until_rolled_out()

        printed = run_daemon_pod(namespace, special_node)

        assert printed.startswith("job\n")
        assert "IMEX_NODE_CONFIG_FILE=/etc/nvidia-imex/nodes_config.cfg" in printed
        agent = cluster.with_token(release.in_agent(own, "cat", TOKEN), tmp_path / "kubeconfig")

        def patch(node: str, **changes: object) -> str:
            flags = ["--dry-run=server", "--type=merge", f"--patch={json.dumps(changes)}"]
            return agent.kubectl("patch", "node", node, *flags)

        assert "patched" in patch(own, metadata={"labels": {LABEL: "1"}})
        with pytest.raises(CommandError, match="only its own node"):
            patch("node-1", metadata={"labels": {LABEL: "1"}})
        for changes in (
            {"metadata": {"labels": {"team": "mine"}}},
            {"metadata": {"labels": {"kubernetes.io/os": None}}},
            {"metadata": {"annotations": {"note": "mine"}}},
            {"spec": {"unschedulable": True}},
        ):
            with pytest.raises(CommandError, match="nothing on its node but the label"):
                patch(own, **changes)

        uid = namespace.get("computedomain", "job")["metadata"]["uid"]
        namespace.kubectl("delete", "pod/daemon", "computedomain/job")
        for attempt in eventually():
            with attempt:
                assert special_node.traces_of(uid) == []
