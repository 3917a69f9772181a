"""squat/generic-device-plugin. Each of its devices becomes an entry of `hostDevices`.

Its config file and device definitions are read as the plugin reads them.
"""

import glob
import posixpath
import re
import tomllib
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field

from dra_driver.infra.schema import GoSchema, Integer, validate
from dra_driver.infra.yaml_file import parse_yaml
from dra_driver.kinds.host_devices.files import is_visible
from dra_driver.kinds.host_devices.settings import MAX_COUNT, HostDeviceSettings, is_glob
from dra_driver.model.errors import InputError, quoted
from dra_driver.model.names import Json
from dra_driver.tools.migration.names import NEW_DOMAIN, OLD_DOMAIN, entry_name
from dra_driver.tools.migration.notes import Notes
from dra_driver.tools.migration.plugins import DEVICE_PLUGIN_DIR, Plugin, Replacement, Variant
from dra_driver.tools.migration.process import Process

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


def _read(process: Process) -> Replacement:
    """As in the plugin, a flag beats a variable, which beats the config file."""
    process.drop("LISTEN", "LOG_LEVEL", flags=("listen",))
    file = _read_config_file(process)
    domain = process.take_option("domain", "DOMAIN") or file.get("domain")
    directory = process.take_option("plugin-directory", "PLUGIN_DIRECTORY")
    directory = directory or file.get("plugin-directory") or DEVICE_PLUGIN_DIR
    in_file = file.get("devices") or file.get("device") or []
    known = ("domain", "plugin-directory", "devices", "device", "listen", "log-level")
    if unknown := [key for key in file if key not in known]:
        process.notes.warn(f"its config file's {', '.join(unknown)} is not carried over")
    devices = process.take_flag("device") or (in_file if isinstance(in_file, list) else [in_file])
    if not devices:
        process.notes.error("it names no device, in --device or a config file")
        return Replacement([], plugin_dir=str(directory))
    kinds = _entries(process, devices, str(domain or _default_domain(process)))
    process.notes.warn("the agent can't stand by for this plugin: take the plugin off a node first")
    return Replacement([Variant(kinds)] if kinds else [], plugin_dir=str(directory))


def _read_config_file(process: Process) -> dict[str, Any]:
    """The file that a flag names, or else the one that the plugin finds, with lower-case keys."""
    unread = process.container.model_extra or {}
    working_dir = posixpath.join("/", str(unread.get("workingDir", "")))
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


def _default_domain(process: Process) -> str:
    if release := process.release:
        return OLD_DOMAIN if release < (0, 2) else NEW_DOMAIN
    # The plugin had no releases for years, and its images were tagged only with commits.
    is_commit = re.search(r"[:-][0-9a-f]{7,40}$", process.container.image.partition("@")[0])
    domain, other = (OLD_DOMAIN, NEW_DOMAIN) if is_commit else (NEW_DOMAIN, OLD_DOMAIN)
    process.notes.warn(
        f"its image's tag names no release, so its resources are taken to be {domain}/*. "
        f"The default domain is {OLD_DOMAIN} before 0.2.0 and {NEW_DOMAIN} since: if "
        f"`kubectl describe node` lists {other}/*, add --domain={other} to its args in the input"
    )
    return domain


def _entries(process: Process, devices: Sequence[object], domain: str) -> Json:
    """The keys have the resource's name, since that is what two DaemonSets can't both serve."""
    kinds: Json = {}
    for number, written in enumerate(devices, 1):
        called = f"device {number}"
        try:
            data = parse_yaml(written.encode()) if isinstance(written, str) else written
            device = validate(DeviceDefinition, data)
            called = f"{domain}/{device.name.strip()}"
            if (key := f"hostDevices.{called}") in kinds:
                raise InputError(["it is defined twice: put all its groups in one definition"])
            kinds[key] = _entry_for(device, called, process.notes)
        except InputError as error:
            process.notes.error(f"{called} is not carried over: {error}")
            continue
        for group in device.groups:  # the plugin's own mounts only let it find these
            for path in [rule.path.strip() for rule in group.paths] or ["/dev/bus/usb"]:
                process.take_mount(path)
    return kinds


