"""A kind's row in the chart's kind table. docs/install.md describes its keys."""

from collections.abc import Iterator
from typing import Any, get_args

from pydantic import BaseModel

from dra_driver.kube.resources import CLAIM_DRIVER
from dra_driver.model.errors import DriverError
from dra_driver.model.kind_description import HostPath, KindDescription, WhenSet
from dra_driver.model.names import DRIVER, Json
from dra_driver.sdk.interface import Kind


def chart_row(kind: type[Kind]) -> Json:
    description = kind.description
    row = {
        "driver": kind.driver if kind.driver != DRIVER else "",
        "needsController": description.needs_controller,
        "defaults": description.chart_defaults,
        **_needs(description),
        "kubeletPaths": dict(description.kubelet_paths),
        "nodeLabel": description.node_label and description.node_label.key,
        "rules": _rules(kind),
        "whenSet": [_addition(kind, addition) for addition in description.when_set],
    }
    return _without_empty(row)


def _needs(source: KindDescription | WhenSet) -> Json:
    return {
        "privileged": source.privileged,
        "hostPaths": {path.volume: _host_path(path) for path in source.host_paths},
        "deviceClasses": {
            device.device_class: dict(device.attributes)
            for device in source.device_types
            if device.device_class
        },
        "classicNames": {
            device.classic_name: dict(device.attributes)
            for device in source.device_types
            if device.classic_name and device.map_classic_name
        },
    }


def _host_path(path: HostPath) -> Json:
    fields = {"path": path.path, "type": path.type, "followsSetting": path.follows_setting}
    return _without_empty(fields | {"writable": path.writable})


def _rules(kind: type[Kind]) -> list[Json]:
    """Turn the kind's rights into RBAC rules, one for each resource."""
    sets_label = kind.description.node_label is not None
    verbs: dict[tuple[str, str], list[str]] = {}
    for resource, verb in kind.rights:
        # The chart grants these two with the label, under a policy that narrows them to it.
        if not (sets_label and str(resource) == "nodes" and verb in ("get", "patch")):
            verbs.setdefault((resource.group, resource.plural), []).append(verb)
    return [
        {"apiGroups": [group], "resources": [plural], "verbs": listed}
        | ({"resourceNames": [DRIVER]} if plural == CLAIM_DRIVER.plural else {})
        for (group, plural), listed in verbs.items()
    ]


def _addition(kind: type[Kind], addition: WhenSet) -> Json:
    """The chart must know whether the setting is a boolean, since "off" is also a valid name."""
    types: list[Any] = [kind.settings_schema]
    for key in addition.setting.split("."):
        models = [t for t in types if isinstance(t, type) and issubclass(t, BaseModel)]
        fields = [f for model in models for f in model.model_fields.values() if f.alias == key]
        if not fields:
            raise DriverError(
                f"{kind.__name__}'s description depends on {addition.setting}, which is not one "
                "of its settings: write the path as the config file does"
            )
        types = list(_types_in(fields[0].annotation))
    if not fields[0].is_required() and fields[0].get_default(call_default_factory=True):
        raise DriverError(
            f"{kind.__name__}'s description depends on {addition.setting}, which is set by "
            "default: the chart sees only what is written, so make the default false or empty"
        )
    boolean = fields[0].annotation in (bool, bool | None)
    return _without_empty({"setting": addition.setting, "boolean": boolean, **_needs(addition)})


def _types_in(annotation: Any) -> Iterator[Any]:
    yield annotation
    for argument in get_args(annotation):
        yield from _types_in(argument)


def _without_empty(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value}
