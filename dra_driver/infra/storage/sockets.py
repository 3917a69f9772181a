"""Tells a live socket from the file that a dead process left."""

import socket
from collections.abc import Iterable
from pathlib import Path


def is_listening(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(str(path))
        except BlockingIOError:
            return True  # its backlog is full
        except OSError:
            return False
        return True


def first_listening(directory: Path, names: Iterable[str]) -> Path | None:
    return next(filter(is_listening, (directory / name for name in names)), None)
