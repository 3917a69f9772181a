"""Whether the agents' config is valid, and whether its kinds can all be served together."""

from dra_driver.agent.config import name_conflicts
from dra_driver.tools.diagnosis.doctor.cluster_view import ClusterView
from dra_driver.tools.diagnosis.doctor.context import CheckContext
from dra_driver.tools.diagnosis.doctor.installation import Pool
from dra_driver.tools.diagnosis.doctor.verdicts import Verdict, broken, ok, warning

_UPGRADE = "correct that in the chart's values, and run `helm upgrade`"


async def check(context: CheckContext) -> list[Verdict]:
    if context.node_view:
        found = [broken(fault, _UPGRADE) for fault in name_conflicts(context.node.config.kinds)]
    else:
        cluster = context.cluster
        found = [verdict for pool in cluster.pools.value for verdict in _check_pool(cluster, pool)]
    return found or [ok("it is valid, and no two kinds use the same name")]


def _check_pool(cluster: ClusterView, pool: Pool) -> list[Verdict]:
    if not pool.fault:
        return [broken(f"{pool.ref}: {fault}", _UPGRADE) for fault in name_conflicts(pool.kinds)]
    # An agent exits with status 2 for a bad config. If none has, this command may be the older one.
    if any(pod.exit_status == 2 for pod in cluster.agents.items if cluster.pool_of(pod) is pool):
        return [broken(f"the agents of {pool.ref} refuse their config: {pool.fault}", _UPGRADE)]
    message = f"this release can't read the config of {pool.ref}, and no agent has refused it yet"
    fix = f"if the agents are of a newer release, use its `doctor`; otherwise {_UPGRADE}"
    return [warning(f"{message}: {pool.fault}", fix)]
