"""Every kind, by its key under `kinds:` in the config.

The agent imports only the kinds that are on, and looks for other packages' entry points only if
the config names a kind that is not built in.
"""

import inspect
import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pkgutil import resolve_name

from dra_driver.infra.schema import Schema, key_path, suggestion
from dra_driver.model.errors import InputError, quoted
from dra_driver.model.kind_description import ENTRY_POINTS, KindDescription
from dra_driver.model.names import is_object_name
from dra_driver.sdk.diagnosis import Diagnostics
from dra_driver.sdk.interface import Kind
from dra_driver.sdk.settings import KindSettings

log = logging.getLogger(__name__)

KINDS = {
    "hypervisor": "dra_driver.kinds.hypervisor:HypervisorKind",
    "domain": "dra_driver.kinds.domain:DomainKind",
    "computeDomain": "dra_driver.kinds.nvidia.compute_domain.kind:ComputeDomainKind",
    "vm": "dra_driver.kinds.host_devices.vm:VmKind",
    "tap": "dra_driver.kinds.tap.kind:TapKind",
    "vfio": "dra_driver.kinds.vfio.kind:VfioKind",
    "hostDevices": "dra_driver.kinds.host_devices.kind:HostDeviceKind",
    "nitroEnclave": "dra_driver.kinds.nitro:NitroEnclaveKind",
    "nitroCpu": "dra_driver.kinds.nitro:NitroCpuKind",
    "dpu": "dra_driver.kinds.dpu.kind:DpuKind",
    "nvidiaGpu": "dra_driver.kinds.nvidia.gpu.kind:NvidiaGpuKind",
}
# These two are not in the kinds' descriptions, because the agent would have to import every kind
# to read them there. That takes 5 MiB, and a sixth more CPU time to start.
ON_BY_DEFAULT = ("hypervisor", "domain")
# Variables of the replaced plugins that turn a kind on or off, whatever the file says.
SWITCHES = {"nitroCpu": "ENCLAVE_CPU_ADVERTISEMENT"}


# A key is used in file names and labels, and a dot would make it look like an entry of a list.
KEY_PATTERN = "[A-Za-z][-_A-Za-z0-9]{0,62}"
_MAX_DRIVER_NAME = 63


@dataclass(frozen=True)
class KindConfig:
    """A kind that is on."""

    kind: type[Kind]
    settings: KindSettings


def kind_keys() -> list[str]:
    """Return the keys of the built-in kinds, and then those of the installed packages' kinds."""
    return [*KINDS, *_installed_kinds()]


def check_key(key: str) -> None:
    """Raise InputError unless the key names a kind. This imports no kind."""
    if key not in KINDS and key not in kind_keys():
        fault = f"unknown kind: {suggestion(str(key), kind_keys())}"
        raise InputError([f"{key_path(['kinds', key])}: {fault}"])


def load_kind(key: str) -> type[Kind]:
    """Import a kind. Raises InputError if there is none with this key, or its package is broken."""
    if key in KINDS:
        kind: type[Kind] = resolve_name(KINDS[key])
        return kind
    check_key(key)
    return _load_installed_kind(key, _installed_kinds()[key])


def load_all_kinds() -> dict[str, type[Kind]]:
    """Import every kind, for commands that also deal with kinds that are off."""
    kinds = {}
    for key in kind_keys():
        try:
            kinds[key] = load_kind(key)
        except InputError as error:
            log.warning("leaving out %s", error)
    return kinds


@cache
def _installed_kinds() -> Mapping[str, Sequence[EntryPoint]]:
    """Return the entry points by key, without importing them."""
    found: dict[str, list[EntryPoint]] = {}
    for entry in entry_points(group=ENTRY_POINTS):
        if entry.name in KINDS:
            problem = f"{entry.name} is a built-in kind, which a package can't replace"
        elif not re.fullmatch(KEY_PATTERN, entry.name):
            problem = "a kind's name is a letter and up to 62 letters, digits, '-' and '_'"
        else:
            found.setdefault(entry.name, []).append(entry)
            continue
        name, origin = quoted(entry.name), _origin(entry)
        log.warning("ignoring the kind %s, %s: %s: rename its entry point", name, origin, problem)
    return {key: found[key] for key in sorted(found)}


def _load_installed_kind(key: str, entries: Sequence[EntryPoint]) -> type[Kind]:
    if len(entries) > 1:
        origins = " and ".join(sorted(map(_origin, entries)))
        raise InputError([f"kinds.{key}: is registered as {origins}: uninstall all but one"])
    try:
        return _checked(entries[0].load())
    except (Exception, SystemExit) as error:
        cause = f"{type(error).__name__}: {error}"
        fix = "repair the package, or turn the kind off"
        fault = f"kinds.{key}: can't load {_origin(entries[0])}: {cause}: {fix}"
        raise InputError([fault]) from error


def _origin(entry: EntryPoint) -> str:
    return f"{entry.value} of the package {entry.dist.name}" if entry.dist else entry.value


def _checked(kind: type[Kind]) -> type[Kind]:
    if not (inspect.isclass(kind) and Kind in kind.__mro__):  # a Protocol refuses issubclass
        raise TypeError("it should be a subclass of Kind")
    schema = getattr(kind, "settings_schema", None)
    if not (inspect.isclass(schema) and issubclass(schema, KindSettings)):
        raise TypeError("its settings_schema should be a subclass of KindSettings")
    if not isinstance(kind.description, KindDescription):
        raise TypeError("its description should be a KindDescription")
    if not isinstance(kind.diagnostics, Diagnostics):
        raise TypeError("its diagnostics should be an instance of Diagnostics")
    driver = kind.driver
    if not (isinstance(driver, str) and is_object_name(driver) and len(driver) <= _MAX_DRIVER_NAME):
        raise TypeError(f"its driver should be a DNS name of at most {_MAX_DRIVER_NAME} bytes")
    for parameters in kind.parameter_schemas:
        if not (inspect.isclass(parameters) and issubclass(parameters, Schema)):
            raise TypeError("its parameter_schemas should be subclasses of Schema")
    schema.model_rebuild()  # schemas are built on first use, which is when a bad one would fail
    return kind
