"""KubeVirt. `vm` serves virt-handler's devices, and `vfio` the PCI devices that it permits."""

import re

from dra_driver.infra.schema import key_path, validate
from dra_driver.kinds.host_devices.vm import VmSettings
from dra_driver.kinds.vfio.settings import MAX_ENTRIES, VfioEntry
from dra_driver.model.errors import InputError, first_few, quoted
from dra_driver.model.names import Json
from dra_driver.tools.migration.manifests import Manifest, PodSpec, dig
from dra_driver.tools.migration.names import label_from
from dra_driver.tools.migration.notes import Notes
from dra_driver.tools.migration.plugins import Plugin, Replacement, Variant
from dra_driver.tools.migration.pools import Assignment, labels_of, terms_of, tolerations_of
from dra_driver.tools.migration.process import Process

_FEATURE_GATES = ("spec", "configuration", "developerConfiguration", "featureGates")
_PERMITTED = ("spec", "configuration", "permittedHostDevices")
_PLACEMENT = ("spec", "workloads", "nodePlacement")
_LEFT_TO_KUBEVIRT = {"mediatedDevices": "mediated devices", "usb": "USB devices"}


def _read(process: Process) -> Replacement:
    process.notes.warn(
        "KubeVirt's other devices, such as sev, iommufd and mediated ones, are not served. "
        "For its PCI devices, add the KubeVirt resource to the input"
    )
    settings: Json = {"kubevirt": True}
    if _serves_vsock(process):
        settings["vsock"] = True
    if count := process.take_option("max-devices"):
        settings["kubevirtCount"] = validate(VmSettings, {"kubevirtCount": count}).kubevirt_count
    return Replacement([Variant({"vm": settings})])


def _serves_vsock(process: Process) -> bool:
    """virt-handler does so only with the feature gate VSOCK, which is off by default."""
    resources = process.maps.of_kind("KubeVirt")
    if not resources:
        process.notes.warn(
            "devices.kubevirt.io/vhost-vsock is not served. If KubeVirt has the feature gate "
            "VSOCK, add the KubeVirt resource to the input, or set vsock: true under kinds.vm"
        )
    gates = (dig(resource.body, _FEATURE_GATES) for resource in resources)
    return any(isinstance(listed, list) and "VSOCK" in listed for listed in gates)


def pci_assignment(kubevirt: Manifest, notes: Notes) -> Assignment | None:
    """The `permittedHostDevices` of a KubeVirt resource, as settings of the `vfio` kind."""
    for key, description in _LEFT_TO_KUBEVIRT.items():
        if names := [str(entry.get("resourceName")) for entry in _entries(kubevirt, key)]:
            notes.error(
                f"its {description} stay with KubeVirt: {first_few(names)}. The agent does not "
                f"serve them, so keep {key} in the cluster as it is, and leave it out of the input"
            )
    listed = _entries(kubevirt, "pciHostDevices")
    if not listed:
        notes.note("it permits no PCI host devices")
        return None
    names_by_resource: dict[str, str] = {}
    devices = [_device(entry, index, names_by_resource) for index, entry in enumerate(listed)]
    _advise(listed, notes)
    notes.note("if the driver is already installed, add only kinds.vfio to its present values")
    placement = dig(kubevirt.body, _PLACEMENT) or {}
    given = {**placement, "containers": []} if isinstance(placement, dict) else placement
    pod = validate(PodSpec, given, _PLACEMENT)
    labels = labels_of(pod, notes)
    kinds, settings = {"vfio": {"devices": devices}}, {"tolerations": tolerations_of(pod)}
    return Assignment("kubevirt pci", labels, terms_of(pod), kinds, settings, notes)


def _entries(kubevirt: Manifest, key: str) -> list[Json]:
    entries = dig(kubevirt.body, (*_PERMITTED, key)) or []
    is_list = isinstance(entries, list) and all(isinstance(entry, dict) for entry in entries)
    if not is_list or len(entries) > MAX_ENTRIES:
        rule = f"should be a list of at most {MAX_ENTRIES} mappings"
        raise InputError([f"{key_path([*_PERMITTED, key])}: {quoted(entries)} {rule}"])
    return list(entries)


def _device(entry: Json, index: int, names_by_resource: dict[str, str]) -> Json:
    at = (*_PERMITTED, "pciHostDevices", index)
    selector, resource = entry.get("pciVendorSelector"), str(entry.get("resourceName") or "")
    ids = re.fullmatch("([0-9a-f]{4}):([0-9a-f]{4})", str(selector).strip().lower())
    if not ids:
        rule = 'should be a vendor and a device, in quotes: "10de:1eb8"'
        raise InputError([f"{key_path([*at, 'pciVendorSelector'])}: {quoted(selector)} {rule}"])
    if resource not in names_by_resource:
        last_part = resource.rpartition("/")[2]
        names_by_resource[resource] = label_from(last_part, names_by_resource.values(), "pci")
    name = names_by_resource[resource]
    device = {"name": name, "vendor": ids[1], "device": ids[2], "classicName": resource}
    try:
        validate(VfioEntry, device)
    except InputError:
        rule = "should be like example.com/nic, in a domain outside kubernetes.io"
        raise InputError(
            [f"{key_path([*at, 'resourceName'])}: {quoted(resource)} {rule}"]
        ) from None
    return device


def _advise(entries: list[Json], notes: Notes) -> None:
    external = {
        entry["resourceName"]
        for entry in entries
        if str(entry.get("externalResourceProvider")).lower() in ("true", "yes", "on")
    }
    if own := {entry["resourceName"] for entry in entries} - external:
        notes.warn(
            f"first set externalResourceProvider: true in its entries for {first_few(own)}: until "
            "then KubeVirt serves those names itself, and the agent stands by"
        )
    if external:
        notes.warn(
            f"externalResourceProvider is already true for {first_few(external)}: if another "
            "plugin serves those names, remove that plugin or leave them out of the values"
        )
    notes.warn(
        "unlike KubeVirt, the agent withholds a device that can't be reset or shares its IOMMU "
        "group with a function that is not listed: run `dra-driver devices` on a node to check"
    )
    if len(names := {entry["resourceName"] for entry in entries}) > 1:
        notes.warn(
            f"if some of {first_few(names)} share an IOMMU group, as a GPU and its audio function "
            "do, a VM gets them only if it asks for the one that is first in kinds.vfio.devices, "
            "so that no two VMs have one group: put the GPU first. `dra-driver devices` on a node "
            "names such entries"
        )
    notes.warn(
        "unlike KubeVirt, the agent withholds a storage controller, such as an NVMe drive, because "
        "nothing erases it between tenants. If an entry is one, and its users may read each "
        "other's data, add allowWithoutErase: true to it"
    )


KUBEVIRT = Plugin("kubevirt", _read, "virt-handler", images=("virt-handler",), stays=True)
