"""DeviceClasses of NVIDIA's DRA driver, which a manifest may name where ours would serve."""

from collections.abc import Iterator
from typing import Any

from dra_driver.model.names import DRIVER
from dra_driver.tools.migration.manifests import Manifest
from dra_driver.tools.migration.notes import Notes

# Its ComputeDomain classes are not here, because the agent serves those under NVIDIA's own names.
_EQUIVALENTS = {"gpu.nvidia.com": f"gpu.{DRIVER}", "mig.nvidia.com": f"mig.{DRIVER}"}


def note_other_classes(manifest: Manifest, notes: Notes) -> None:
    """It is not rewritten: a claim's spec can't be edited, and its selectors need a person."""
    for name in _class_names(manifest.body):
        if ours := _EQUIVALENTS.get(name):
            notes.note(
                f"it names the DeviceClass {name}, which only NVIDIA's DRA driver serves, and that "
                f"is left as it is. To use this driver, name {ours}, give nvidiaGpu `serve: dra`, "
                "and rewrite any selectors and opaque config that name NVIDIA's driver"
            )


def _class_names(data: Any) -> Iterator[str]:
    """Yield those in requests, in quotas, and in the extended resource that every class has."""
    if isinstance(data, list):
        for item in data:
            yield from _class_names(item)
    elif isinstance(data, dict):
        for key, value in data.items():
            if key == "deviceClassName":
                yield str(value)
            elif key.endswith(suffix := ".deviceclass.resource.k8s.io/devices"):
                yield key.removesuffix(suffix)
            elif "deviceclass.resource.kubernetes.io/" in key:
                yield key.partition("/")[2]
            elif key not in ("metadata", "status"):
                yield from _class_names(value)
