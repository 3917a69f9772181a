"""The names of the `hostDevices` entries that take the place of another plugin's resources."""

import re
from collections.abc import Collection

from dra_driver.infra.schema import validate
from dra_driver.kinds.host_devices.settings import HostDeviceSettings
from dra_driver.model.devices import device_of_slot
from dra_driver.model.errors import InputError
from dra_driver.model.names import label_for, shortened
from dra_driver.tools.migration.naming import MAX_STEM_LENGTH


def entry_name(resource: str, taken: Collection[str] = ()) -> str:
    """Return the resource's last part, unless a built-in kind or another entry has that name."""
    device = "-".join(re.findall("[a-z0-9-]+", resource.rpartition("/")[2].lower()))
    for stem in (device, f"host-{device}"):
        if _is_free(name := shortened(stem, MAX_STEM_LENGTH), taken):
            return name
    return label_for("host", resource, MAX_STEM_LENGTH)


def _is_free(name: str, taken: Collection[str]) -> bool:
    """The slots of a shared entry `video` are `video-0` and so on, so those names clash too."""
    if name in taken or device_of_slot(name) in taken or name in map(device_of_slot, taken):
        return False
    try:
        validate(HostDeviceSettings, {"name": name, "paths": ["/dev/null"]})
    except InputError:
        return False
    return True
