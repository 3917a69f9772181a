"""The files that are written from the kinds' descriptions."""

import json
from collections import defaultdict
from collections.abc import Mapping

import yaml

from dra_driver.kinds.registry import ON_BY_DEFAULT
from dra_driver.model.kind_description import DeviceType, KindDescription
from dra_driver.sdk.interface import Kind
from dra_driver.tools.chart_row import chart_row

Kinds = Mapping[str, type[Kind]]

NOTICE = "# `make generate` writes this file from the kinds' descriptions. Do not edit it.\n"
TABLE_HEADING = """\
# What each kind needs from the chart. A pool gets these only for the kinds that it has on.
# docs/install.md describes the keys, under "Kinds from other packages".
"""
MANIFEST_HEADING = """\
# The chart installs each of these when its kind is on. Apply them yourself only if you run the
# agent without it.
"""
DEVICE_CLASS = """\
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: {name}
spec:
  selectors:
    - cel:
        expression: >-
          {expression}
"""


def kind_table(kinds: Kinds) -> str:
    rows = {
        key: ({"onByDefault": True} if key in ON_BY_DEFAULT else {}) | chart_row(kind)
        for key, kind in kinds.items()
    }
    table = yaml.safe_dump(rows, sort_keys=False, default_flow_style=None, width=120)
    return NOTICE + TABLE_HEADING + table


def device_class_manifests(kinds: Kinds) -> dict[str, str]:
    documents = defaultdict(list)
    for key, kind in kinds.items():
        description = kind.description
        suffix = "" if key in ON_BY_DEFAULT else f"-{description.manifest_group}"
        for comment, device in _shipped_types(key, description):
            if device.device_class:
                document = comment + _device_class(device, kind.driver)
                documents[f"resourceclasses/deviceclasses{suffix}.yaml"].append(document)
    heading = NOTICE + MANIFEST_HEADING
    return {path: heading + "---\n".join(listed) for path, listed in documents.items()}


def _shipped_types(key: str, description: KindDescription) -> list[tuple[str, DeviceType]]:
    """Return the device types, each with the comment that goes above its DeviceClass."""
    fixed = [("", device) for device in description.all_device_types if not device.is_template]
    comment = f"# An example, for {key} with {json.dumps(description.example_settings)}.\n"
    return fixed + [
        (comment, device.filled_from(match))
        for addition in description.when_set
        for match in addition.matches(description.example_settings)
        for device in addition.device_types
        if device.is_template
    ]


def _device_class(device: DeviceType, driver: str) -> str:
    tests = [f'device.driver == "{driver}"'] + [
        f'device.attributes["{driver}"].{name} == {json.dumps(value)}'
        for name, value in sorted(device.attributes.items())
    ]
    return DEVICE_CLASS.format(name=device.device_class, expression="\n          && ".join(tests))