def _entry_for(device: DeviceDefinition, resource: str, notes: Notes) -> Json:
    """Raises InputError if no entry can do what the device did."""
    warnings: list[str] = []
    groups = [_group(group, warnings) for group in device.groups if group.paths or group.usb]
    entry: Json = {"name": entry_name(resource), "classicName": resource}
    if len({group["count"] for group in groups}) == 1:
        count = max(group.pop("count") for group in groups)
        entry |= {"count": count} if count > 1 else {}
    entry |= {"pairing": "order", "mode": "host"}
    entry |= groups[0] if len(groups) == 1 and "paths" in groups[0] else {"groups": groups}
    paths = [path for group in device.groups for path in group.paths]
    if outside := [path.path for path in paths if _needs_host_root(path)]:
        entry["searchHostRoot"] = True
        warnings.append(
            f"{quoted(outside[0])} is outside /dev, so the values set searchHostRoot, which mounts "
            "the host's whole file system in the agent, read-only"
        )
    validate(HostDeviceSettings, entry)
    if unknown := dict.fromkeys(device.unknown_keys()):
        warnings.append(f"the plugin ignores {quoted(list(unknown))}, and so do the values")
    listed = [tuple(rule.path for rule in group.paths) for group in device.groups if group.paths]
    if len(set(listed)) < len(listed):
        warnings.append(
            "several groups have the same paths. The number of ids stays the same, but all now "
            "have the settings of the group with the highest count"
        )
    if path := _contested_path(groups):
        warnings.append(
            f"several of its devices can be {path} in a container. One that is given two of them "
            "is now refused, where it used to see only one"
        )
    for warning in warnings:
        notes.warn(f"{resource}: {warning}")
    return entry


def _group(group: GroupDefinition, warnings: list[str]) -> Json:
    if group.paths and group.usb:
        raise InputError(["a group has both paths and usb, which the plugin refuses too"])
    if group.count > MAX_COUNT:
        warnings.append(f"its count is lowered from {group.count} to the limit of {MAX_COUNT}")
    count = min(group.count or 1, MAX_COUNT)
    if group.usb:
        return {"count": count, "usb": [_usb(usb) for usb in group.usb]}
    return {"count": count, "paths": [_path(path) for path in group.paths]}


def _path(given: PathDefinition) -> Json:
    path = _as_python_glob(posixpath.normpath(given.path.strip()))
    rule: Json = {"path": path}
    if container_path := given.mount_path.strip():
        rule["containerPath"] = container_path
    if given.type == "Mount":
        rule |= {"type": "mount", "readOnly": given.read_only}
    else:
        rule["permissions"] = "".join(sorted(given.permissions, key="rwm".find))
    if given.limit > 1:
        rule["limit"] = given.limit
    return rule | ({"optional": True} if given.optional else {})


def _needs_host_root(path: PathDefinition) -> bool:
    plain = posixpath.normpath(path.path.strip())
    return not (is_visible(plain) if path.type == "Mount" else f"{plain}/".startswith("/dev/"))


def _as_python_glob(pattern: str) -> str:
    """Go escapes with a backslash and negates a class with ^, where Python uses [] and !."""

    def translate(match: re.Match[str]) -> str:
        if match["escaped"]:
            return glob.escape(match["escaped"])
        members = re.sub(r"\\(.)", r"\1", match["members"])
        if members.startswith("!"):  # an ordinary character in Go
            return f"[{members[1:]}!]" if members[1:] or match["negated"] else "!"
        return f"[{'!' if match['negated'] else ''}{members}]"

    syntax = r"\\(?P<escaped>.)|\[(?P<negated>\^?)(?P<members>(?:\\.|[^][\\])+)\]"
    return re.sub(syntax, translate, pattern)


def _usb(given: UsbDefinition) -> Json:
    ids = {"vendor": given.vendor, "product": given.product}
    match = {key: text.lower().removeprefix("0x").zfill(4) for key, text in ids.items()}
    return match | ({"serial": given.serial} if given.serial else {})


def _contested_path(groups: list[Json]) -> str | None:
    """Return a container path that more than one host node can take."""
    sources: dict[str, str] = {}
    for rule in (rule for group in groups for rule in group.get("paths", [])):
        source = rule["path"]
        path: str = rule.get("containerPath", source)
        if "type" in rule or path.endswith("/"):
            continue
        if sources.setdefault(path, source) != source or (path != source and is_glob(source)):
            return path
    return None


GENERIC = Plugin(
    "generic",
    _read,
    "generic-device-plugin",
    images=("generic-device-plugin",),
    # One is enough, since it counts only if it leads to devices in this plugin's own format.
    signs=("--device", "--config", _CONFIG_DIR, *(f"{_CONFIG_DIR}/{it}" for it in _CONFIG_NAMES)),
    signs_needed=1,
)
