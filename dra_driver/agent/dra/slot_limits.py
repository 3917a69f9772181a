"""Keeps a shared device within its slot count when the scheduler can't see all of its holders.

The scheduler counts only the claims that hold a name in today's slices. A claim may hold another:
a slot above a count that was since lowered, or a name from before consumable capacity was turned on
or off. The node publishes fewer slots for as long as such claims last.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from dra_driver.agent.dra.slices import SliceFeatures
from dra_driver.model.claims import Result
from dra_driver.model.devices import Device, Shared, device_of_slot, slot_names
from dra_driver.model.wording import first_few

UNTIL_CLAIMS_END = "until the claims that hold earlier slots end"  # `explain` looks for these words


def fewer_slots_note(devices: Iterable[str]) -> str:
    return f"fewer slots of {first_few(devices)} are published {UNTIL_CLAIMS_END}"


def within_limits(
    devices: Sequence[Device], features: SliceFeatures, allocated: Iterable[Result]
) -> list[Device]:
    """Return the devices with only the slots that may be published. Some may be left with none."""
    held = Counter(result.device for result in allocated if not result.admin_access)
    limited = []
    for device in devices:
        if device.shared is None:
            limited.append(device)
        elif slots := _slots_to_publish(device.name, device.shared, features, held):
            is_whole = slots == features.slots(device.shared)
            limited.append(device if is_whole else replace(device, shared=Shared(slots)))
    return limited


def _slots_to_publish(
    device: str, shared: Shared, features: SliceFeatures, held: Counter[str]
) -> int:
    """Return the most slots with which the limit holds, even if every one of them is taken."""
    limit = features.slots(shared)
    slot_holders = sum(count for name, count in held.items() if device_of_slot(name) == device)
    if features.shares:
        return max(limit - slot_holders, 0)
    most, unseen_holders = 0, slot_holders + held[device]
    for count, name in enumerate(slot_names(device, limit), start=1):
        unseen_holders -= held[name]
        if count + unseen_holders <= limit:
            most = count
    return most
