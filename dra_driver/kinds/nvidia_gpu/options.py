"""The kind's options, which are NVIDIA's flags and a few more, and the variables that set them."""

import os
from collections.abc import Mapping
from pathlib import Path

from pydantic.alias_generators import to_camel

from dra_driver.infra.parsing.schema import Schema, validate
from dra_driver.kinds.nvidia_gpu import values
from dra_driver.kinds.nvidia_gpu.sharing import Sharing
from dra_driver.kinds.nvidia_gpu.values import CleanedPath, Words
from dra_driver.model.errors import InputError
from dra_driver.model.host import Host
from dra_driver.sdk.nvidia.driver_location import locate_driver
from dra_driver.sdk.nvidia.roots import Roots
from dra_driver.sdk.nvidia.toolkit import USUAL_HOOK_PATH

USUAL_DRIVER_MOUNT = "/driver-root"


class Options(Schema):
    mig_strategy: values.MigStrategy = "none"
    """How MIG instances are named on the classic route."""
    fail_on_init_error: bool = True
    """The agent is not ready without NVML. Other kinds serve, and this one keeps trying."""
    device_discovery_strategy: values.DiscoveryStrategy = "auto"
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

    device_list_strategy: values.ListStrategies = ("envvar",)
    """How a classic pod's devices are told to the runtime."""
    device_id_strategy: values.IdStrategy = "uuid"
    """How they are named there."""
    pass_device_specs: bool = False
    """Also give the kubelet the device nodes."""
    gdrcopy_enabled: bool = False
    """Give containers GDRCopy."""
    gds_enabled: bool = False
    """Give containers GPUDirect Storage."""
    mofed_enabled: bool = False
    """Give containers the MOFED devices."""
    imex_channel_ids: values.ChannelIds = ()
    """`[0]` gives containers IMEX channel 0."""
    imex_required: bool = False
    """Stop the kind if that channel is missing."""

    cdi_annotation_prefix: values.AnnotationPrefix = "cdi.k8s.io/"
    """For `cdi-annotations`."""
    nvidia_cdi_hook_path: CleanedPath = USUAL_HOOK_PATH
    """The container toolkit's hook, on the host."""
    cdi_feature_flags: Words[str] = ()
    """Passed to `nvidia-ctk`."""
    cdi_disable_hooks: Words[values.HookName] = ()
    """Hooks to leave out of CDI specs."""

    sharing: Sharing = Sharing.model_construct()
    """See [Sharing](kinds/nvidia-gpu.md#sharing)."""
    shared_devices_allocation_policy: values.AllocationPolicy = "distributed"
    """Whether replicas come from the least used GPU, or the most."""
    mps_root: CleanedPath | None = None
    """Where the MPS daemons keep their pipes: usually `/run/nvidia/mps`."""

    disable_healthchecks: Words[values.XidOrAll] = ()
    """Xids to ignore, or `all`."""
    enable_healthchecks: Words[values.XidOrAll] = ()
    """Xids to act on, or `all`. It wins."""

    config_file: str | None = None
    """NVIDIA's file, as the agent sees it."""
    config_directory: str | None = None
    """Several such files. The node's label `nvidia.com/device-plugin.config` picks one."""
    default_config: str | None = None
    """The file for a node with no such label."""
    fallback_strategies: Words[values.Fallback] = ("named", "single")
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
