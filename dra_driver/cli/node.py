"""What the commands that look at a node share."""

import os
from collections.abc import Coroutine, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from dra_driver.cli.flags import flags
from dra_driver.model.errors import DriverError, describe

if TYPE_CHECKING:
    from dra_driver.config.loading import Config

T = TypeVar("T")

node_flags = flags(
    "config", "node-name", "host-root", "kubelet-dir", "device-plugin-dir", "cdi-dir"
)


def quiet_grpc() -> None:
    """Before grpcio is imported: it remarks on every socket that closes, and on every fork."""
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")


def node_config(file: str | None, given: Mapping[str, str | None]) -> "Config":
    quiet_grpc()
    from dra_driver.config.loading import load_config

    return load_config(Path(file) if file else None, given, os.environ)


def look(work: Coroutine[Any, Any, T]) -> T:
    import asyncio

    try:
        return asyncio.run(work)
    except PermissionError as error:
        raise DriverError(f"can't read {error.filename}: run as root") from None
    except OSError as error:
        raise DriverError(f"can't read this node's state: {describe(error)}") from None
