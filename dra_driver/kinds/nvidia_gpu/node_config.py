"""The config that this node should have now, by its label and its files."""

from pathlib import Path

from dra_driver.kinds.nvidia_gpu.config import (
    CONFIG_LABEL,
    Config,
    NvidiaGpuSettings,
    choose_file,
    effective_config,
)
from dra_driver.model.errors import InputError
from dra_driver.sdk.interface import Node


def read_config(
    settings: NvidiaGpuSettings, node: Node, label: str | None, old: Config | None
) -> Config:
    """`label` is None until the API server has told it. `old` is the last config that was good."""
    options = settings.over(node.environ)
    chosen = _remembered(node, label) if options.config_directory else ""
    config = effective_config(options, choose_file(options, chosen))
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
