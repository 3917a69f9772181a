"""squat/generic-device-plugin. Each of its devices becomes an entry of `hostDevices`."""

from typing import Any, Literal

from dra_driver.kinds.host_devices.groups import is_glob
from dra_driver.kinds.host_devices.settings import HostDeviceSettings
from dra_driver.migration.naming import LONGEST_STEM
from dra_driver.migration.notes import Notes
from dra_driver.migration.plugins.plugin import DEVICE_PLUGIN_DIR, Plugin, Replacement, Variant
from dra_driver.migration.plugins.process import Process
from dra_driver.model.errors import InputError, quoted
from dra_driver.model.names import Json, shortened
from dra_driver.parsing.go_schema import GoSchema
from dra_driver.parsing.schema import Integer, validate
from dra_driver.parsing.yaml_file import parse_yaml

DEFAULT_DOMAIN = "squat.ai"
_CONFIG_DIR = "/etc/generic-device-plugin"
# The usual directories in /dev, since a manifest can't show that a path is one. The runtime gives a
# container every node in it.
_DIRECTORIES = ("snd", "dri", "input", "bus/usb", "vfio", "infiniband", "net", "dvb", "accel")


class _Path(GoSchema):
    path: str
    mount_path: str = ""
    permissions: str = "rwm"
    read_only: bool = False
    type: Literal["Device", "Mount"] = "Device"
    limit: Integer = 1
    optional: bool = False


class _Usb(GoSchema):
    vendor: str
    product: str
    serial: str = ""


class _Group(GoSchema):
    paths: tuple[_Path, ...] = ()
    usb: tuple[_Usb, ...] = ()
    count: Integer = 1

    def of_type(self, wanted: str) -> list[_Path]:
        return [one for one in self.paths if one.type == wanted]


class _Device(GoSchema):
    name: str
    groups: tuple[_Group, ...]


def entry_name(device: str) -> str:
    """The device's own name, unless that is a built-in kind's."""
    name = shortened(device, LONGEST_STEM)
    try:
        validate(HostDeviceSettings, {"name": name, "paths": ["/dev/null"]})
    except InputError:
        return shortened(f"host-{device}", LONGEST_STEM)
    return name


def _read(process: Process) -> Replacement:
    process.drop("LISTEN", "LOG_LEVEL", flags=("listen",))
    file = _config_file(process)
    domain = process.take_option("domain", "DOMAIN") or file.pop("domain", None) or DEFAULT_DOMAIN
    directory = process.take_option("plugin-directory", "PLUGIN_DIRECTORY")
    directory = directory or file.pop("plugin-directory", None) or DEVICE_PLUGIN_DIR
    in_file = file.pop("devices", None) or file.pop("device", None) or []
    if file:
        process.notes.warn(f"its config file's {', '.join(file)} is not carried over")
    devices = process.take_flag("device") or (in_file if isinstance(in_file, list) else [in_file])
    if not devices:
        process.notes.error("it names no device, in --device or a config file")
    kinds = {}
    for number, written in enumerate(devices, 1):
        called = f"device {number}"
        try:
            data = parse_yaml(written.encode()) if isinstance(written, str) else written
            device = validate(_Device, data)
            called = f"{domain}/{device.name.strip()}"
            entry = _entry(device, called, process.notes)
            kinds[f"hostDevices.{entry['name']}"] = entry
        except InputError as error:
            process.notes.error(f"{called} is not carried over: {error}")
    process.notes.warn(
        "the agent can't stand by for this plugin, and its device ids differ: take the plugin off "
        "a node first, and drain one whose pods hold devices without a count"
    )
    return Replacement([Variant(kinds)] if kinds else [], plugin_dir=str(directory))


def _config_file(process: Process) -> dict[str, Any]:
    """What --config names, or else config.* in the usual directory. Keys are in lower case."""
    if path := process.take_option("config"):
        texts = list((process.files(path) or {}).values())
    elif process.has_mount(_CONFIG_DIR):
        files = process.files(_CONFIG_DIR) or {}
        texts = [text for name, text in files.items() if name.startswith("config")]
    else:
        texts = []
    data = parse_yaml(texts[0].encode()) if texts else {}
    if not isinstance(data, dict):
        raise InputError(["its config file should be a mapping, with the key devices"])
    return {str(key).lower(): value for key, value in data.items()}


def _entry(device: _Device, resource: str, notes: Notes) -> Json:
    entry: Json = {"name": entry_name(device.name.strip()), "classicName": resource}
    groups = [[_node(one) for one in group.of_type("Device")] for group in device.groups]
    mounts = [[_mount(one) for one in group.of_type("Mount")] for group in device.groups]
    if any(own != mounts[0] for own in mounts):
        raise InputError(["its groups have different mounts: give each group an entry by hand"])
    counts = {max(group.count, 1) for group in device.groups} or {1}
    usb = [_usb(one) for group in device.groups for one in group.usb]
    groups = [paths for paths in groups if paths]
    if min(counts) > 1:
        entry["count"] = min(counts)
    if len(groups) == 1 and not usb:
        entry["paths"] = groups[0]
    elif groups:
        entry["groups"] = [{"paths": paths} for paths in groups]
    if usb:
        entry["usb"] = usb
    if any(mounts):
        entry["mounts"] = mounts[0]
    settings = validate(HostDeviceSettings, entry)
    if len(counts) > 1:
        notes.warn(f"{resource}: its groups have different counts, and all get the lowest")
    if usb:
        notes.warn(f"{resource}: each USB match is now a device, and a pod used to get them all")
    if any(len(paths) > 1 and any(is_glob(one["path"]) for one in paths) for paths in groups):
        notes.warn(f"{resource}: a group's globs now pair by hardware, not by order or limit")
    if len({group.leader.path for group in settings.groups}) < len(settings.groups):
        notes.warn(f"{resource}: groups that start with the same path are now one device")
    return entry


def _node(given: _Path) -> Json:
    path = given.path.strip()
    if not path.startswith("/dev/"):
        raise InputError([f"{quoted(path)} is outside /dev, which is all that the chart mounts"])
    if path.endswith("/") or path.removeprefix("/dev/") in _DIRECTORIES:
        raise InputError([f"{quoted(path)} is a directory: list its nodes in an entry by hand"])
    node = {"path": path, "permissions": "".join(sorted(given.permissions, key="rwm".find))}
    return node | _container_path(given) | ({"optional": True} if given.optional else {})


def _mount(given: _Path) -> Json:
    return {"path": given.path.strip(), **_container_path(given), "readOnly": given.read_only}


def _container_path(given: _Path) -> Json:
    path = given.mount_path.strip()
    if given.type == "Mount" and path.endswith("/"):
        path += given.path.strip().rpartition("/")[2]
    return {"containerPath": path} if path else {}


def _usb(given: _Usb) -> Json:
    ids = {"vendor": given.vendor.zfill(4), "product": given.product.zfill(4)}
    return ids | ({"serial": given.serial} if given.serial else {})


GENERIC = Plugin("generic", r"generic-device-plugin", _read)
