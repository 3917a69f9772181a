"""Whether taps can be made: the helper runs, its hook runs, and the kernel has the modules."""

from dra_driver.infra.cluster.resources import DAEMON_SETS
from dra_driver.infra.storage.state import DriverState
from dra_driver.kinds.tap.helper_files import NOT_RUNNING, HelperFiles
from dra_driver.kinds.tap.settings import TapSettings
from dra_driver.tools.diagnosis.agent_pods import COMPONENT_LABEL, POOL_LABEL
from dra_driver.tools.diagnosis.doctor.cluster_view import ClusterView
from dra_driver.tools.diagnosis.doctor.context import CheckContext
from dra_driver.tools.diagnosis.doctor.verdicts import Status, Verdict, broken, ok


async def check(context: CheckContext) -> list[Verdict]:
    if context.node_view is None:
        return await _missing_helpers(context.cluster)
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
    return [_verdict(severity, fault) for severity, fault in faults if fault] or [
        ok(f"the helper runs, {hook} runs, and the kernel takes the rules of a tap and a tunnel")
    ]


async def _missing_helpers(cluster: ClusterView) -> list[Verdict]:
    """For a whole cluster, `devices` shows the other faults, since they make the tap unhealthy."""
    found = []
    for pool in cluster.pools.items:
        if "tap" in pool.kinds:
            labels = f"{POOL_LABEL}={pool.name},{COMPONENT_LABEL}=tap-helper"
            if not (await cluster.list_of(DAEMON_SETS, bool, pool.ref.namespace, labels)).value:
                message = f"there is no DaemonSet {pool.ref}.tap-helper, so new pods get no tap"
                found.append(broken(message, "run `helm upgrade`, which restores it"))
    return found


def _verdict(status: Status, fault: str) -> Verdict:
    message, _, fix = fault.rpartition(": ")
    return Verdict(status, message, fix)
