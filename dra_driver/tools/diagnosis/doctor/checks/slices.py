"""Whether the ResourceSlices are there, whole, and true to the nodes."""

from collections import defaultdict
from dataclasses import replace

from dra_driver.model.devices import Route, device_of_slot
from dra_driver.model.errors import counted, first_few
from dra_driver.model.names import DRIVER
from dra_driver.tools.diagnosis.doctor.cluster_view import Slice
from dra_driver.tools.diagnosis.doctor.context import CheckContext
from dra_driver.tools.diagnosis.doctor.verdicts import CannotTellError, Verdict, broken, ok, warning

_UNBLOCK = (
    "the agent's log has the refusal: allow its writes in RBAC, admission policies and webhooks; "
    "if the kubelet has not registered it, check the kubelet's root"
)
_ORPHANED = broken(
    "slices are stale: no agent runs, and the scheduler still sends claims here",
    "start the agent, or run `kubectl delete resourceslices "
    f"--field-selector spec.driver={DRIVER},spec.nodeName=NODE`",
)


async def check(context: CheckContext) -> list[Verdict]:
    if not context.cluster.dra:
        return [ok("none are needed without DRA")]
    drivers = {DRIVER, *(config.kind.driver for _, config in context.kinds)}
    refused = [
        broken(f"the slices of {said.name} can't be published: {said.detail}", _UNBLOCK, node)
        for node, said in context.reports
        if said.name in drivers and not said.ok
    ]
    if refused and context.node_view:
        return refused
    pools: dict[str, list[Slice]] = defaultdict(list)
    for resource_slice in context.cluster.slices.value:
        pools[resource_slice.node].append(resource_slice)
    found = refused + [
        broken("the node's pool of slices is incomplete, so the scheduler skips it", _UNBLOCK, node)
        for node, pool in pools.items()
        if len(_newest(pool)) != _newest(pool)[0].pool_size
    ]
    if context.node_view:
        found += _against_hardware(context, context.cluster.slices.value)
    else:
        found += _against_agents(context, {*pools}, {refusal.node for refusal in refused})
    if not (found or pools or context.node_view or context.reports.checks):
        raise CannotTellError("no agent was found that would publish them")
    return found or [ok(f"{counted(len(pools), 'node')} published in full")]


def _newest(pool: list[Slice]) -> list[Slice]:
    generation = max((resource_slice.generation for resource_slice in pool), default=0)
    return [resource_slice for resource_slice in pool if resource_slice.generation == generation]


def _against_hardware(context: CheckContext, pool: list[Slice]) -> list[Verdict]:
    if not (node := context.node).has_agent:
        if pool and not any(pod.running for pod in context.cluster.agents.value):
            return [_ORPHANED]
        raise CannotTellError("no agent was found that would publish them")
    if not node.knows_kinds:
        raise CannotTellError("the agent's kinds are not known", "pass the agent's own --config")
    healthy = {device.name for device in node.claimable if not device.problem}
    listed = (name for resource_slice in _newest(pool) for name in resource_slice.offered)
    published = {name if name in healthy else device_of_slot(name) or name for name in listed}
    fix = f"unless that changed within the rescan interval, {_UNBLOCK}"
    found = []
    if missing := healthy - published:
        found.append(broken(f"no slice offers {first_few(missing)}, which the node has", fix))
    if stale := published - healthy:
        message = f"slices are stale: they offer {first_few(stale)}, gone or unhealthy"
        found.append(broken(message, fix))
    return found


def _against_agents(
    context: CheckContext, published: set[str], refused: set[str | None]
) -> list[Verdict]:
    running = {pod.node: pod for pod in context.cluster.agents.value if pod.running}
    found = [replace(_ORPHANED, node=node) for node in published - running.keys()]
    for node in running.keys() - published - refused:
        pool, said = context.cluster.pool_of(running[node]), context.reports.checks.get(node, [])
        kinds = pool.kinds if pool else {}
        ours = {
            key
            for key, config in kinds.items()
            if config.kind.driver == DRIVER and config.settings.serves(Route.DRA)
        }
        if any(reported.name in ours and not reported.trouble for reported in said):
            state = "; ".join(reported.detail for reported in said if reported.name == DRIVER)
            fix = "turn on the feature gate DynamicResourceAllocation in the node's kubelet"
            found.append(warning(f"the node has devices and no slices: {state}", fix, node))
    return found + [gap for gap in context.reports.gaps if gap.node and gap.node not in published]
