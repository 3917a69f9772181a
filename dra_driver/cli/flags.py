"""The flags that commands share. None has a default here, so that the file can supply one."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])

_FLAGS = {
    "config": ("DRA_CONFIG", "FILE", "The config file."),
    "node-name": ("NODE_NAME", "NAME", "This node's name. Default: the host name."),
    "kubeconfig": ("KUBECONFIG", "FILE", "Default: the pod's service account."),
    "host-root": (
        "DRA_HOST_ROOT",
        "DIR",
        "Where the host's dev, sys, proc and run are. Default: /",
    ),
    "kubelet-dir": ("DRA_KUBELET_DIR", "DIR", "The kubelet's root. Default: /var/lib/kubelet"),
    "device-plugin-dir": (
        "DRA_DEVICE_PLUGIN_DIR",
        "DIR",
        "Where the classic sockets are. Default: device-plugins in the kubelet's root.",
    ),
    "cdi-dir": ("DRA_CDI_DIR", "DIR", "Where CDI specs go. Default: /var/run/cdi"),
    "http-address": (
        "DRA_HTTP_ADDRESS",
        "HOST:PORT",
        "Serves /healthz, /readyz and /metrics. Default: off.",
    ),
    "log-format": ("DRA_LOG_FORMAT", "text|json", "Default: text."),
    "log-level": ("DRA_LOG_LEVEL", "LEVEL", "debug, info, warning or error. Default: info."),
}


def flags(*names: str) -> Callable[[F], F]:
    """These flags, or all of them if none is named."""

    def decorate(command: F) -> F:
        for name in reversed(names or tuple(_FLAGS)):
            variable, metavar, text = _FLAGS[name]
            command = click.option(
                f"--{name}", envvar=variable, show_envvar=True, metavar=metavar, help=text
            )(command)
        return command

    return decorate


output_flag = click.option(
    "-o",
    "--output",
    type=click.Choice(["text", "json"], case_sensitive=False),
    default="text",
    help="Text for people, JSON for programs.",
)
