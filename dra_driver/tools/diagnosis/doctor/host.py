"""The host's configuration files and processes, as its own programs would find them."""

import errno
import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from dra_driver.infra.files import read_regular
from dra_driver.model.host import Host

_MAX_FILE_BYTES = 1024 * 1024
_MAX_LINKS = 40


def resolve(host: Host, path: str) -> Path:
    """Follow links within the host's root, so that /var/run leads to its /run and not to ours."""
    resolved, pending, links = "/", path.split("/"), 0
    while pending:
        step = posixpath.normpath(posixpath.join(resolved, pending.pop(0)))
        if links < _MAX_LINKS and step != "/" and os.path.islink(host.path(step)):
            target = os.readlink(host.path(step))
            resolved = "/" if target.startswith("/") else resolved
            pending, links = target.split("/") + pending, links + 1
        else:
            resolved = step
    return host.path(resolved)


def exists(host: Host, path: str) -> bool:
    return os.path.exists(resolve(host, path))


def read_text(host: Host, path: str) -> str | None:
    """None if there is no such file. One that can't be read in full raises an OSError."""
    content = read_regular(resolve(host, path), _MAX_FILE_BYTES + 1)
    if content and len(content) > _MAX_FILE_BYTES:  # its end may overrule its start
        raise OSError(errno.EFBIG, os.strerror(errno.EFBIG), path)
    return None if content is None else content.decode("utf-8-sig")


def glob(host: Host, pattern: str) -> list[str]:
    """The matches, as the host's paths, in the order in which their programs apply them."""
    directory = posixpath.dirname(pattern.partition("*")[0])
    base = resolve(host, directory)
    matches = base.glob(posixpath.relpath(pattern, directory))
    return sorted(posixpath.join(directory, match.relative_to(base)) for match in matches)


@dataclass(frozen=True)
class Process:
    directory: str
    arguments: list[str]

    def flag(self, name: str) -> str | None:
        """Its value, given as `--name value` or `--name=value`."""
        words = [part for argument in self.arguments for part in argument.split("=", 1)]
        return next((value for word, value in pairwise(words) if word == name), None)


def processes(host: Host, program: str) -> Iterator[Process]:
    """Those that run the program, by themselves or through an interpreter."""
    with suppress(OSError):
        for entry in host.path("/proc").glob("[0-9]*"):
            arguments = (host.read(f"/proc/{entry.name}/cmdline") or "").split("\0")
            if program in (word.rpartition("/")[2] for word in arguments[:2]):
                yield Process(f"/proc/{entry.name}", arguments)


def host_processes(host: Host, program: str) -> Iterator[Process]:
    """Leaves out those in a PID namespace of their own, such as the kubelet of a kind cluster."""
    for process in processes(host, program):
        status = host.read(f"{process.directory}/status") or ""
        if not re.search(r"^NSpid:[ \t]+[0-9]+[ \t]+[0-9]", status, re.MULTILINE):
            yield process
