"""A served socket that never takes or removes another's by accident.

grpcio replaces a live socket when it binds, and unlinks the path when it stops, whoever has it by
then. So it binds a private name, which is then renamed into place.
"""

import asyncio
import os
import time
import zlib
from collections.abc import Sequence
from pathlib import Path

import grpc

from dra_driver.agent.kubelet.rpc import target
from dra_driver.model.errors import DriverError

MAX_PATH_LENGTH = 107
_LAST_WRITE = 2.0
_POLL = 2.0  # how often a socket is looked for
_EAGER_POLL = 0.5


def until_next_poll(*, eager: bool = False) -> float:
    """All polls fall on the same instants, since waking up is most of what an idle agent does."""
    period = _EAGER_POLL if eager else _POLL
    return period - time.monotonic() % period


def identity(path: Path) -> tuple[int, int] | None:
    """Tells a socket from a later one at the same path, even if it has the same inode number."""
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_ino, found.st_mtime_ns


def check_length(path: Path) -> None:
    if len(os.fsencode(path)) > MAX_PATH_LENGTH:
        raise DriverError(
            f"socket path {path} is over {MAX_PATH_LENGTH} bytes: use a shorter --kubelet-dir"
        )


class ServedSocket:
    def __init__(self, path: Path, instance: int, services: Sequence[grpc.GenericRpcHandler]):
        self.path = path
        # The kubelet's plugin watcher skips names that start with a dot.
        self._private = path.with_name(f".{instance}{zlib.crc32(path.name.encode()):08x}")
        self._services = services
        self._server: grpc.aio.Server | None = None
        self._identity: tuple[int, int] | None = None

    @property
    def intact(self) -> bool:
        return self._identity is not None and identity(self.path) == self._identity

    async def open(self) -> None:
        await self.close()
        check_length(self.path)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        server = grpc.aio.server(handlers=self._services)
        try:
            server.add_insecure_port(target(self._private))
        except RuntimeError:
            raise DriverError(f"can't bind a socket in {self.path.parent}") from None
        self._server = server
        await server.start()
        self._identity = identity(self._private)
        self._private.rename(self.path)

    async def close(self, grace: float | None = None) -> None:
        if self.intact:
            self.path.unlink(missing_ok=True)
        server, self._server, self._identity = self._server, None, None
        if server:
            # grpcio waits for its last write, which never ends if a client has stopped reading.
            stopping = asyncio.ensure_future(server.stop(grace))
            await asyncio.wait([stopping], timeout=(grace or 0) + _LAST_WRITE)
