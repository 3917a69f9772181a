"""The effective config. An option beats its variable, which beats NVIDIA's file.

The node's labels choose among such files, and can pause the kind.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from dra_driver.kinds.nvidia.gpu import options
from dra_driver.kinds.nvidia.gpu.options import CleanedPath, Options, Sharing, from_variables
from dra_driver.sdk import ExclusiveSettings, InputError, Node, quoted
from dra_driver.sdk.cluster import OwnNode
from dra_driver.sdk.settings import GoSchema, read_yaml, suggestion, validate

CONFIG_LABEL = "nvidia.com/device-plugin.config"
_DEPLOY = "nvidia.com/gpu.deploy.device-plugin"
_MIG_STATE = "nvidia.com/mig.config.state"


def _key(name: str) -> Any:
    """Each field is named for the option that it sets, which is not always its key."""
    return Field(None, alias=name)


class _Plugin(GoSchema):
    pass_device_specs: bool | None = None
    device_list_strategy: options.ListStrategies | None = None
    device_id_strategy: options.IdStrategy | None = _key("deviceIDStrategy")
    cdi_annotation_prefix: options.AnnotationPrefix | None = None
    nvidia_cdi_hook_path: CleanedPath | None = _key("nvidiaCTKPath")
    driver_root_ctr_path: CleanedPath | None = _key("containerDriverRoot")
    shared_devices_allocation_policy: options.AllocationPolicy | None = None


class _Flags(GoSchema):
    mig_strategy: options.MigStrategy | None = None
    fail_on_init_error: bool | None = None
    mps_root: CleanedPath | None = None
    driver_root: CleanedPath | None = _key("nvidiaDriverRoot")
    dev_root: CleanedPath | None = _key("nvidiaDevRoot")
    sysfs_root: CleanedPath | None = None
    gdrcopy_enabled: bool | None = None
    gds_enabled: bool | None = None
    mofed_enabled: bool | None = None
    device_discovery_strategy: options.DiscoveryStrategy | None = None
    plugin: _Plugin | None = None
    # GPU Feature Discovery's own.
    gfd: dict[str, Any] | None = None
    use_node_feature_api: bool | None = _key("useNodeFeatureAPI")


class _Imex(GoSchema):
    imex_channel_ids: options.ChannelIds | None = _key("channelIDs")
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


def _read_plugin_file(path: Path) -> PluginFile:
    try:
        return validate(PluginFile, read_yaml(path))
    except InputError as error:
        raise InputError(f"{path}: {fault}" for fault in error.faults) from None


@dataclass(frozen=True)
class Config:
    options: Options
    file: Path | None
    written: PluginFile


class NvidiaGpuSettings(Options, ExclusiveSettings):
    def over(self, environ: Mapping[str, str]) -> Options:
        """The options and the variables, which between them say where the file is."""
        options = Options().model_copy(update=from_variables(environ) | self.given())
        if options.config_file and options.config_directory:
            raise InputError(["configFile and configDirectory are both set: keep one"])
        return options

    def check(self, environ: Mapping[str, str]) -> None:
        """NVIDIA's files are checked if they are on this machine: they may be on the nodes only."""
        options = self.over(environ)
        faults: list[str] = []
        files: list[Path | None] = [None]
        if options.config_file:
            files = [Path(options.config_file)] if os.path.exists(options.config_file) else []
        elif directory := options.config_directory:
            files = [*_files_in(directory).values()] if os.path.exists(directory) else []
        for file in files:
            try:
                effective_config(options, file)
            except InputError as error:
                faults += error.faults
        if faults:
            raise InputError(faults)


def effective_config(options: Options, file: Path | None) -> Config:
    written = _read_plugin_file(file) if file else PluginFile()
    merged = Options().model_copy(update=written.options() | options.given())
    if faults := contradictions(merged):
        raise InputError(f"{file}: {fault}" if file else fault for fault in faults)
    return Config(merged, file, written)


