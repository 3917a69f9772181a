"""The config file's keys. Those above `cleanupInterval` can be flags or variables too."""

import os
import socket
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from dra_driver.parsing.schema import ObjectName, Schema, Seconds, lowercase


def split_address(address: str) -> tuple[str | None, int]:
    host, colon, port = address.rpartition(":")
    if not (colon and port.isascii() and port.isdecimal() and int(port) < 2**16):
        raise ValueError('should be HOST:PORT, or ":8080" for every address')
    return host.strip("[]") or None, int(port)


def _address(address: str) -> str:
    if address:
        split_address(address)
    return address


def _absolute(path: object) -> object:
    if not isinstance(path, str) or not path or "\0" in path:
        raise ValueError("should be a path")
    return os.path.abspath(path)


Directory = Annotated[Path, BeforeValidator(_absolute)]
LogFormat = Annotated[Literal["text", "json"], BeforeValidator(lowercase)]
LogLevel = Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(lowercase)]


class ProcessConfig(Schema):
    """What the agent and the controller both take."""

    kubeconfig: str | None = None
    http_address: Annotated[str, AfterValidator(_address)] = ""
    log_format: LogFormat = "text"
    log_level: LogLevel = "info"


class DriverConfig(ProcessConfig):
    api_version: Literal["dra.hypervisor/v1alpha1"] = "dra.hypervisor/v1alpha1"
    kind: Literal["DriverConfig"] = "DriverConfig"

    node_name: ObjectName = Field(default_factory=lambda: socket.gethostname().lower())
    host_root: Directory = Path("/")
    kubelet_dir: Directory = Path("/var/lib/kubelet")
    device_plugin_dir: Directory | None = None
    cdi_dir: Directory = Path("/var/run/cdi")

    cleanup_interval: Seconds = 600.0
    rescan_interval: Seconds = 30.0
    wake_pods: bool = False
    kinds: dict[str, Any] | None = None  # each kind checks its own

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
)
