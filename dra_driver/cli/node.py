"""What the commands that look at a node share."""

import asyncio
import os
from collections.abc import Coroutine, Mapping
from pathlib import Path
from typing import Any, TypeVar

from dra_driver.agent.config import Config, load_config
from dra_driver.cli.flags import flags
from dra_driver.model.errors import DriverError, describe

T = TypeVar("T")

node_flags = flags(
    "config", "node-name", "host-root", "kubelet-dir", "device-plugin-dir", "cdi-dir"
)


def node_config(file: str | None, given: Mapping[str, str | None]) -> Config:
    return load_config(Path(file) if file else None, given, os.environ)


def run_on_node(work: Coroutine[Any, Any, T]) -> T:
    """The work's result. A file that can't be read is a DriverError of one line."""
    try:
        return asyncio.run(work)
    except PermissionError as error:
        raise DriverError(f"can't read {error.filename}: run as root") from None
    except OSError as error:
        raise DriverError(f"can't read this node's state: {describe(error)}") from None
