"""Downloads onto a real disk, with no agent around it."""

import asyncio
import io
import random
import subprocess
import sys
import uuid
from contextlib import redirect_stderr, redirect_stdout
from unittest import mock

import pytest

from dra_driver.cli import kubectl
from dra_driver.domains.artifacts.admission import key_of
from dra_driver.domains.artifacts.node_artifacts import NodeArtifacts
from dra_driver.domains.artifacts.settings import ArtifactSettings
from dra_driver.domains.artifacts.spec import Artifact
from dra_driver.domains.directories import DomainDirectories
from dra_driver.infra.schema import validate
from dra_driver.infra.state import DriverState
from dra_driver.model.claims import ObjectRef
from dra_driver.model.errors import ClaimError, TenantError

CONTENT = random.Random(1).randbytes(1_000_000)


class Node:
    """Each fetch is like a new agent's, which knows only what is on the disk."""

    def __init__(self, directory, prefix):
        self.state, self.prefix = DriverState(directory), prefix
        self.state.root.mkdir(parents=True)
        self.configure()

    def configure(self, source=None, **settings):
        usual = {"sources": [{"prefix": self.prefix} | (source or {})], "minFreePercent": 0}
        self.settings = validate(ArtifactSettings, usual | settings)

    def fetch(self, entry, namespace="ci"):
        async def fetch():
            artifacts = NodeArtifacts(DomainDirectories(self.state))
            artifacts.configure(self.settings)
            claim = ObjectRef(namespace, "guest", str(uuid.uuid4()))
            domain = ObjectRef(namespace, "pool", str(uuid.uuid4()))
            fetched = await artifacts.fetch(claim, {domain: [Artifact(**entry)]}, is_prepared=False)
            [found] = fetched[domain]
            return artifacts.cache.file(key_of(found, namespace))

        return asyncio.run(fetch())

    def content(self, entry, namespace="ci"):
        return self.fetch(entry, namespace).read_bytes()

    def mistake(self, entry, namespace="ci"):
        """The error, which must blame the Domain."""
        with pytest.raises(TenantError) as error:
            self.fetch(entry, namespace)
        return str(error.value)

    def fault(self, entry, namespace="ci"):
        """The error, which must not blame the Domain."""
        with pytest.raises(ClaimError) as error:
            self.fetch(entry, namespace)
        assert not isinstance(error.value, TenantError), error.value
        return str(error.value)

    def leave_part(self, entry, content):
        name = ".".join(filter(None, [entry["sha256"], entry.get("decompress"), "part"]))
        path = self.state.root / "artifacts/ci" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        return path

    def stored(self):
        """The length of each file in the cache, whole or not."""
        paths = self.state.root.glob("artifacts/*/*")
        return [path.stat().st_size for path in paths if path.suffix != ".json"]


def answer(status, body=b"", *, length=True, **headers):
    """A response as bytes, for `File.answers`."""
    headers |= {"Content_Length": len(body)} if length else {}
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {status} \r\nConnection: close\r\n{lines}\r\n".encode() + body


def artifact_command(*arguments):
    words = ["kubectl-dra", "artifact", *map(str, arguments)]
    with (
        mock.patch.object(sys, "argv", words),
        redirect_stdout(io.StringIO()) as out,
        redirect_stderr(io.StringIO()) as err,
        pytest.raises(SystemExit) as end,
    ):
        kubectl.main()
    return subprocess.CompletedProcess(words, end.value.code, out.getvalue(), err.getvalue())
