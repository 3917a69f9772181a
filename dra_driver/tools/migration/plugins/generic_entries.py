"""One of generic-device-plugin's devices as an entry of `hostDevices`."""

import glob
import posixpath
import re

from dra_driver.infra.schema import validate
from dra_driver.kinds.host_devices.files import is_visible
from dra_driver.kinds.host_devices.settings import MAX_COUNT, HostDeviceSettings, is_glob
from dra_driver.model.errors import InputError, quoted
from dra_driver.model.names import Json
from dra_driver.tools.migration.entry_names import entry_name
from dra_driver.tools.migration.notes import Notes
from dra_driver.tools.migration.plugins.generic_config import (
    DeviceDefinition,
    GroupDefinition,
    PathDefinition,
    UsbDefinition,
)


def entry_for(device: DeviceDefinition, resource: str, notes: Notes) -> Json:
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
