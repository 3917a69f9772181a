"""The host's configuration files, read as the host's own programs would find them."""

import errno
import os
import posixpath
from pathlib import Path

from dra_driver.infra.files import read_regular
from dra_driver.model.host import Host

MAX_FILE_BYTES = 1024 * 1024
MAX_LINKS = 40


def resolve(host: Host, path: str) -> Path:
    """Follow links within the host's root, so that /var/run leads to its /run and not to ours."""
    resolved, pending, links = "/", path.split("/"), 0
    while pending:
        step = posixpath.normpath(posixpath.join(resolved, pending.pop(0)))
        if links < MAX_LINKS and step != "/" and os.path.islink(host.path(step)):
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
    content = read_regular(resolve(host, path), MAX_FILE_BYTES + 1)
    if content and len(content) > MAX_FILE_BYTES:  # its end may overrule its start
        raise OSError(errno.EFBIG, os.strerror(errno.EFBIG), path)
    return None if content is None else content.decode("utf-8-sig")


def glob(host: Host, pattern: str) -> list[str]:
    """The matches, as the host's paths, in the order in which their programs apply them."""
    directory = posixpath.dirname(pattern.partition("*")[0])
    base = resolve(host, directory)
    matches = base.glob(posixpath.relpath(pattern, directory))
    return sorted(posixpath.join(directory, match.relative_to(base)) for match in matches)
