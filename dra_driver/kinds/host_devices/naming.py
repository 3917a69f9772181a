"""Device names that stay the same from scan to scan."""

from collections.abc import Callable, Mapping, Sequence

from dra_driver.kinds.host_devices.device import HostDevice
from dra_driver.model.devices import MAX_SHARED_NAME_LENGTH
from dra_driver.model.names import label_for

_MAX_SUFFIX = 22  # of a device's name, after the entry's

# The ways to recognise a device of the last scan, best first.
_KEYS: Sequence[Callable[[HostDevice], object]] = (
    lambda device: (device.place, device.label, device.paths),
    lambda device: (device.place, device.label),
)


def name_devices(
    entry_name: str, found: Sequence[HostDevice], earlier: Mapping[str, HostDevice], *, single: bool
) -> dict[str, HostDevice]:
    """Cheap adapters share a serial number. The first keeps it, and the rest go by place.

    `single` says that the entry can have only one device, which then takes the entry's name.
    """
    named: dict[str, HostDevice] = {}
    unnamed = list(found)
    for key in _KEYS:
        names = {key(device): name for name, device in earlier.items() if name not in named}
        unnamed = [d for d in unnamed if not _take(named, names.get(key(d)), d)]
    unnamed = [d for d in unnamed if not _take(named, _name_by_paths(d, earlier), d)]
    longest = min(len(entry_name) + _MAX_SUFFIX, MAX_SHARED_NAME_LENGTH)
    for device in unnamed:
        texts = filter(None, [device.label, device.place, device.host_path, f"{device.paths}"])
        choices = [label_for(entry_name, text.removeprefix("/dev/"), longest) for text in texts]
        for name in [entry_name] * single + choices:
            if _take(named, name, device):
                break
    return named


def _take(named: dict[str, HostDevice], name: str | None, device: HostDevice) -> bool:
    return name is not None and named.setdefault(name, device) is device


def _name_by_paths(device: HostDevice, earlier: Mapping[str, HostDevice]) -> str | None:
    """A device must not be renamed because a reading has failed, or works again."""
    for name, before in earlier.items():
        if (device.identity_failed or before.identity_failed) and before.paths == device.paths:
            return name
    return None
