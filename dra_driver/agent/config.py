"""Reads the configuration, and reports all of its faults at once."""

import logging
import os
import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field
from pydantic.alias_generators import to_camel, to_snake

from dra_driver.infra.process_config import ProcessConfig
from dra_driver.infra.schema import MAX_FAULTS, M, ObjectName, Schema, Seconds, key_path, validate
from dra_driver.infra.yaml_file import read_yaml
from dra_driver.kinds.registry import (
    KINDS,
    ON_BY_DEFAULT,
    SWITCHES,
    KindConfig,
    check_key,
    load_kind,
)
from dra_driver.model.errors import DriverError, InputError, describe, quoted
from dra_driver.model.kind_description import DeviceType
from dra_driver.sdk.interface import Kind, Node
from dra_driver.sdk.settings import EntrySettings, KindSettings

log = logging.getLogger(__name__)


def _absolute(path: object) -> object:
    if not isinstance(path, str) or not path or "\0" in path:
        raise ValueError("should be a path")
    return os.path.abspath(path)


Directory = Annotated[Path, BeforeValidator(_absolute)]


class DriverConfig(ProcessConfig):
    api_version: Literal["dra.hypervisor/v1alpha1"] = "dra.hypervisor/v1alpha1"
    kind: Literal["DriverConfig"] = "DriverConfig"

    node_name: ObjectName = Field(default_factory=lambda: socket.gethostname().lower())
    """Without one, the host name."""
    host_root: Directory = Path("/")
    """Where the agent sees the host's `dev`, `sys`, `proc` and `run`."""
    kubelet_dir: Directory = Path("/var/lib/kubelet")
    """The kubelet's root: the same path on the host and in the agent."""
    device_plugin_dir: Directory | None = None
    """Where the classic sockets are. Without one, `device-plugins` in `kubeletDir`."""
    cdi_dir: Directory = Path("/var/run/cdi")
    """Where the container runtime reads CDI specs."""

    cleanup_interval: Seconds = 600.0
    """How often stale claims and domains are removed, and lost files rebuilt."""
    rescan_interval: Seconds = 30.0
    """How often devices and their health are looked at."""
    wake_pods: bool = False
    """Annotate the pods that wait for a claim, so that the kubelet tries again at once. The chart
    turns it on wherever it installs admission policies. See [Reliability](reliability.md)."""
    keep_slots: bool | None = None
    """Publish a shared device as one device for each slot, even where the cluster has consumable
    capacity. Without it, slots are kept while the scheduler may be that of Kubernetes 1.34, which a
    claim for a shared device can crash, and where [cluster-autoscaler](autoscaling.md) runs.
    See [Upgrading](install.md#to-kubernetes-136)."""
    device_metadata: bool = False
    """Give every request Kubernetes' [device metadata file](routes.md#device-metadata-files).
    `vfio` requests always have it."""
    kinds: dict[str, Any] | None = None
    """Each kind's settings. `hypervisor` and `domain` are on; naming another turns it on."""

    @property
    def classic_dir(self) -> Path:
        return self.device_plugin_dir or self.kubelet_dir / "device-plugins"


# What a running agent is built around, and a reload therefore can't change.
FIXED_AT_START = (
    "node_name",
    "kubeconfig",
    "host_root",
    "kubelet_dir",
    "device_plugin_dir",
    "cdi_dir",
    "http_address",
    "wake_pods",
    "keep_slots",
    "device_metadata",
)


@dataclass(frozen=True)
class Config:
    agent: DriverConfig
    kinds: Mapping[str, KindConfig]  # those that are on


def load_config(
    file: Path | None, flags: Mapping[str, str | None], environ: Mapping[str, str] | None = None
) -> Config:
    faults: list[str] = []
    with _collecting(faults):
        from_flags(DriverConfig, flags)
    document: Any = {}
    kinds: dict[str, KindConfig] = {}
    with _collecting(faults, file):
        document = read_yaml(file) if file else {}
        validate(DriverConfig, document)
    with _collecting(faults, file):
        kinds = kinds_of(document, environ or {})
        if conflicts := name_conflicts(kinds):
            raise InputError(conflicts)
    if faults:
        raise InputError(faults)
    return Config(validate(DriverConfig, document | _given(flags)), kinds)


def from_flags(schema: type[M], flags: Mapping[str, str | None]) -> M:
    """`flags` holds what the command line and the variables gave, by field name."""
    try:
        return validate(schema, _given(flags))
    except InputError as error:
        faults = (fault.partition(":") for fault in error.faults)
        raise InputError(
            f"--{to_snake(key).replace('_', '-')}:{rest}" for key, _, rest in faults
        ) from None


def kinds_of(document: object, environ: Mapping[str, str]) -> dict[str, KindConfig]:
    """The kinds that are on, by a config file's content."""
    faults: list[str] = []
    kinds: dict[str, KindConfig] = {}
    named = document.get("kinds") if isinstance(document, dict) else None
    wanted = dict.fromkeys(ON_BY_DEFAULT) | (named if isinstance(named, dict) else {})
    for key, settings in _switched(wanted, environ).items():
        with _collecting(faults):
            kinds |= _kind_configs(key, {} if settings is None else settings, environ)
    if faults:
        raise InputError(faults)
    return kinds


