"""squat/generic-device-plugin. Each of its devices becomes an entry of `hostDevices`."""

import re
from collections.abc import Sequence

from dra_driver.infra.schema import validate
from dra_driver.infra.yaml_file import parse_yaml
from dra_driver.model.errors import InputError
from dra_driver.model.names import Json
from dra_driver.tools.migration.plugins.generic_config import DeviceDefinition, read_config_file
from dra_driver.tools.migration.plugins.generic_entries import entry_for
from dra_driver.tools.migration.plugins.plugin import (
    DEVICE_PLUGIN_DIR,
    Plugin,
    Replacement,
    Variant,
    release_of,
)
from dra_driver.tools.migration.plugins.process import Process

OLD_DOMAIN, NEW_DOMAIN = "squat.ai", "devic.es"  # its default before release 0.2.0, and since


def _read(process: Process) -> Replacement:
    """As in the plugin, a flag beats a variable, which beats the config file."""
    process.drop("LISTEN", "LOG_LEVEL", flags=("listen",))
    file = read_config_file(process)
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
    process.notes.warn(
        "the agent can't stand by for this plugin, and its device ids differ: take the plugin off "
        "a node first, and drain one whose pods hold devices without a count"
    )
    return Replacement([Variant(kinds)] if kinds else [], plugin_dir=str(directory))


def _default_domain(process: Process) -> str:
    if release := release_of(process):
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
            kinds[key] = entry_for(device, called, process.notes)
        except InputError as error:
            process.notes.error(f"{called} is not carried over: {error}")
            continue
        for group in device.groups:  # the plugin's own mounts only let it find these
            for path in [rule.path.strip() for rule in group.paths] or ["/dev/bus/usb"]:
                process.take_mount(path)
    return kinds


GENERIC = Plugin("generic", r"generic-device-plugin", _read)
