"""Kubeconfig files, merged as kubectl merges them.

The `kubernetes` package's own merge takes the last file's current context, and looks for a user's
certificate beside the file that has the cluster.
"""

import errno
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import yaml

from dra_driver.infra.files import rewrite
from dra_driver.model.errors import DriverError, quoted
from dra_driver.model.names import Json

_YAML_HINT = "if the line looks right, check it for tabs and no-break spaces"
_PATH_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


@dataclass(frozen=True)
class Entry:
    """A cluster, context or user, with the file that it came from."""

    stored: Json  # a part of `document`
    document: Json
    file: Path

    @property
    def fields(self) -> Json:
        """Those that are set, with absolute paths. To kubectl an empty field is an absent one."""
        fields = {key: value for key, value in self.stored.items() if value}
        return fields | {key: self.locate(fields[key]) for key in _PATH_FIELDS if key in fields}

    def locate(self, path: str) -> str:
        return os.path.abspath(self.file.parent / path)

    def save(self) -> None:
        """Write `stored` back, unless the file is a pipe or is read-only."""
        if not os.access(self.file, os.W_OK):
            return
        content = yaml.safe_dump(self.document, sort_keys=False).encode()
        try:
            rewrite(self.file, content)
        except OSError as error:
            # A file that is mounted by itself, or is in a closed directory, can't be replaced.
            if error.errno in (errno.EBUSY, errno.EROFS, errno.EACCES, errno.EPERM):
                with suppress(OSError):
                    self.file.write_bytes(content)


@dataclass(frozen=True)
class Context:
    name: str
    namespace: str
    cluster: Entry
    user: Entry


def find_context(files: Sequence[str], name: str | None) -> Context:
    """The named context, or else the current one. The first file to set anything wins."""
    documents = {Path(file): _read(file) for file in files}
    current = (document.get("current-context") for document in documents.values())
    name = name or str(next(filter(None, current), ""))
    contexts = _merge(documents, "context")
    if name not in contexts:
        fault = f"it has no context {quoted(name)}" if name else "it has no current context"
        raise DriverError(f"{fault}: pass --context with one of {quoted(list(contexts))}")
    context = contexts[name]
    cluster_name, user_name = (str(context.fields.get(key, "")) for key in ("cluster", "user"))
    cluster = _merge(documents, "cluster").get(cluster_name)
    if not (cluster and cluster.fields.get("server")):
        raise DriverError(
            f"it has no server for cluster {quoted(cluster_name)}, which context {quoted(name)} "
            "names: set one with `kubectl config set-cluster`"
        )
    anonymous = Entry({}, context.document, context.file)
    user = _merge(documents, "user").get(user_name, anonymous)
    return Context(name, str(context.fields.get("namespace", "default")), cluster, user)


def _read(file: str) -> Json:
    try:
        # Unlike PyYAML's own parser, libyaml takes JSON that is indented with tabs.
        return yaml.load(Path(file).read_bytes(), yaml.CSafeLoader) or {}
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise DriverError(f"{file}{line}: {error.problem}: {_YAML_HINT}") from None
    except yaml.YAMLError:
        raise DriverError(f"{file} is not text: save it as UTF-8") from None


def _merge(documents: dict[Path, Json], kind: str) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    for file, document in documents.items():
        for item in document.get(f"{kind}s") or []:
            name = str(item.get("name") or "")
            entries.setdefault(name, Entry(item.get(kind) or {}, document, file))
    return entries
