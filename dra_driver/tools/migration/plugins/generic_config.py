"""generic-device-plugin's config file and device definitions, read as the plugin reads them."""

import posixpath
import re
import tomllib
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field

from dra_driver.infra.schema import GoSchema, Integer
from dra_driver.infra.yaml_file import parse_yaml
from dra_driver.model.errors import InputError
from dra_driver.tools.migration.plugins.process import Process

_CONFIG_DIR = "/etc/generic-device-plugin"
_CONFIG_NAMES = ("config.json", "config.toml", "config.yaml", "config.yml", "config")
_DECIMAL_USB_ID = re.compile(r"""\b((?:vendor|product)["']?\s*[:=]\s*)([1-9][0-9]{0,4})\b""", re.I)

Unsigned = Annotated[Integer, Field(ge=0)]
# Only TOML gives numbers. YAML's scalars are all read as text.
UsbId = Annotated[str, BeforeValidator(lambda given: f"{given:x}" if type(given) is int else given)]


class Definition(GoSchema):
    """The plugin ignores keys that it does not know. They are kept here for a warning."""

    model_config = ConfigDict(extra="allow")


class PathDefinition(Definition):
    path: str
    mount_path: str = ""
    permissions: str = "rwm"
    read_only: bool = False
    type: Literal["Device", "Mount"] = "Device"
    limit: Unsigned = 1
    optional: bool = False


class UsbDefinition(Definition):
    vendor: UsbId = "0"
    product: UsbId = "0"
    serial: str = ""


class GroupDefinition(Definition):
    paths: tuple[PathDefinition, ...] = ()
    usb: tuple[UsbDefinition, ...] = ()
    count: Unsigned = 1


class DeviceDefinition(Definition):
    name: str
    groups: tuple[GroupDefinition, ...]

    def unknown_keys(self) -> Iterator[str]:
        yield from self.model_extra or {}
        for group in self.groups:
            for part in (group, *group.paths, *group.usb):
                yield from part.model_extra or {}


def read_config_file(process: Process) -> dict[str, Any]:
    """Return the file that a flag names, or else the one that the plugin finds by itself.

    The keys are in lower case.
    """
    working_dir = posixpath.join(
        "/", str((process.container.model_extra or {}).get("workingDir", ""))
    )
    # The flag's first name was --config-file.
    if named := process.take_option("config") or process.take_option("config-file"):
        path = posixpath.normpath(posixpath.join(working_dir, named))
        text = next(iter((process.files(path) or {}).values()), "")
    else:
        path, text = "", _search(process, _CONFIG_DIR) or _search(process, working_dir)
    # In a file, though not in a flag, an unquoted USB id is a number and not hex digits.
    text = _DECIMAL_USB_ID.sub(lambda match: f'{match[1]}"{int(match[2]):04x}"', text)
    try:
        data = tomllib.loads(text) if path.endswith(".toml") else parse_yaml(text.encode())
    except (tomllib.TOMLDecodeError, RecursionError, InputError) as error:
        raise InputError([f"its config file can't be read: {error}"]) from None
    if not isinstance(data, dict):
        raise InputError(["its config file should be a mapping, with the key devices"])
    return {str(key).lower(): value for key, value in data.items()}


def _search(process: Process, directory: str) -> str:
    """The config may be mounted as the whole directory, or as one file in it."""
    mounted = [posixpath.normpath(mount.mount_path) for mount in process.container.volume_mounts]
    directory = posixpath.normpath(directory)
    files = (process.files(directory) or {}) if directory in mounted else {}
    for name in _CONFIG_NAMES:
        if (path := posixpath.join(directory, name)) in mounted:
            return next(iter((process.files(path) or {}).values()), "")
        if name in files:
            return files[name]
    return ""
