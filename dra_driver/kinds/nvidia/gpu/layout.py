"""Which units are offered, under which resource and in which mode. It touches nothing."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from dra_driver.kinds.nvidia.gpu.options import MAX_LIST_BYTES, VENDOR, Options
from dra_driver.kinds.nvidia.gpu.units import Hardware, Placement, SharingMode, Unit, units_of
from dra_driver.sdk import InputError
from dra_driver.sdk.settings import is_selected

_MAX_MPS_CLIENTS = 48
_MAX_MPS_CLIENTS_BEFORE_VOLTA = 16
_INDEX_OR_UUID = re.compile(r"[0-9]+(:[0-9]+)?|(gpu|mig)-.*")


def lay_out(hardware: Hardware, options: Options) -> list[Placement]:
    """Raises InputError for a config that does not fit this hardware."""
    units = [unit for unit in units_of(hardware) if _wanted(unit, options)]
    placements = [_place(unit, options) for unit in units]
    faults = _single_faults(units) if options.mig_strategy == "single" else []
    faults += [
        fault
        for placement in placements
        if options.sharing.mps and (fault := _mps_fault(placement))
    ]
    faults += _list_size_faults(placements)
    if faults:
        raise InputError(dict.fromkeys(faults))
    return placements


def around_holders(
    placements: Sequence[Placement], hardware: Hardware, held: Collection[str]
) -> list[Placement]:
    """Claims keep what they got under an earlier config, and the new mode waits until they end."""
    result = {placement.name: placement for placement in placements}
    for unit in units_of(hardware):
        for mode in SharingMode:
            if unit.name(mode) in held:
                result.setdefault(unit.name(mode), Placement(unit, mode))
    return [
        replace(placement, claimable=False)
        if any(name in held for name in placement.other_forms)
        else placement
        for placement in result.values()
    ]


def possible_resources(placements: Sequence[Placement]) -> list[str]:
    """Every classic name that some config would give these units."""
    names = {
        name for placement in placements for name in (f"{VENDOR}gpu", _own_resource(placement.unit))
    }
    return [name + suffix for name in sorted(filter(None, names)) for suffix in ("", ".shared")]


def _own_resource(unit: Unit) -> str | None:
    """None for a MIG instance whose profile can't be read."""
    if unit.mig is None:
        return f"{VENDOR}gpu"
    return unit.mig.profile and f"{VENDOR}mig-{unit.mig.profile.replace('+', '.')}"


def _wanted(unit: Unit, options: Options) -> bool:
    gpu, exclude = unit.gpu, _lowered(options.exclude)
    unidentified = gpu.minor is not None and None in (gpu.product, gpu.address)
    if unidentified and not all(map(_INDEX_OR_UUID.fullmatch, exclude)):
        return False  # it may be one that the admin has excluded
    names = {unit.uuid, unit.index, gpu.uuid, str(gpu.index), gpu.product, gpu.address}
    return is_selected(_lowered([*filter(None, names)]), _lowered(options.include), exclude)


def _lowered(texts: Collection[str]) -> list[str]:
    return [text.lower() for text in texts]


def _place(unit: Unit, options: Options) -> Placement:
    """The MIG strategy decides what the classic route lists. Claims get what CUDA can use."""
    resource = f"{VENDOR}gpu" if options.mig_strategy == "single" else _own_resource(unit)
    usable = unit.mig is not None or unit.gpu.migs is None
    listed = unit.mig is None if options.mig_strategy == "none" else usable
    mode, replicas = SharingMode.WHOLE, 1
    if replication := options.sharing.replication:
        for shared in replication.resources:
            if resource and shared.name == resource:
                mode = SharingMode.MPS if options.sharing.mps else SharingMode.TIME_SLICED
                replicas, resource = shared.replicas, replication.offered_as(resource)
                break
    return Placement(unit, mode, replicas, resource if listed else None, claimable=usable)


def _single_faults(units: Sequence[Unit]) -> list[str]:
    gpus = {unit.gpu.index: unit.gpu for unit in units}.values()
    profiles = sorted({unit.mig.profile for unit in units if unit.mig and unit.mig.profile})
    empty = (gpu for gpu in gpus if gpu.migs == () and not gpu.unknown_migs)
    faults = [f"GPU {gpu.index} has MIG on and no instances" for gpu in empty]
    if profiles:
        faults += [f"GPU {gpu.index} has MIG off" for gpu in gpus if gpu.migs is None]
    if len(profiles) > 1:
        faults.append(f"there are instances of {' and '.join(profiles)}")
    rule = "migStrategy single needs every GPU divided alike"
    return [f"{rule}, but {', and '.join(faults)}: use mixed, or change the GPUs"] if faults else []


def _list_size_faults(placements: Sequence[Placement]) -> list[str]:
    """The kubelet gets all of a resource's ids in one message, and refuses one too large."""
    sizes: Counter[str] = Counter()
    counts: Counter[str] = Counter()
    for placement in placements:
        if placement.resource:
            sizes[placement.resource] += _listed_bytes(placement)
            counts[placement.resource] += placement.replicas
    return [
        f"sharing: the {counts[resource]} replicas of {resource} on this node take {size} bytes to "
        f"list, and the kubelet accepts {MAX_LIST_BYTES}: lower replicas"
        for resource, size in sizes.items()
        if size > MAX_LIST_BYTES
    ]


def _listed_bytes(placement: Placement) -> int:
    """The size of its ids in ListAndWatch, where each field has two bytes before its value."""
    replicas, numa_node = placement.replicas, placement.unit.gpu.numa_node
    topology = 0 if numa_node is None else 4 if numa_node == 0 else 6 if numa_node < 128 else 7
    entry = 2 + (2 + len(f"{placement.unit.uuid}::")) + (2 + len("Unhealthy")) + topology
    digits = replicas + sum(max(0, replicas - 10**power) for power in range(1, len(str(replicas))))
    return replicas * entry + digits


def _mps_fault(placement: Placement) -> str | None:
    gpu = placement.unit.gpu
    if gpu.migs is not None:
        return f"sharing.mps can't be used with MIG, which GPU {gpu.index} has on: use timeSlicing"
    if gpu.minor is None:
        return f"sharing.mps can't be used on {gpu.product}: use timeSlicing"
    old = gpu.capability is not None and gpu.capability.major < 7
    most = _MAX_MPS_CLIENTS_BEFORE_VOLTA if old else _MAX_MPS_CLIENTS
    if placement.replicas > most:
        return (
            f"sharing.mps: {placement.replicas} replicas are more than the {most} clients that MPS "
            f"serves on {gpu.product or f'GPU {gpu.index}'}: lower it"
        )
    return None
