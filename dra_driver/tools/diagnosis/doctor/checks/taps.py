"""Whether taps can be made, and whether they know all the addresses to keep their guests from."""

from dra_driver.infra.state import DriverState
from dra_driver.kinds.tap.cluster_addresses import CONFIG_MAP, KEY, PUBLISHED
from dra_driver.kinds.tap.helper_files import NOT_RUNNING, HelperFiles
from dra_driver.kinds.tap.settings import TapSettings
from dra_driver.kube.transport import ApiError
from dra_driver.kube.untyped import CONFIG_MAPS, DAEMON_SETS
from dra_driver.tools.diagnosis.agent_pods import COMPONENT_LABEL, POOL_LABEL
from dra_driver.tools.diagnosis.doctor.cluster_view import ClusterView
from dra_driver.tools.diagnosis.doctor.context import CheckContext
from dra_driver.tools.diagnosis.doctor.installation import Pool
from dra_driver.tools.diagnosis.doctor.verdicts import Status, Verdict, broken, ok, warning


async def check(context: CheckContext) -> list[Verdict]:
    if context.node_view is None:
        pools = [pool for pool in context.cluster.pools.items if "tap" in pool.kinds]
        return await _missing_helpers(context.cluster, pools) + [
            verdict
            for namespace in sorted({pool.ref.namespace for pool in pools})
            for verdict in await _unpublished_addresses(context.cluster, namespace)
        ]
    if "tap" not in dict(context.kinds):
        return []
    settings = dict(context.kinds)["tap"].settings
    assert isinstance(settings, TapSettings)
    helper_files = HelperFiles(DriverState(context.node.config.agent.kubelet_dir))
    status = helper_files.status()
    if status is None:
        return [_verdict(Status.BROKEN, NOT_RUNNING)]
    faults = [
        (Status.BROKEN, status.hook_fault),
        (Status.BROKEN, status.kernel_fault),
        (Status.WARNING, status.tunnel_fault),
    ]
    hook = helper_files.hook(settings.hook_dir)
    found = [_verdict(severity, fault) for severity, fault in faults if fault]
    if not (helper_files.cluster_addresses / PUBLISHED).exists():
        found.append(_only_local_addresses(f"this node has never read the ConfigMap {CONFIG_MAP}"))
    elif context.cluster_view:
        for namespace in {agent.ref.namespace for agent in context.own_agents}:
            found += await _unpublished_addresses(context.cluster, namespace)
    return found or [
        ok(f"the helper runs, {hook} runs, and the kernel takes the rules of a tap and a tunnel")
    ]


async def _missing_helpers(cluster: ClusterView, pools: list[Pool]) -> list[Verdict]:
    """For a whole cluster, `devices` shows the other faults, since they make the tap unhealthy."""
    found = []
    for pool in pools:
        labels = f"{POOL_LABEL}={pool.name},{COMPONENT_LABEL}=tap-helper"
        if not (await cluster.list_of(DAEMON_SETS, bool, pool.ref.namespace, labels)).value:
            message = f"there is no DaemonSet {pool.ref}.tap-helper, so new pods get no tap"
            found.append(broken(message, "run `helm upgrade`, which restores it"))
    return found


async def _unpublished_addresses(cluster: ClusterView, namespace: str) -> list[Verdict]:
    name = f"the ConfigMap {namespace}/{CONFIG_MAP}"
    try:
        stored = await cluster.api.get(CONFIG_MAPS, namespace, CONFIG_MAP)
    except ApiError as error:
        return [Verdict(Status.SKIPPED, f"can't read {name}: {error}")]
    if stored and stored.get("data", {}).get(KEY):
        return []
    return [_only_local_addresses(f"the controller has not filled in {name}")]


def _only_local_addresses(cause: str) -> Verdict:
    return warning(
        f"{cause}, so guests may reach any public address of another node, its pods or the API "
        "server",
        "turn the controller on and run `helm upgrade`, then read the controller's log",
    )


def _verdict(status: Status, fault: str) -> Verdict:
    message, _, fix = fault.rpartition(": ")
    return Verdict(status, message, fix)
