"""The effective config. An option beats its variable, which beats NVIDIA's file."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from dra_driver.infra.parsing.schema import suggestion
from dra_driver.kinds.nvidia_gpu.options import Options, from_variables
from dra_driver.kinds.nvidia_gpu.plugin_file import PluginFile, read_plugin_file
from dra_driver.model.errors import InputError, quoted
from dra_driver.sdk.settings import ExclusiveSettings

CONFIG_LABEL = "nvidia.com/device-plugin.config"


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
    written = read_plugin_file(file) if file else PluginFile()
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


def choose_file(options: Options, label: str) -> Path | None:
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
