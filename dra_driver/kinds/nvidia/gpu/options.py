"""The kind's options, which are NVIDIA's flags and a few more, and the variables that set them."""

import os
import posixpath
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, model_validator
from pydantic.alias_generators import to_camel

from dra_driver.kinds.nvidia.driver_location import locate_driver
from dra_driver.kinds.nvidia.roots import Roots
from dra_driver.kinds.nvidia.toolkit import USUAL_HOOK_PATH
from dra_driver.sdk import Host, InputError, Integer, Schema
from dra_driver.sdk.settings import GoSchema, is_object_name, lowercase, validate

T = TypeVar("T")


VENDOR = "nvidia.com/"
USUAL_DRIVER_MOUNT = "/driver-root"
MAX_LIST_BYTES = 4 * 2**20  # gRPC's default for a message, which the kubelet keeps
_MAX_REPLICAS = 150_000  # about what fits with the shortest id; a scan checks the node's own

# An option's variable is its name in capitals, but for these. Of two, the first that is set wins.
_VARIABLES = {
    "driver_root": ("NVIDIA_DRIVER_ROOT",),
    "dev_root": ("NVIDIA_DEV_ROOT",),
    "driver_root_ctr_path": ("DRIVER_ROOT_CTR_PATH", "CONTAINER_DRIVER_ROOT"),
    "nvidia_cdi_hook_path": ("NVIDIA_CDI_HOOK_PATH", "NVIDIA_CTK_PATH"),
    "disable_healthchecks": ("DP_DISABLE_HEALTHCHECKS",),
    "enable_healthchecks": ("DP_ENABLE_HEALTHCHECKS",),
    "config_directory": ("CONFIG_FILE_SRCDIR",),
    "include": (),
    "exclude": (),
    "sharing": (),
}


def _words(value: object) -> object:
    """A list may be one text with commas, as it has to be in a variable."""
    if isinstance(value, str):
        return [word.strip() for word in value.split(",") if word.strip()]
    return value


def _cleaned(path: str) -> str:
    """NVIDIA's plugin takes a path with "..", so we resolve one where other kinds refuse it."""
    if not path.startswith("/") or not path.isprintable():
        raise ValueError("should be an absolute path")
    return posixpath.normpath("/" + path.lstrip("/"))


def not_empty(values: tuple[T, ...]) -> tuple[T, ...]:
    if not values:
        raise ValueError("should name at least one")
    return values


def _channels(ids: tuple[int, ...]) -> tuple[int, ...]:
    if ids not in ((), (0,)):
        raise ValueError("should be [] or [0]: for other channels, use the computeDomain kind")
    return ids


def _annotation_prefix(prefix: str) -> str:
    if not (prefix.endswith("/") and is_object_name(prefix[:-1])):
        raise ValueError("should be a DNS name and a slash, such as cdi.k8s.io/")
    return prefix


def _xid(word: str) -> str:
    if not re.fullmatch(r"all|xids|[0-9]{1,9}", word):
        raise ValueError('should be an Xid\'s number, or "all"')
    return str(int(word)) if word.isdecimal() else "all"


def _resource_name(name: str) -> str:
    short = name.removeprefix(VENDOR)
    if not is_object_name(short) or len(VENDOR + short) > 63:
        raise ValueError("should be a resource's name, such as nvidia.com/gpu")
    return VENDOR + short


Words = Annotated[tuple[T, ...], BeforeValidator(_words)]
Choice = Annotated[T, BeforeValidator(lowercase)]

