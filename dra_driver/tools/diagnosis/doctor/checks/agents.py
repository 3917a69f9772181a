"""Whether the agents, and the controller, run where they should."""

from itertools import chain

from dra_driver.kube.claims import results_of
from dra_driver.kube.untyped import CLAIMS
from dra_driver.model.errors import counted
from dra_driver.model.names import DRIVER, Json
from dra_driver.tools.diagnosis.api_objects import NODE_DOWN_FIX
from dra_driver.tools.diagnosis.doctor.checks.controller import check_controller
from dra_driver.tools.diagnosis.doctor.cluster_view import ClusterView
from dra_driver.tools.diagnosis.doctor.context import CheckContext
from dra_driver.tools.diagnosis.doctor.installation import Pod, Pool
from dra_driver.tools.diagnosis.doctor.verdicts import CannotTellError, Verdict, broken, ok, warning

_INSTALL = "install the chart, or check its nodeSelector and pools"


async def check(context: CheckContext) -> list[Verdict]:
    return _on_node(context) if context.node_view else await _in_cluster(context)


def _on_node(context: CheckContext) -> list[Verdict]:
    if context.node.has_agent:
        if reasons := _reasons(context, context.node.config.agent.node_name):
            fix = "see the other findings, and its log"
            return [broken(f"the agent is not ready ({reasons})", fix)]
        return [ok("an agent runs on this node")]
    # With no pod, it may be that the node is being checked before the driver is installed.
    pods, root = context.own_agents, context.node.config.agent.kubelet_dir
    fix = "pass the agent's own --kubelet-dir" if pods else _INSTALL
    absent = warning(f"no agent keeps its state in {root}", fix)
    return [_unready(context, pod) for pod in pods if not pod.ready] or [absent]


async def _in_cluster(context: CheckContext) -> list[Verdict]:
    cluster = context.cluster
    pools, agents = cluster.pools.value, cluster.agents.value
    down = {node.name: node.condition for node in cluster.nodes.value if not node.ready}
    found = [_unready(context, pod) for pod in agents if not pod.ready and pod.node not in down]
    found += [
        warning(f"the node is not ready ({down[pod.node]})", NODE_DOWN_FIX, pod.node)
        for pod in agents
        if pod.node in down
    ]
    found += [await _short_of_pods(cluster, p) for p in pools if p.lacking > 0 and not cluster.only]
    if not (agents or found):
        found.append(broken("no agent runs", _INSTALL, cluster.only))
    skipped = []
    for part in (
        [_claims_without_agent] if cluster.only else [_claims_without_agent, check_controller]
    ):
        try:
            found += await part(cluster)
        except CannotTellError as error:
            skipped.append(error.verdict)
    return (found or [ok(f"{counted(len(agents), 'agent')} ready")]) + skipped


async def _claims_without_agent(cluster: ClusterView) -> list[Verdict]:
    """A node without an agent is usual, unless the driver's devices there are allocated."""
    bare = {node.name for node in cluster.nodes.value} - {pod.node for pod in cluster.agents.value}
    if not (bare and cluster.dra):
        return []
    claims = await cluster.list_of(CLAIMS, _nodes_of_claim, "", "")
    return [
        broken(
            "the node has claims and no agent, so their pods can neither start nor be deleted",
            "label the node so that a node pool selects it, or add a node pool that does; "
            "drain a node before you take it out of its pool",
            node,
        )
        for node in sorted(bare & set(chain(*claims.value)))
    ]


def _nodes_of_claim(claim: Json) -> list[str]:
    """Each node's devices are in a resource pool that has the node's name."""
    return [result.pool for result in results_of(claim, DRIVER)]


def _unready(context: CheckContext, pod: Pod) -> Verdict:
    reasons = _reasons(context, pod.node) or pod.state
    return broken(f"the agent is not ready ({reasons})", _look_at(pod), pod.node)


def _reasons(context: CheckContext, node: str) -> str:
    said = context.reports.checks.get(node, [])
    return "; ".join(f"{reported.name}: {reported.detail}" for reported in said if not reported.ok)


def _look_at(pod: Pod) -> str:
    return f"if no other finding says why, see its events and log in namespace {pod.ref.namespace}"


async def _short_of_pods(cluster: ClusterView, pool: Pool) -> Verdict:
    refusals = await cluster.event_messages("FailedCreate")
    refusal = refusals.get(pool.ref.uid, ["no Event says why"])[0]
    fix = f"see `kubectl describe daemonset -n {pool.ref.namespace} {pool.ref.name}`"
    if "PodSecurity" in refusal:
        fix = f"label namespace {pool.ref.namespace} pod-security.kubernetes.io/enforce=privileged"
    return broken(f"{pool.ref} has no pod on {counted(pool.lacking, 'node')}: {refusal}", fix)