def contradictions(options: Options) -> list[str]:
    faults = []
    if options.sharing.mps and options.mig_strategy == "mixed":
        faults.append("sharing.mps can't be used with migStrategy mixed: use timeSlicing")
    if options.sharing.mps and not options.mps_root:
        faults.append("sharing.mps needs mpsRoot: set it, usually to /run/nvidia/mps")
    return faults


def _choose_file(options: Options, label: str) -> Path | None:
    """The node's label picks one of a directory's files, as with NVIDIA's config manager."""
    if not options.config_directory:
        return Path(options.config_file) if options.config_file else None
    files = _files_in(options.config_directory)
    if name := label or options.default_config:
        if name not in files:
            raise InputError(
                [
                    f"{CONFIG_LABEL if label else 'defaultConfig'}: {quoted(name)} is not in "
                    f"{options.config_directory}: {suggestion(name, files)}"
                ]
            )
        return files[name]
    for fallback in options.fallback_strategies:
        if fallback == "named" and "default" in files:
            return files["default"]
        if fallback == "single" and len(files) == 1:
            return next(iter(files.values()))
        if fallback == "empty":
            return None
    raise InputError(
        [
            f"nothing chooses among the {len(files)} files in {options.config_directory}: "
            f"label the node {CONFIG_LABEL}, or set defaultConfig"
        ]
    )


def _files_in(directory: str) -> dict[str, Path]:
    try:
        paths = sorted(Path(directory).iterdir())
    except OSError as error:
        raise InputError([f"{directory}: can't be read: {error.strerror}"]) from None
    # A ConfigMap volume keeps its own folders and links under names that start with two dots.
    return {path.name: path for path in paths if path.is_file() and not path.name.startswith("..")}


def read_config(
    settings: NvidiaGpuSettings, node: Node, label: str | None, old: Config | None
) -> Config:
    """`label` is None until the API server has told it. `old` is the last config that was good."""
    options = settings.over(node.environ)
    chosen = _remembered(node, label) if options.config_directory else ""
    config = effective_config(options, _choose_file(options, chosen))
    if old and old.file == config.file and config.written.empty and not old.written.empty:
        # As a file is for a moment while it is written in place.
        raise InputError([f"{config.file} is empty now: for the defaults, write `version: v1`"])
    socket, ours = config.options.kubelet_socket, node.classic_dir / "kubelet.sock"
    if socket and Path(socket) != ours:
        fix = "set the agent's --device-plugin-dir, which holds for every kind"
        raise InputError([f"kubeletSocket (KUBELET_SOCKET) is {socket}, not {ours}: {fix}"])
    return config


def _remembered(node: Node, label: str | None) -> str:
    """After a reboot, the same ids have to be back before the API server may be."""
    path, notes = node.state.root / "nvidia-gpu/config-label", node.state.notes
    with notes.locked("GPU config label"):
        if label is not None:
            notes.write(path, label.encode())
        if (stored := notes.read(path)) is None:
            raise InputError([f"the API server has not yet told this node's {CONFIG_LABEL}"])
        return stored.decode()


@dataclass(frozen=True)
class Labels:
    config: str | None  # None: not known, because the API server has not answered yet
    pause: str | None = None  # the label that asks every NVML client to let go


def read_labels(own: OwnNode | None) -> Labels:
    if own is None:
        return Labels("")
    if (facts := own.facts) is None:
        return Labels(None)
    labels, pause = facts.labels, None
    # "false" is no pause: it is how an admin takes NVIDIA's plugin off the node. MIG Manager then
    # leaves that label alone, and only its own state tells that it is at work.
    if "paused-for-" in labels.get(_DEPLOY, ""):
        pause = f"{_DEPLOY}={labels[_DEPLOY]}"
    elif labels.get(_MIG_STATE) == "pending":
        pause = f"{_MIG_STATE}=pending"
    return Labels(labels.get(CONFIG_LABEL, ""), pause)
