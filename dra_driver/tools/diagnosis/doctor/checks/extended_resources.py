"""Whether each classic name that we serve leads to a single DeviceClass.

The scheduler meets an extended resource from only one class: from Kubernetes 1.35 the newest, and
of equally old ones the first by name. In 1.34 it takes any.
"""

from collections import defaultdict

from dra_driver.model.errors import first_few
from dra_driver.model.names import DRIVER
from dra_driver.model.releases import version_of
from dra_driver.tools.diagnosis.doctor.cluster_view import DeviceClass
from dra_driver.tools.diagnosis.doctor.context import CheckContext
from dra_driver.tools.diagnosis.doctor.verdicts import Status, Verdict

_NEWEST_WINS_SINCE = (1, 35)
_NVIDIA_CLASS = "gpu.nvidia.com"


def find_conflicts(context: CheckContext) -> list[Verdict]:
    by_resource: dict[str, list[DeviceClass]] = defaultdict(list)
    for device_class in context.cluster.classes.value:
        if device_class.extended_resource:
            by_resource[device_class.extended_resource].append(device_class)
    served = {reported.name for _, reported in context.reports}
    if context.node_view:
        served.update(resource.name for _, resource in context.node_view.classic)
    return [
        _judge(resource, classes, version_of(context.cluster.version))
        for resource, classes in sorted(by_resource.items())
        if len(classes) > 1 and (resource in served or any(rival.is_ours for rival in classes))
    ]


def _judge(resource: str, classes: list[DeviceClass], version: tuple[int, ...]) -> Verdict:
    by_name = sorted(classes, key=lambda device_class: device_class.name)
    winner = max(by_name, key=lambda device_class: device_class.created)
    ours = [device_class for device_class in by_name if device_class.is_ours]
    kept = ours[0] if ours and not winner.is_ours else winner
    fix = _how_to_keep(kept, [other for other in by_name if other != kept])
    conflict = f"DeviceClasses {first_few(rival.name for rival in by_name)} each map {resource}"
    effect = "a pod that asks for it gets none of our devices on the DRA route"
    if version and version < _NEWEST_WINS_SINCE:
        message = f"{conflict}, and this scheduler takes any of them, so at times {effect}"
        return Verdict(Status.WARNING, message, fix)
    is_tied = any(other.created == winner.created for other in classes if other != winner)
    reason = "the first by name among the newest" if is_tied else "the newest"
    message = f"{conflict}, and {winner.name} wins as {reason}"
    if winner != kept:
        return Verdict(Status.BROKEN, f"{message}: {effect}", fix)
    return Verdict(Status.WARNING, f"{message}, until another of them is created anew", fix)


def _how_to_keep(kept: DeviceClass, others: list[DeviceClass]) -> str:
    """The scheduler forgets the name when any class gives it up, until a class that has it changes.

    See https://github.com/kubernetes/kubernetes/issues/141103.
    """
    steps = [_how_to_give_up(other) for other in others]
    touch = f"kubectl annotate deviceclass {kept.name} --overwrite {DRIVER}/touched=$(date +%s)"
    return f"{'; '.join(steps)}; then run `{touch}`, so that the scheduler reads that class again"


def _how_to_give_up(device_class: DeviceClass) -> str:
    if device_class.name == _NVIDIA_CLASS:
        return "upgrade NVIDIA's DRA chart with `--set resources.gpus.enabled=false`"
    patch = '{"spec":{"extendedResourceName":null}}'
    return (
        f"run `kubectl patch deviceclass {device_class.name} --type=merge -p '{patch}'`, "
        "and remove that field from its chart or manifest"
    )
