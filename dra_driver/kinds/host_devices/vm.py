"""`vm`: the device nodes that a VMM needs beside its hypervisor, as ready-made host devices.

It can also serve them under KubeVirt's classic names. Each holder of vsock gets a context id (CID)
that no other guest on the node has.
"""

import asyncio
import zlib
from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import chain, count

from dra_driver.kinds.host_devices.kind import HostDeviceKind
from dra_driver.kinds.host_devices.settings import HostDeviceSettings
from dra_driver.sdk import (
    DRIVER,
    HOST_DEV,
    ClaimError,
    ClassicCount,
    ClassicResource,
    Device,
    DeviceType,
    Edits,
    Grant,
    Kind,
    KindDescription,
    KindSettings,
    Node,
    ObjectRef,
    Offer,
    Slots,
    State,
    WhenSet,
)
from dra_driver.sdk.runtime import Holds, on_disk
from dra_driver.sdk.settings import validate

DEVICE_NODES = {
    "tun": "/dev/net/tun",
    "vhost-net": "/dev/vhost-net",
    "vsock": "/dev/vhost-vsock",
    "userfaultfd": "/dev/userfaultfd",
}
_OPTIONAL = ("vsock", "userfaultfd")  # each needs the setting of its name

_KUBEVIRT = "devices.kubevirt.io/"
# KubeVirt's names, to our devices. It serves the second group only where it is configured to.
_USUAL = {"kvm": "kubevirt-kvm", "tun": "tun", "vhost-net": "vhost-net"}
_IF_PRESENT = {"mshv": "kubevirt-mshv", "vhost-vsock": "vsock"}
# For KubeVirt's names alone: claims get a hypervisor from the hypervisor kind.
_HYPERVISORS = {"kubevirt-kvm": "/dev/kvm", "kubevirt-mshv": "/dev/mshv"}
# Under cgroup v2, an old runc fails access(2) on a node without "m", and libvirt then gives up.
_KUBEVIRT_PERMISSIONS = "rwm"

_FIRST_CID = 3  # 0 to 2 are the hypervisor's, the loopback and the host's
_FIRST_CLASSIC_CID = 2**30  # claims stay below, so the two routes never meet


def _device_type(name: str) -> DeviceType:
    return DeviceType(
        {"kind": name},
        device_class=f"{name}.{DRIVER}",
        classic_name=f"{DRIVER}/{name}",
        log_patterns=[DEVICE_NODES[name]],
        device_name=name,
    )


def _kubevirt_type(name: str, device: str) -> DeviceType:
    if device in _HYPERVISORS:
        patterns = [_HYPERVISORS[device], f"{name.upper()} kernel module"]
        ours = DeviceType(
            {"kind": "hypervisor", "type": name}, log_patterns=patterns, device_name=name
        )
    else:
        ours = _device_type(device)
    return replace(
        ours, device_class="", classic_name=_KUBEVIRT + name, map_classic_name=name in _USUAL
    )


DESCRIPTION = KindDescription(
    device_types=[_device_type(name) for name in DEVICE_NODES if name not in _OPTIONAL],
    when_set=[
        WhenSet(
            "kubevirt",
            device_types=[_kubevirt_type(*one) for one in (_USUAL | _IF_PRESENT).items()],
        ),
        *(WhenSet(name, device_types=[_device_type(name)]) for name in _OPTIONAL),
    ],
    host_paths=[HOST_DEV],
    # The files that its parts leave are those of `hostDevices`, which `clear-node` removes too.
    classic_sockets=[f"kubevirt-{name}.sock" for name in _USUAL | _IF_PRESENT],
)


class VmSettings(KindSettings):
    count: Slots | None = None
    """How many may share each device, on each route. Without it, as many claims as the node takes
    pods, and 110 classic pods."""
    kubevirt: bool = False
    """Also serve KubeVirt's classic names."""
    kubevirt_count: ClassicCount = 1000
    """How many ids each of KubeVirt's names has."""
    vsock: bool = False
    """Also offer `/dev/vhost-vsock`. Any pod of the node that has no seccomp profile can then call
    the guests that use it."""
    userfaultfd: bool = False
    """Also offer `/dev/userfaultfd`, with which a VMM loads a snapshot's memory on demand."""


