"""A directory whose files change all at once, the way a ConfigMap volume's do.

    settings.json -> ..data/settings.json
    ..data        -> ..3f9c1a22            one rename switches every file
    ..3f9c1a22/settings.json

The directory itself is never replaced, so a container that has it mounted sees each update.
"""

import os
import secrets
from collections.abc import Iterator, Mapping
from pathlib import Path

from dra_driver.infra import files

_CURRENT = "..data"

# By relative path: bytes to write, a file to hard-link, or None for a directory.
Contents = Mapping[str, bytes | Path | None]


def projected(directory: Path) -> dict[str, Path | None]:
    """What the directory shows now, in a form that `project` links from."""
    return dict(_walk(directory / _CURRENT))


def _walk(directory: Path, prefix: str = "") -> Iterator[tuple[str, Path | None]]:
    try:
        entries = list(os.scandir(directory))
    except OSError:
        return
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            yield prefix + entry.name, None
            yield from _walk(directory / entry.name, f"{prefix}{entry.name}/")
        else:
            yield prefix + entry.name, directory / entry.name


def project(directory: Path, contents: Contents, *, durable: bool = False) -> None:
    """Make the directory show exactly these contents. The caller holds its lock."""
    files.make_directory(directory, durable=durable)
    old = projected(directory)
    if old.keys() != contents.keys() or not all(_same(old[name], contents[name]) for name in old):
        _switch(directory, _write_version(directory, contents, old, durable), durable)
    _tidy(directory, {name.partition("/")[0] for name in contents})


def _same(old: Path | None, new: bytes | Path | None) -> bool:
    if old is None or new is None:
        return old is new
    return files.has_content(old, new) if isinstance(new, bytes) else old.samefile(new)


def _write_version(
    directory: Path, contents: Contents, old: Mapping[str, Path | None], durable: bool
) -> Path:
    version = directory / f"..{secrets.token_hex(4)}"
    version.mkdir()
    try:
        for name, content in sorted(contents.items()):
            before = old.get(name)
            if content is None:
                (version / name).mkdir()
            elif isinstance(content, Path):
                os.link(content, version / name)
            elif before and _same(before, content):
                os.link(before, version / name)
            else:
                files.create(version / name, content, durable=durable)
        if durable:
            for name in ["", *(name for name, content in contents.items() if content is None)]:
                files.sync_directory(version / name)
    except OSError:
        files.remove(version)
        raise
    return version


def _switch(directory: Path, version: Path, durable: bool) -> None:
    link = directory / f"{version.name}{files.TEMPORARY}"
    link.symlink_to(version.name)
    link.rename(directory / _CURRENT)
    if durable:
        files.sync_directory(directory)


def _tidy(directory: Path, top_level: set[str]) -> None:
    """Link what is new; drop what is gone, old versions, and whatever a crash left."""
    present = set(files.names_in(directory))
    for name in top_level - present:
        (directory / name).symlink_to(f"{_CURRENT}/{name}")
    for name in present - top_level - {_CURRENT, os.readlink(directory / _CURRENT)}:
        if name.startswith("..") or (directory / name).is_symlink():
            files.remove(directory / name)
