"""Whether every device that is offered to claims has its DeviceClasses, and they have no rival."""

from dra_driver.model.errors import first_few
from dra_driver.tools.diagnosis.device_classes import classes_of
from dra_driver.tools.diagnosis.doctor.checks.extended_resources import find_conflicts
from dra_driver.tools.diagnosis.doctor.context import CheckContext
from dra_driver.tools.diagnosis.doctor.verdicts import CannotTellError, Verdict, broken, ok


async def check(context: CheckContext) -> list[Verdict]:
    if not context.cluster.dra:
        return [ok("none are needed without DRA")]
    present = {device_class.name for device_class in context.cluster.classes.value}
    needed = {
        name for resource_slice in context.cluster.slices.items for name in resource_slice.classes
    }
    for device in context.node_view.claimable if context.node_view else ():
        needed.update(classes_of({"kind": device.kind, **device.attributes}))
    found = find_conflicts(context)
    if missing := needed - present:
        fix = "run `helm upgrade`, with resourceApiVersion set if the chart is rendered offline"
        message = f"no DeviceClass {first_few(missing)}: claims that name one stay pending"
        found.append(broken(message, fix))
    if not (found or needed):
        raise CannotTellError("no device is offered to claims")
    return found or [ok(f"the devices on offer have their DeviceClasses: {first_few(needed)}")]
