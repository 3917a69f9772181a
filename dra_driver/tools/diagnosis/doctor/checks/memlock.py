"""Whether the hook that raises a VFIO container's locked-memory limit can run."""

from dra_driver.infra.state import DriverState
from dra_driver.kinds.vfio.kind import MemlockHook
from dra_driver.tools.diagnosis.doctor.context import CheckContext
from dra_driver.tools.diagnosis.doctor.verdicts import Verdict, ok, warning


async def check(context: CheckContext) -> list[Verdict]:
    if context.node_view is None or "vfio" not in dict(context.kinds):
        return []
    hook = MemlockHook(DriverState(context.node.config.agent.kubelet_dir))
    if fault := hook.fault():
        return [warning(fault, "set LimitMEMLOCK in the container runtime's systemd unit")]
    return [ok(f"{hook.path} raises the locked-memory limit of containers with a VFIO device")]
