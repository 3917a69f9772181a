"""What an agent may do, on its node and with its own token."""

from pathlib import Path

import pytest

from .harness.cluster import Cluster, Object
from .harness.commands import CommandError
from .harness.lab import Node
from .harness.release import NAME, NAMESPACE, Release
from .harness.waiting import eventually

TOKEN = "/var/run/secrets/kubernetes.io/serviceaccount/token"
DRY_RUN = "--dry-run=server"
OWN_NODE_ONLY = "the agent on node-1 may write only the ResourceSlices of its own node"


@pytest.fixture(scope="module")
def agent(release: Release, node: Node, tmp_path_factory: pytest.TempPathFactory) -> Cluster:
    """The cluster, as node-1's agent."""
    token = release.in_agent(node.name, "cat", TOKEN)
    return release.cluster.with_token(token, tmp_path_factory.mktemp("agent") / "kubeconfig")


def published_slice(cluster: Cluster, node: str) -> Object:
    for attempt in eventually():
        with attempt:
            slices = cluster.slices(node)
            assert slices
    return slices[0]


def new_slice(**spec: object) -> Object:
    pool = {"name": "node-1", "generation": 1, "resourceSliceCount": 1}
    return {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceSlice",
        "metadata": {"name": "trial"},
        "spec": {"driver": "dra.hypervisor", "nodeName": "node-1", "pool": pool} | spec,
    }


@pytest.mark.usefixtures("dra")
class TestSlices:
    def test_an_agent_may_write_its_own(self, cluster: Cluster, agent: Cluster) -> None:
        own = published_slice(cluster, "node-1")

        assert "created" in agent.send("create", new_slice(), DRY_RUN)
        assert "replaced" in agent.send("replace", own, DRY_RUN)
        assert "deleted" in agent.send("delete", own, DRY_RUN)

    @pytest.mark.parametrize(
        ("spec", "refusal"),
        [
            ({"nodeName": "node-2"}, OWN_NODE_ONLY),
            ({"nodeName": None, "allNodes": True}, OWN_NODE_ONLY),
            ({"pool": {"name": "node-2", "generation": 9, "resourceSliceCount": 1}}, OWN_NODE_ONLY),
            ({"driver": "other.example.com"}, "only the ResourceSlices of driver dra.hypervisor"),
        ],
        ids=["another node", "all nodes", "another pool", "another driver"],
    )
    def test_an_agent_may_not_publish_for(self, agent: Cluster, spec: Object, refusal: str) -> None:
        with pytest.raises(CommandError, match=refusal):
            agent.send("create", new_slice(**spec), DRY_RUN)

    @pytest.mark.parametrize("verb", ["replace", "delete"])
    def test_an_agent_may_not_change_another_nodes(
        self, cluster: Cluster, agent: Cluster, verb: str
    ) -> None:
        with pytest.raises(CommandError, match=OWN_NODE_ONLY):
            agent.send(verb, published_slice(cluster, "node-2"), DRY_RUN)

    def test_a_token_that_names_no_node_may_write_none(
        self, cluster: Cluster, tmp_path: Path
    ) -> None:
        token = cluster.kubectl("create", "token", f"{NAME}-agent", f"--namespace={NAMESPACE}")
        unbound = cluster.with_token(token.strip(), tmp_path / "kubeconfig")

        with pytest.raises(CommandError, match="this token names no node"):
            unbound.send("create", new_slice(), DRY_RUN)


@pytest.mark.parametrize(
    "action", ["list pods", "get secrets", "patch nodes", "update domains.dra.hypervisor"]
)
def test_an_agent_has_no_rights_beyond_its_job(agent: Cluster, action: str) -> None:
    with pytest.raises(CommandError, match=r"(?m)^no$"):
        agent.kubectl("auth", "can-i", "--all-namespaces", *action.split())


def test_an_agent_has_no_capabilities_and_cannot_open_the_hypervisor(
    release: Release, node: Node, kvm: None
) -> None:
    assert "CapEff:\t0000000000000000" in release.in_agent(node.name, "cat", "/proc/1/status")
    with pytest.raises(CommandError, match="Read-only file system"):
        release.in_agent(node.name, "touch", "/opt/dra-driver/mine")
    with pytest.raises(CommandError, match="Operation not permitted"):
        release.in_agent(node.name, "sh", "-c", ": </host/dev/kvm")
