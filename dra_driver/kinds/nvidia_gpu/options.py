"""The kind's options, which are NVIDIA's flags and a few more, and the variables that set them."""

import os
from collections.abc import Mapping
from pathlib import Path

from pydantic.alias_generators import to_camel

from dra_driver.kinds.nvidia.roots import Roots
from dra_driver.kinds.nvidia.toolkit import USUAL_HOOK_PATH
from dra_driver.kinds.nvidia_gpu import values
from dra_driver.kinds.nvidia_gpu.values import AbsolutePath, Words
from dra_driver.model.errors import InputError
from dra_driver.model.host import Host
from dra_driver.parsing.schema import Schema, validate

USUAL_DRIVER_MOUNT = "/driver-root"


class Options(Schema):
    mig_strategy: values.MigStrategy = "none"
    fail_on_init_error: bool = True
    device_discovery_strategy: values.DiscoveryStrategy = "auto"
    include: Words[str] = ()
    exclude: Words[str] = ()

    driver_root: AbsolutePath = "/"
    dev_root: AbsolutePath | None = None  # None: the driver root
    sysfs_root: AbsolutePath = "/sys"
    driver_root_ctr_path: AbsolutePath = USUAL_DRIVER_MOUNT
    kubelet_socket: AbsolutePath | None = None

    device_list_strategy: values.ListStrategies = ("envvar",)
    device_id_strategy: values.IdStrategy = "uuid"
    pass_device_specs: bool = False
    gdrcopy_enabled: bool = False
    gds_enabled: bool = False
    mofed_enabled: bool = False
    imex_channel_ids: values.ChannelIds = ()
    imex_required: bool = False

    cdi_annotation_prefix: values.AnnotationPrefix = "cdi.k8s.io/"
    nvidia_cdi_hook_path: AbsolutePath = USUAL_HOOK_PATH
    cdi_feature_flags: Words[str] = ()
    cdi_disable_hooks: Words[values.HookName] = ()

    sharing: values.Sharing = values.Sharing.model_construct()
    shared_devices_allocation_policy: values.AllocationPolicy = "distributed"
    mps_root: AbsolutePath | None = None

    disable_healthchecks: Words[values.Xid] = ()
    enable_healthchecks: Words[values.Xid] = ()

    config_file: str | None = None
    config_directory: str | None = None
    default_config: str | None = None
    fallback_strategies: Words[values.Fallback] = ("named", "single")

    @property
    def lists_by_cdi(self) -> bool:
        return any(strategy.startswith("cdi-") for strategy in self.device_list_strategy)

    def roots(self, host: Host) -> Roots:
        mount, sysfs = self.driver_root_ctr_path, self.sysfs_root
        mounted = mount != USUAL_DRIVER_MOUNT or os.path.isdir(mount)
        return Roots(
            host,
            driver=self.driver_root,
            dev=self.dev_root or self.driver_root,
            driver_seen=Path(mount) if mounted else host.path(self.driver_root),
            sysfs_seen=host.path(sysfs) if sysfs == "/sys" or host.exists(sysfs) else Path(sysfs),
        )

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
        if variable := next((one for one in variables_of(name) if environ.get(one)), None):
            try:
                found |= validate(Options, {to_camel(name): environ[variable].strip()}).given()
            except InputError as error:
                faults += [f"{variable}:{fault.partition(':')[2]}" for fault in error.faults]
    if faults:
        raise InputError(faults)
    return found