CleanedPath = Annotated[str, AfterValidator(_cleaned)]
MigStrategy = Choice[Literal["none", "single", "mixed"]]
DiscoveryStrategy = Choice[Literal["auto", "nvml", "tegra"]]
IdStrategy = Choice[Literal["uuid", "index"]]
ListStrategy = Choice[Literal["envvar", "volume-mounts", "cdi-annotations", "cdi-cri"]]
ListStrategies = Annotated[Words[ListStrategy], AfterValidator(not_empty)]
AllocationPolicy = Choice[Literal["distributed", "packed"]]
Fallback = Choice[Literal["named", "single", "empty"]]
ChannelIds = Annotated[Words[Integer], AfterValidator(_channels)]
AnnotationPrefix = Annotated[str, AfterValidator(_annotation_prefix)]
XidOrAll = Annotated[Choice[str], BeforeValidator(str), AfterValidator(_xid)]
ResourceName = Annotated[str, AfterValidator(_resource_name)]
HookName = Literal[
    "all",
    "chmod",
    "create-symlinks",
    "disable-device-node-modification",
    "enable-cuda-compat",
    "update-application-profile",
    "update-ldcache",
]


class SharedResource(GoSchema):
    name: ResourceName
    """The resource to share, such as `nvidia.com/gpu`."""
    replicas: Annotated[Integer, Field(ge=2, le=_MAX_REPLICAS)]
    """How many of each device are offered. A node can list about 60,000 of a resource in all."""
    # NVIDIA's plugin reads these two and then ignores them.
    rename: ResourceName | None = None
    """Refused unless it is the name offered anyway: NVIDIA's plugin ignores it."""
    devices: Any = "all"
    """Refused unless it is `all`: NVIDIA's plugin ignores it."""


class Replication(GoSchema):
    rename_by_default: bool = False
    """Offer the replicas as `<name>.shared`."""
    fail_requests_greater_than_one: bool | None = None
    """Refuse a request for several replicas. Without it, only MPS does."""
    resources: Annotated[tuple[SharedResource, ...], AfterValidator(not_empty)]
    """What to share."""

    def offered_as(self, resource: str) -> str:
        return f"{resource}.shared" if self.rename_by_default else resource

    @model_validator(mode="after")
    def _all_of_it_takes_effect(self) -> Self:
        names = [resource.name for resource in self.resources]
        for position, resource in enumerate(self.resources):
            if resource.name in names[:position]:
                raise ValueError(f"resources lists {resource.name} twice: keep one")
            if resource.rename not in (None, self.offered_as(resource.name)):
                raise ValueError(
                    f"resources[{position}].rename has no effect, in NVIDIA's plugin or here: "
                    "remove it, and use renameByDefault for the name with .shared"
                )
            if resource.devices != "all":
                raise ValueError(
                    f"resources[{position}].devices has no effect, in NVIDIA's plugin or here: "
                    "remove it, and every device of the resource is shared as before"
                )
        return self


class Sharing(GoSchema):
    time_slicing: Replication | None = None
    """Replicas that take turns on the GPU."""
    mps: Replication | None = None
    """Replicas under MPS, with the keys of `timeSlicing`."""

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if self.time_slicing and self.mps:
            raise ValueError("timeSlicing has no effect beside mps: keep one")
        return self

    @property
    def replication(self) -> Replication | None:
        return self.mps or self.time_slicing

    @property
    def one_at_most(self) -> bool:
        """Whether a request for several replicas is refused, as it is by default under MPS."""
        asked = self.replication.fail_requests_greater_than_one if self.replication else None
        return self.mps is not None if asked is None else asked