def name_conflicts(kinds: Mapping[str, KindConfig]) -> list[str]:
    """Return a fault for each pair of kinds that share a DeviceClass or a classic name."""
    owners: dict[str, str] = {}
    conflicts: dict[tuple[str, str], str] = {}
    for key, config in kinds.items():
        for device in _device_types(config):
            names = {"DeviceClass": device.device_class, "classic name": device.classic_name}
            for name in (f"{label} {value}" for label, value in names.items() if value):
                if owners.setdefault(name, key) != key:
                    conflicts.setdefault((owners[name], key), name)
    return [
        f"kinds.{first} and kinds.{second} both use the {name}: rename one of them, or turn it off"
        for (first, second), name in conflicts.items()
    ]


def _device_types(config: KindConfig) -> Iterator[DeviceType]:
    description = config.kind.description
    settings = config.settings.model_dump(by_alias=True)
    yield from description.device_types
    for addition in description.when_set:
        with suppress(AttributeError, TypeError):  # A kind's bad description must stop no agent.
            for match in addition.matches(settings):
                yield from (device.filled_from(match) for device in addition.device_types)


class _Switch(Schema):
    """All that is read of a kind that is off."""

    model_config = ConfigDict(extra="ignore")

    enabled: bool = True


@contextmanager
def _collecting(faults: list[str], source: object = None) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        faults += [f"{source}: {fault}" if source else fault for fault in error.faults]


def _given(flags: Mapping[str, str | None]) -> dict[str, str]:
    return {to_camel(name): value for name, value in flags.items() if value is not None}


def _switched(wanted: dict[str, Any], environ: Mapping[str, str]) -> dict[str, Any]:
    for key, variable in SWITCHES.items():
        settings = wanted.get(key) or {}
        if (value := environ.get(variable)) and isinstance(settings, dict):
            try:
                on = validate(_Switch, {"enabled": value}).enabled
                wanted = wanted | {key: settings | {"enabled": on}}
            except InputError:
                log.warning("ignoring %s: %s should be true or false", variable, quoted(value))
    return wanted


def _kind_configs(key: str, settings: object, environ: Mapping[str, str]) -> dict[str, KindConfig]:
    """A mistake in the settings raises InputError. One in the kind's code is that kind's alone."""
    check_key(key)
    if _is_off(settings):
        return {}
    try:
        kind = load_kind(key)
    except Exception as error:
        return {key: _broken(describe(error).removeprefix(f"kinds.{key}: "))}
    try:
        return _validated(key, kind, settings, environ)
    except Exception as error:
        if key in KINDS or isinstance(error, InputError):
            raise
        return {key: _broken(f"its settings_schema raised {describe(error)}: repair the package")}


def _validated(
    key: str, kind: type[Kind], settings: object, environ: Mapping[str, str]
) -> dict[str, KindConfig]:
    at = ("kinds", key)
    if issubclass(kind.settings_schema, EntrySettings):
        entries = _entries(kind.settings_schema, [] if settings == {} else settings, at)
        return {f"{key}.{entry.name}": KindConfig(kind, entry) for entry in entries}
    written = validate(kind.settings_schema, settings, at)
    return {key: KindConfig(kind, written.with_variables(written.variables, environ))}


def _broken(reason: str) -> KindConfig:
    """A kind that fails to start, as one does whose `__init__` raises."""

    class BrokenKind(Kind):
        settings_schema = KindSettings

        def __init__(self, settings: KindSettings, node: Node) -> None:
            raise DriverError(reason)

    return KindConfig(BrokenKind, KindSettings())  # type: ignore[type-abstract]


def _entries(schema: type[EntrySettings], listed: object, at: Sequence[str]) -> list[EntrySettings]:
    if not isinstance(listed, list):
        raise InputError([f"{key_path(at)}: should be a list: start each entry with a dash"])
    faults: list[str] = []
    entries: dict[int, EntrySettings] = {}
    for index, given in enumerate(listed):
        if len(faults) >= MAX_FAULTS:
            raise InputError([*faults, f"{key_path(at)}: entries from {index} on were not checked"])
        with _collecting(faults):
            if not _is_off(given):
                entries[index] = validate(schema, given, (*at, index))
    for field in schema.distinct:
        first: dict[object, int] = {}
        for index, entry in entries.items():
            if (value := getattr(entry, field)) and first.setdefault(value, index) != index:
                where = key_path([*at, index, to_camel(field)])
                faults.append(f"{where}: {quoted(value)} is entry {first[value]}'s too: change one")
    if faults:
        raise InputError(faults)
    return list(entries.values())


def _is_off(settings: object) -> bool:
    try:
        return not validate(_Switch, settings).enabled
    except InputError:
        return False  # the kind's own schema will say what is wrong, along with the rest
