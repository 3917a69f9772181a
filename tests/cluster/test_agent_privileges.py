"""What an agent may do, on its node and with its own token."""

from pathlib import Path

import pytest

from .harness.cluster import Cluster, Object
from .harness.commands import CommandError
from .harness.lab import Node
from .harness.manifests import shipped
from .harness.namespace import Namespace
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

    def test_an_agent_may_not_delete_all_at_once(self, cluster: Cluster, agent: Cluster) -> None:
        everyones = f"/apis/resource.k8s.io/{cluster.dra_version}/resourceslices?dryRun=All"

        with pytest.raises(CommandError, match="cannot deletecollection"):
            agent.kubectl("delete", f"--raw={everyones}")

    def test_a_token_that_names_no_node_may_write_none(
        self, cluster: Cluster, tmp_path: Path
    ) -> None:
        token = cluster.kubectl("create", "token", f"{NAME}-agent", f"--namespace={NAMESPACE}")
        unbound = cluster.with_token(token.strip(), tmp_path / "kubeconfig")

        with pytest.raises(CommandError, match="this token names no node"):
            unbound.send("create", new_slice(), DRY_RUN)


@pytest.fixture(scope="module", params=["agent", "controller"])
def account(request: pytest.FixtureRequest, release: Release, agent: Cluster) -> Cluster:
    """The cluster, as each of the chart's service accounts."""
    if request.param == "agent":
        return agent
    if not release.cluster.dra_version:
        pytest.skip("the chart has no controller on a cluster without DRA")
    scope = f"--namespace={NAMESPACE}"
    token = release.cluster.kubectl("exec", scope, f"deploy/{NAME}-controller", "--", "cat", TOKEN)
    return release.cluster.with_token(token, agent.kubeconfig.with_name("controller"))


def test_no_secret_can_be_read_even_in_the_drivers_own_namespace(
    cluster: Cluster, account: Cluster
) -> None:
    scope = f"--namespace={NAMESPACE}"
    secret = cluster.items("secrets", scope)[0]["metadata"]["name"]  # Helm's record of the release

    for request in ([secret, scope], [scope], ["--all-namespaces"]):
        with pytest.raises(CommandError, match=r'cannot (get|list) resource "secrets"'):
            account.get("secrets", *request)


@pytest.mark.usefixtures("dra")
def test_claims_can_be_read_but_not_changed(account: Cluster, namespace: Namespace) -> None:
    (template,), scope = shipped("templates/hypervisor.yaml"), f"--namespace={namespace.name}"
    namespace.create(template | {"kind": "ResourceClaim", **template["spec"]})
    (claim,) = account.items("resourceclaims", scope)
    group = f"/apis/{claim['apiVersion']}/namespaces/{namespace.name}/resourceclaims"
    path = f"{group}/{claim['metadata']['name']}"

    # `--raw`, since for some of these kubectl would first get the claim, and be refused for that.
    for verb, target, refused in (
        ("create", group, 'create resource "resourceclaims"'),
        ("replace", path, 'update resource "resourceclaims"'),
        ("replace", f"{path}/status", 'update resource "resourceclaims/status"'),
    ):
        with pytest.raises(CommandError, match=f"cannot {refused}"):
            account.send(verb, claim, f"--raw={target}")
    for target in (path, group):
        with pytest.raises(CommandError, match=r"cannot delete(collection)? resource"):
            account.kubectl("delete", f"--raw={target}")
    for part in ([], ["--subresource=status"]):
        with pytest.raises(CommandError, match=r"(?m)^no$"):
            account.kubectl("auth", "can-i", "patch", "resourceclaims", scope, *part)


@pytest.mark.parametrize(
    "action",
    [
        "list pods",
        "create pods",
        "create serviceaccounts --subresource=token",
        "get configmaps",
        "patch nodes",
        "get nodes --subresource=proxy",
        "update domains.dra.hypervisor",
    ],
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
