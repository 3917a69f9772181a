"""The checks that belong to one kind."""

from dra_driver.infra.state import DriverState
from dra_driver.kinds.tap.cluster_addresses import CONFIG_MAP, PUBLISHED, published_in
from dra_driver.kinds.tap.helper_files import NOT_RUNNING, HelperFiles
from dra_driver.kinds.tap.settings import TapSettings
from dra_driver.kinds.vfio.memlock import MemlockHook
from dra_driver.kube.objects.workloads import Workload
from dra_driver.kube.resources import CONFIG_MAPS
from dra_driver.kube.transport import ApiError
from dra_driver.tools.diagnosis.doctor.facts import Facts, known
from dra_driver.tools.diagnosis.doctor.verdicts import Status, Verdict, broken, ok, warning
from dra_driver.tools.diagnosis.installation import COMPONENT_LABEL, POOL_LABEL, config_of
from dra_driver.tools.diagnosis.reader import DAEMON_SETS, Reader


async def memlock(context: Facts, reader: Reader | None) -> list[Verdict]:
    if context.on_node is None or "vfio" not in dict(context.kinds):
        return []
    hook = MemlockHook(DriverState(context.node.config.agent.kubelet_dir))
    if fault := hook.fault():
        return [warning(fault, "set LimitMEMLOCK in the container runtime's systemd unit")]
    return [ok(f"{hook.path} raises the locked-memory limit of containers with a VFIO device")]


async def taps(context: Facts, reader: Reader | None) -> list[Verdict]:
    if context.on_node is None:
        assert reader
        pools = [
            pool for pool in context.cluster.pools if "tap" in config_of(pool.spec.template).kinds
        ]
        return await _missing_helpers(reader, pools) + [
            verdict
            for namespace in sorted({pool.ref.namespace for pool in pools})
            for verdict in await _unpublished_addresses(reader, namespace)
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
    elif reader:
        for namespace in {agent.ref.namespace for agent in context.cluster.snapshot.agents}:
            found += await _unpublished_addresses(reader, namespace)
    return found or [
        ok(f"the helper runs, {hook} runs, and the kernel takes the rules of a tap and a tunnel")
    ]


async def _missing_helpers(reader: Reader, pools: list[Workload]) -> list[Verdict]:
    """For a whole cluster, `devices` shows the other faults, since they make the tap unhealthy."""
    found = []
    for pool in pools:
        labels = f"{POOL_LABEL}={pool.metadata.label(POOL_LABEL)},{COMPONENT_LABEL}=tap-helper"
        if not known(await reader.list(DAEMON_SETS, pool.namespace, labels=labels), DAEMON_SETS):
            message = f"there is no DaemonSet {pool.ref}.tap-helper, so new pods get no tap"
            found.append(broken(message, "run `helm upgrade`, which restores it"))
    return found


async def _unpublished_addresses(reader: Reader, namespace: str) -> list[Verdict]:
    name = f"the ConfigMap {namespace}/{CONFIG_MAP}"
    try:
        stored = await reader.api.get(CONFIG_MAPS, namespace, CONFIG_MAP)
    except ApiError as error:
        return [Verdict(Status.SKIPPED, f"can't read {name}: {error}")]
    if stored and published_in(stored):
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
