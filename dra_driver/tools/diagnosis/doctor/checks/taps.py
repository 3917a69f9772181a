"""Whether taps can be made: the helper runs, its hook runs, and the kernel has the modules."""

from dra_driver.infra.storage.state import DriverState
from dra_driver.kinds.tap.helper_files import NOT_RUNNING, HelperFiles
from dra_driver.kinds.tap.settings import TapSettings
from dra_driver.tools.diagnosis.doctor.context import CheckContext
from dra_driver.tools.diagnosis.doctor.verdicts import Status, Verdict, ok


async def check(context: CheckContext) -> list[Verdict]:
    """For a whole cluster, `devices` shows these faults, since they make the tap unhealthy."""
    if context.node_view is None or "tap" not in dict(context.kinds):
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


def _verdict(status: Status, fault: str) -> Verdict:
    message, _, fix = fault.rpartition(": ")
    return Verdict(status, message, fix)
