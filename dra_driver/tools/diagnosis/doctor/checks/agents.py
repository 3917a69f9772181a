"""Whether the agents, and the controller, run where they should."""

from dra_driver.model.wording import counted
from dra_driver.tools.diagnosis.doctor.cluster_view import ClusterView
from dra_driver.tools.diagnosis.doctor.context import CheckContext
from dra_driver.tools.diagnosis.doctor.installation import Pod, Pool
from dra_driver.tools.diagnosis.doctor.verdicts import Verdict, broken, ok, warning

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
    down = {node.name for node in cluster.nodes.value if not node.ready}
    found = [_unready(context, pod) for pod in agents if not pod.ready and pod.node not in down]
    found += [
        warning("the node is not ready, so its agent is not", "mend the node", pod.node)
        for pod in agents
        if pod.node in down
    ]
    found += [await _short_of_pods(cluster, p) for p in pools if p.lacking > 0 and not cluster.only]
    found += [
        warning(f"can't read the config of {p.ref}: {p.fault}", "use the chart's release of doctor")
        for p in pools
        if p.fault
    ]
    if not (agents or found):
        found.append(broken("no agent runs", _INSTALL, cluster.only))
    controllers = [] if cluster.only else await cluster.controllers()
    if controllers and not any(pod.ready for pod in controllers):
        message = f"no controller is ready ({controllers[0].state}), so Domains get no members"
        found.append(broken(message, _look_at(controllers[0])))
    return found or [ok(f"{counted(len(agents), 'agent')} ready")]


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