class Options(Schema):
    mig_strategy: MigStrategy = "none"
    """How MIG instances are named on the classic route."""
    fail_on_init_error: bool = True
    """The agent is not ready without NVML. Other kinds serve, and this one keeps trying."""
    device_discovery_strategy: DiscoveryStrategy = "auto"
    """Where devices are looked for."""
    include: Words[str] = ()
    """Indexes (`0`, `0:1`), UUIDs, PCI addresses or product names, with `*`. Without any, all."""
    exclude: Words[str] = ()
    """Likewise, for devices to leave out. It wins."""

    driver_root: CleanedPath = "/"
    """Where on the host [the driver is](kinds/nvidia-gpu.md#finding-the-driver)."""
    dev_root: CleanedPath | None = None
    """Where on the host its `dev` is. Without it, the driver root if that has one, or `/`."""
    sysfs_root: CleanedPath = "/sys"
    """Where sysfs is."""
    driver_root_ctr_path: CleanedPath = USUAL_DRIVER_MOUNT
    """Where the agent sees the driver root. If the default is absent, below `--host-root`."""
    kubelet_socket: CleanedPath | None = None
    """If given, it must be the agent's own: see `devicePluginDir`."""

    device_list_strategy: ListStrategies = ("envvar",)
    """How a classic pod's devices are told to the runtime."""
    device_id_strategy: IdStrategy = "uuid"
    """How they are named there."""
    pass_device_specs: bool = False
    """Also give the kubelet the device nodes."""
    gdrcopy_enabled: bool = False
    """Give containers GDRCopy."""
    gds_enabled: bool = False
    """Give containers GPUDirect Storage."""
    mofed_enabled: bool = False
    """Give containers the MOFED devices."""
    imex_channel_ids: ChannelIds = ()
    """`[0]` gives containers IMEX channel 0."""
    imex_required: bool = False
    """Stop the kind if that channel is missing."""

    cdi_annotation_prefix: AnnotationPrefix = "cdi.k8s.io/"
    """For `cdi-annotations`."""
    nvidia_cdi_hook_path: CleanedPath = USUAL_HOOK_PATH
    """The container toolkit's hook, on the host."""
    cdi_feature_flags: Words[str] = ()
    """Passed to `nvidia-ctk`."""
    cdi_disable_hooks: Words[HookName] = ()
    """Hooks to leave out of CDI specs."""

    sharing: Sharing = Sharing.model_construct()
    """See [Sharing](kinds/nvidia-gpu.md#sharing)."""
    shared_devices_allocation_policy: AllocationPolicy = "distributed"
    """Whether replicas come from the least used GPU, or the most."""
    mps_root: CleanedPath | None = None
    """Where the MPS daemons keep their pipes: usually `/run/nvidia/mps`."""

    disable_healthchecks: Words[XidOrAll] = ()
    """Xids to ignore, or `all`."""
    enable_healthchecks: Words[XidOrAll] = ()
    """Xids to act on, or `all`. It wins."""

    config_file: str | None = None
    """NVIDIA's file, as the agent sees it."""
    config_directory: str | None = None
    """Several such files. The node's label `nvidia.com/device-plugin.config` picks one."""
    default_config: str | None = None
    """The file for a node with no such label."""
    fallback_strategies: Words[Fallback] = ("named", "single")
    """Failing that: the file `default`, the only file, or no file."""

    @property
    def lists_by_cdi(self) -> bool:
        return any(strategy.startswith("cdi-") for strategy in self.device_list_strategy)

    def roots(self, host: Host) -> Roots:
        mount, sysfs = self.driver_root_ctr_path, self.sysfs_root
        mounted = mount != USUAL_DRIVER_MOUNT or os.path.isdir(mount)
        given = Roots(
            host,
            driver=self.driver_root,
            dev=self.dev_root or self.driver_root,
            driver_seen=Path(mount) if mounted else host.path(self.driver_root),
            sysfs_seen=host.path(sysfs) if sysfs == "/sys" or host.exists(sysfs) else Path(sysfs),
        )
        return locate_driver(given)

    def given(self) -> dict[str, object]:
        """The options that were set, by field name."""
        names = self.model_fields_set & Options.model_fields.keys()
        return {name: value for name in names if (value := getattr(self, name)) is not None}


def variables_of(name: str) -> tuple[str, ...]:
    return _VARIABLES.get(name, (name.upper(),))


def from_variables(environ: Mapping[str, str]) -> dict[str, object]:
    """What NVIDIA's variables set, by field name. An empty variable sets nothing."""
    found: dict[str, object] = {}
    faults = []
    for name in Options.model_fields:
        if variable := next(
            (variable for variable in variables_of(name) if environ.get(variable)), None
        ):
            try:
                found |= validate(Options, {to_camel(name): environ[variable].strip()}).given()
            except InputError as error:
                faults += [f"{variable}:{fault.partition(':')[2]}" for fault in error.faults]
    if faults:
        raise InputError(faults)
    return found
