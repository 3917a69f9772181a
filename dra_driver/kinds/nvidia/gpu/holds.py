"""Which claims have which unit, and in which mode. No unit is ever held in two modes at once."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress

from dra_driver.kinds.nvidia.gpu.options import VENDOR
from dra_driver.kinds.nvidia.gpu.units import Placement, SharingMode
from dra_driver.sdk import Claim, DriverError, Node, WaitError, device_of_slot
from dra_driver.sdk.runtime import Holds

_PREFIX = "gpu."  # followed by a device's name


def held_devices(holds: Holds) -> set[str]:
    return {key.removeprefix(_PREFIX) for key in holds.keys(_PREFIX)}


def held_by_classic_pods(
    node: Node, placements: Sequence[Placement], under_mps: Collection[str]
) -> dict[str, str]:
    """Return why any device waits for a classic pod that has its GPU in another form.

    The ids tell, so this holds for pods that NVIDIA's plugin served too. `under_mps` has the units
    that the MPS daemon serves, because a replica's id does not say how it is shared.
    """
    held: dict[str, list[tuple[str, str]]] = defaultdict(list)  # by UUID
    for one in node.classic_checkpoint():
        if one.resource.startswith(VENDOR):
            held[one.device_id.partition("::")[0]].append((one.resource, one.device_id))
    reasons = {}
    for placement in (placement for placement in placements if placement.resource):
        unit = placement.unit
        overlapping = [unit.gpu] if unit.mig else unit.gpu.migs or ()
        holds = [one for part in (unit, *overlapping) for one in held.get(part.uuid, ())]
        lacks_daemon = placement.mode is SharingMode.MPS and unit.uuid not in under_mps
        own = set(placement.ids) if holds and not lacks_daemon else set()
        for resource, device_id in holds:
            if resource != placement.resource or device_id not in own:
                reasons[placement.name] = (
                    f"a pod still holds {device_id} as {resource}, from before its sharing or its "
                    "name was changed: it is offered once that pod has ended, and before "
                    "Kubernetes 1.32 another has started here"
                )
    if reasons:
        with suppress(DriverError, OSError):
            node.classic_ids_held(f"{VENDOR}gpu")  # so that the kubelet forgets ended pods
    return reasons


def hold(holds: Holds, claim: Claim, placements: Sequence[Placement]) -> None:
    for placement in _in_use(claim, placements):
        holds.share(_PREFIX + placement.name, claim.ref.uid, str(claim.ref), durable=True)


def hold_or_refuse(holds: Holds, claim: Claim, placements: Sequence[Placement]) -> None:
    """Hold first and then look, so that of two claims that race, one sees the other."""
    hold(holds, claim, placements)
    for placement in _in_use(claim, placements):
        for key in (_PREFIX + name for name in placement.other_forms):
            if holders := holds.holders(key):
                raise WaitError(
                    f"{placement.unit.uuid} is held by claim {holds.note(key, holders[0])} "
                    "from before its sharing was changed: it is free once that claim's pod is gone"
                )


def _in_use(claim: Claim, placements: Sequence[Placement]) -> list[Placement]:
    """Admin access holds nothing."""
    used = {result.device for result in claim.results if not result.admin_access}
    names = used | {device_of_slot(name) for name in used}
    return [placement for placement in placements if placement.name in names]
