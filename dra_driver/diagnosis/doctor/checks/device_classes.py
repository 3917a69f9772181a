"""Whether every device that is offered to claims has its DeviceClasses, and they have no rival."""

from dra_driver.diagnosis.device_classes import classes_of
from dra_driver.diagnosis.doctor.case import Case
from dra_driver.diagnosis.doctor.checks.extended_resources import find_conflicts
from dra_driver.diagnosis.doctor.verdicts import CannotTellError, Verdict, broken, ok
from dra_driver.model.wording import first_few


async def check(case: Case) -> list[Verdict]:
    if not case.cluster.dra:
        return [ok("none are needed without DRA")]
    present = {device_class.name for device_class in case.cluster.classes.value}
    needed = {name for one in case.cluster.slices.items for name in one.classes}
    for device in case.node_view.claimable if case.node_view else ():
        needed.update(classes_of({"kind": device.kind, **device.attributes}))
    found = find_conflicts(case)
    if missing := needed - present:
        fix = "run `helm upgrade`, with resourceApiVersion set if the chart is rendered offline"
        message = f"no DeviceClass {first_few(missing)}: claims that name one stay pending"
        found.append(broken(message, fix))
    if not (found or needed):
        raise CannotTellError("no device is offered to claims")
    return found or [ok(f"the devices on offer have their DeviceClasses: {first_few(needed)}")]