class VmKind(Kind):
    description = DESCRIPTION
    settings_schema = VmSettings

    def __init__(self, settings: VmSettings, node: Node) -> None:
        self._on = [
            name for name in DEVICE_NODES if name not in _OPTIONAL or getattr(settings, name)
        ]
        self._parts = {
            name: _host_device(node, settings, name, DEVICE_NODES[name], f"{DRIVER}/{name}")
            for name in (*self._on, "vsock")
        }
        if settings.kubevirt:
            for name, path in _HYPERVISORS.items():
                self._parts[name] = _host_device(node, settings, name, path)
        self._settings, self._holds = settings, node.state.holds

    def scan(self) -> Offer:
        """A claim that got vsock while that was on keeps it."""
        served = [name for name in self._parts if name != "vsock" or self._settings.vsock]
        offers = [self._parts[name].scan() for name in served]
        found = [device for offer in offers for device in offer.devices]
        present = {device.name for device in found}
        classic = [resource for offer in offers for resource in offer.classic]
        if self._settings.kubevirt:
            classic += _kubevirt_resources(present, self._settings.kubevirt_count)
        if not self._settings.vsock and self._holds.keys("cid."):
            found += self._parts["vsock"].scan().devices
        devices = [replace(device, claimable=device.name in self._on) for device in found]
        missing = (DEVICE_NODES[name] for name in self._on if name not in present)
        note = "; ".join(f"no {path}: {_how_to_get(path)}" for path in missing)
        return Offer(tuple(devices), tuple(classic), note)

    def edits(self, device: Device, grant: Grant) -> Edits:
        nodes = self._parts[device.name].edits(device, grant).nodes
        if _is_kubevirts(grant):
            nodes = tuple(replace(node, permissions=_KUBEVIRT_PERMISSIONS) for node in nodes)
        return Edits(nodes=nodes)

    def variables(self, grant: Grant) -> Mapping[str, str]:
        if not _has_vsock(grant) or _is_kubevirts(grant):  # KubeVirt picks its own CIDs
            return {}
        cids = [grant.state["cid"]] if grant.claim else [str(_classic_cid(i)) for i in grant.ids]
        return {"VSOCK_GUEST_CID": cids[0]} | {f"VSOCK_GUEST_CID_{cid}": cid for cid in cids}

    async def watch(self) -> None:
        async with asyncio.TaskGroup() as watches:
            for part in self._parts.values():
                watches.create_task(part.watch())

    async def prepare(self, grant: Grant) -> State:
        if grant.state or not (grant.claim and _has_vsock(grant)):
            return grant.state
        return {"cid": str(await on_disk(take_cid, self._holds, grant.claim.ref))}

    def restore(self, grant: Grant) -> None:
        cid = grant.state.get("cid")
        if cid and grant.claim and not _hold_cid(self._holds, grant.claim.ref, int(cid)):
            raise ClaimError(f"another claim has taken vsock CID {cid}: replace this claim's pod")


def _host_device(
    node: Node, settings: VmSettings, name: str, path: str, classic_name: str | None = None
) -> HostDeviceKind:
    entry = validate(
        HostDeviceSettings, {"name": name, "paths": [path], "classicName": classic_name}
    )
    # After validation, which would refuse a shared entry with a count of 1.
    shared = entry.model_copy(update={"exclusive": False, "count": settings.count})
    return HostDeviceKind(shared, node)


def _how_to_get(path: str) -> str:
    if path == DEVICE_NODES["userfaultfd"]:
        return "use Linux 6.1 or later, built with CONFIG_USERFAULTFD"
    return f"load the {path.rpartition('/')[2].replace('-', '_')} module"


def _has_vsock(grant: Grant) -> bool:
    return any(device.name == "vsock" for device in grant.devices)


def _kubevirt_resources(present: Collection[str], count: int) -> list[ClassicResource]:
    """As KubeVirt serves them: with no CDI name, so a node has the host's owner and mode."""
    return [
        ClassicResource(
            _KUBEVIRT + name,
            f"kubevirt-{name}.sock",
            {f"{name}{number}": device for number in range(count) if device in present},
        )
        for name, device in (_USUAL | _IF_PRESENT).items()
        if name in _USUAL or device in present
    ]


def _is_kubevirts(grant: Grant) -> bool:
    return (grant.resource or "").startswith(_KUBEVIRT)


def _classic_cid(slot_id: str) -> int:
    """The kubelet gives an id to one pod at a time, so the id's number will do."""
    return _FIRST_CLASSIC_CID + int(slot_id.rpartition("-")[2])


def _hold_cid(holds: Holds, claim: ObjectRef, cid: int) -> bool:
    return holds.take(f"cid.{cid}", claim.uid, note=str(claim)) is None


def take_cid(holds: Holds, claim: ObjectRef) -> int:
    """The one that the claim holds, or else the first free one from a hash of its UID."""
    keys = (key.split(".") for key in holds.held_by(claim.uid))
    own = (int(key[1]) for key in keys if key[0] == "cid")
    start = zlib.crc32(claim.uid.encode())
    fresh = (_FIRST_CID + number % (_FIRST_CLASSIC_CID - _FIRST_CID) for number in count(start))
    return next(cid for cid in chain(own, fresh) if _hold_cid(holds, claim, cid))
