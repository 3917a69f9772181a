"""The config file of NVIDIA's device plugin, which GPU Feature Discovery reads too."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from dra_driver.infra.parsing.go_schema import GoSchema
from dra_driver.infra.parsing.schema import validate
from dra_driver.infra.parsing.yaml_file import read_yaml
from dra_driver.kinds.nvidia_gpu import values
from dra_driver.kinds.nvidia_gpu.options import Options
from dra_driver.kinds.nvidia_gpu.sharing import Sharing
from dra_driver.kinds.nvidia_gpu.values import CleanedPath
from dra_driver.model.errors import InputError


def _key(name: str) -> Any:
    """Each field is named for the option that it sets, which is not always its key."""
    return Field(None, alias=name)


class _Plugin(GoSchema):
    pass_device_specs: bool | None = None
    device_list_strategy: values.ListStrategies | None = None
    device_id_strategy: values.IdStrategy | None = _key("deviceIDStrategy")
    cdi_annotation_prefix: values.AnnotationPrefix | None = None
    nvidia_cdi_hook_path: CleanedPath | None = _key("nvidiaCTKPath")
    driver_root_ctr_path: CleanedPath | None = _key("containerDriverRoot")
    shared_devices_allocation_policy: values.AllocationPolicy | None = None


class _Flags(GoSchema):
    mig_strategy: values.MigStrategy | None = None
    fail_on_init_error: bool | None = None
    mps_root: CleanedPath | None = None
    driver_root: CleanedPath | None = _key("nvidiaDriverRoot")
    dev_root: CleanedPath | None = _key("nvidiaDevRoot")
    sysfs_root: CleanedPath | None = None
    gdrcopy_enabled: bool | None = None
    gds_enabled: bool | None = None
    mofed_enabled: bool | None = None
    device_discovery_strategy: values.DiscoveryStrategy | None = None
    plugin: _Plugin | None = None
    # GPU Feature Discovery's own.
    gfd: dict[str, Any] | None = None
    use_node_feature_api: bool | None = _key("useNodeFeatureAPI")


class _Imex(GoSchema):
    imex_channel_ids: values.ChannelIds | None = _key("channelIDs")
    imex_required: bool | None = _key("required")


class PluginFile(GoSchema):
    version: Literal["v1"] = "v1"
    flags: _Flags | None = None
    imex: _Imex | None = None
    sharing: Sharing | None = None
    resources: dict[str, Any] | None = None  # NVIDIA's plugin ignores it too

    @property
    def empty(self) -> bool:
        return not self.model_fields_set

    def options(self) -> dict[str, object]:
        """What the file sets, by field name."""
        parts = self, self.imex, self.flags, self.flags and self.flags.plugin
        return {
            name: getattr(part, name)
            for part in parts
            if part
            for name in part.model_fields_set & Options.model_fields.keys()
        }


def read_plugin_file(path: Path) -> PluginFile:
    try:
        return validate(PluginFile, read_yaml(path))
    except InputError as error:
        raise InputError(f"{path}: {fault}" for fault in error.faults) from None
