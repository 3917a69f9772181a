"""Runs the checks that kinds bring along. Unlike doctor's own, they look things up as they go."""

from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import partial

from dra_driver.infra.state import DriverState
from dra_driver.kinds.registry import kind_keys
from dra_driver.kube.api import Api
from dra_driver.model.errors import describe
from dra_driver.model.host import Host
from dra_driver.sdk.diagnosis import CannotTellError, ExaminedNode, ExaminedPool, Verdict
from dra_driver.tools.diagnosis.doctor.facts import Fact, NodeFacts, Outcome
from dra_driver.tools.diagnosis.installation import POOL_LABEL, config_of
from dra_driver.tools.diagnosis.snapshot import Snapshot


async def check_kinds_on_node(
    node: NodeFacts, api: Api | None, snapshot: Snapshot
) -> list[Outcome]:
    agent, kinds, outcomes = node.config.agent, node.config.kinds, []
    namespaces = sorted({pod.namespace for pod in snapshot.agents})
    # In the registry's order, so that the lines don't depend on how the config is written.
    for key in sorted(kinds, key=lambda key: kind_keys().index(key.partition(".")[0])):
        config = kinds[key]
        state = DriverState(agent.kubelet_dir, config.kind.driver, drafts=True)
        examined = ExaminedNode(config.settings, Host(agent.host_root), state, api, namespaces)
        for check in config.kind.diagnostics.checks:
            if check.on_node:
                outcomes.append((check.name, await _isolated(partial(check.on_node, examined))))
    return outcomes


async def check_kinds_from_afar(api: Api, snapshot: Snapshot) -> list[Outcome]:
    pools = defaultdict(list)
    for pool in snapshot.pools:
        name = pool.spec.template.metadata.label(POOL_LABEL) or ""
        for config in config_of(pool.spec.template).kinds.values():
            pools[config.kind].append(ExaminedPool(name, pool.ref, config.settings))
    return [
        (check.name, await _isolated(partial(check.on_cluster, api, examined)))
        for kind, examined in pools.items()
        for check in kind.diagnostics.checks
        if check.on_cluster
    ]


async def _isolated(check: Callable[[], Awaitable[list[Verdict]]]) -> Fact[list[Verdict]]:
    """A bug in one kind's check must not hide the others' findings."""
    try:
        return await Fact.awaited(check())
    except Exception as bug:
        return Fact(CannotTellError(describe(bug), "report that to the kind's authors"))
