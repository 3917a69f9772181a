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
    """Without one, the pod's service account."""
    http_address: Annotated[str, AfterValidator(_address)] = ""
    """`HOST:PORT` or `:PORT`, for the probes and metrics. Without one, they are off."""
    log_format: LogFormat = "text"
    """`json` is for log collectors."""
    log_level: LogLevel = "info"
    """The least severe lines to log."""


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
    """After a reboot, annotate the pods that wait for a claim, so that the kubelet tries at once.
    See [Reliability](reliability.md)."""
    keep_slots: bool = False
    """Publish a shared device as one device for each slot, even where the cluster has consumable
    capacity. See [Upgrading](install.md#to-kubernetes-136)."""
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
)
