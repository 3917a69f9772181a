"""Downloads from a web server on loopback, and what they cost other claims.

It serves a random 1 GiB file from `busybox httpd` on loopback. Four namespaces download it at once
while hypervisor claims are prepared. The first claim is a median of 5, and the later claim of 500.
`sha256sum` reads the file again, while the agent hashes it as it arrives.
"""

import hashlib
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import cycle
from pathlib import Path
from statistics import median

from benchmarks.node import Node
from benchmarks.plugin import Plugin
from benchmarks.server import Server
from benchmarks.sizes import Sizes
from benchmarks.table import Line, compared, mebibytes, percentile
from benchmarks.turns import in_turns
from dra_driver.kube.resources import DOMAINS
from dra_driver.model.errors import ClaimError
from dra_driver.model.names import Json
from dra_driver.testing.node import SimulatedNode, wait_for
from tests.support.rig import free_port, new_namespace, page

_DOWNLOADS = 4
_SCRIPT = 'curl --fail --silent --noproxy "*" -o "$1" "$0" && sha256sum "$1" && sync "$1"'
_MAX_EXTRA_MEMORY = 16 * 2**20


def measure(server: Server, sizes: Sizes) -> Iterator[Line]:
    if not shutil.which("curl"):
        yield Line("Artifacts", "not measured: it needs curl")
        return
    with served_file(sizes.artifact_bytes) as artifact, Node(server, sizes) as node:
        settings = {"sources": [{"prefix": artifact["url"]}], "minFreePercent": 0}
        SimulatedNode.configure(node, kinds={"domain": {"artifacts": settings}})
        agent = node.serve()
        yield from _during_downloads(node, agent, artifact, sizes)

        ours = partial(first_claim, node, agent, artifact)
        sides = ours, partial(by_hand, node, _SCRIPT, artifact)
        times = map(median, in_turns(sides, range(sizes.downloads)))
        name = f"The first claim for an artifact of {mebibytes(artifact['size'])}"
        yield compared(name, *times, "`curl`, `sha256sum` and `sync`", 1.2)

        _, claim = new_tenant(node, artifact)
        node.domain("plain")
        sides = [partial(_cycle, agent, each) for each in (claim, node.domain_claim("plain"))]
        times = map(median, in_turns(sides, range(sizes.prepares_under_load)))
        yield compared("A later claim for it", *times, "one in a Domain with no artifact", 1.2)


def _during_downloads(node: Node, agent: Plugin, artifact: Json, sizes: Sizes) -> Iterator[Line]:
    sides, others = [agent.cycle, node.serve_floor().cycle], node.claims(sizes.claims)
    in_turns(sides, others)  # to warm up
    node.settle()
    memory = [node.private_bytes()]
    with downloading(node, agent, artifact, _DOWNLOADS) as waiting:

        def until_one_ends() -> Iterator[Json]:
            for claim in cycle(others):
                yield claim
                memory.append(node.private_bytes())
                if any(download.done() for download in waiting):
                    return

        ours, base = in_turns(sides, until_one_ends())
    yield Line(
        f"Private memory during {_DOWNLOADS} downloads",
        f"at most {mebibytes(max(memory))}; when idle, {mebibytes(memory[0])}",
        f"at most {mebibytes(_MAX_EXTRA_MEMORY)} more",
        max(memory) - memory[0] <= _MAX_EXTRA_MEMORY,
    )
    name = "A hypervisor's Prepare meanwhile, p99"
    yield compared(name, percentile(ours, 99), percentile(base, 99), "the floor", 3)


@contextmanager
def downloading(
    node: Node, agent: Plugin, artifact: Json, count: int
) -> Iterator[Sequence[Future[object]]]:
    """Have this many namespaces download the file at once, and remove them all afterwards."""
    tenants = [new_tenant(node, artifact) for _ in range(count)]
    with ThreadPoolExecutor(count) as pool:
        waiting = [pool.submit(prepare_patiently, agent, claim) for _, claim in tenants]
        yield waiting
        for download in waiting:
            download.result()
    remove(node, agent, *tenants)


def new_tenant(node: Node, artifact: Json) -> tuple[Json, Json]:
    """Return a Domain and a claim in a new namespace, which has to download its own copy."""
    node.namespace = new_namespace(node.api)
    return node.domain(artifacts=[artifact]), node.domain_claim()


def remove(node: Node, agent: Plugin, *tenants: tuple[Json, Json]) -> None:
    for domain, claim in tenants:
        agent.unprepare(claim)
        node.api.call("DELETE", node.api.path_of(DOMAINS, domain))
    wait_for("the files to be removed", lambda: not (node.state / "artifacts").exists())
    os.sync()


def prepare_patiently(agent: Plugin, claim: Json) -> None:
    while True:
        try:
            agent.prepare(claim)
            return
        except ClaimError as error:
            if "which goes on" not in str(error):
                raise


def _cycle(agent: Plugin, claim: Json, _: int) -> float:
    return agent.cycle(claim)


def first_claim(node: Node, agent: Plugin, artifact: Json, _: int) -> float:
    tenant = new_tenant(node, artifact)
    started = time.perf_counter()
    prepare_patiently(agent, tenant[1])
    seconds = time.perf_counter() - started
    remove(node, agent, tenant)
    return seconds


def by_hand(node: Node, script: str, artifact: Json, _: int) -> float:
    copy, started = node.root / "by-hand", time.perf_counter()
    subprocess.run(["sh", "-c", script, artifact["url"], copy], check=True, capture_output=True)
    seconds = time.perf_counter() - started
    copy.unlink()
    os.sync()
    return seconds


@contextmanager
def served_file(size: int) -> Iterator[Json]:
    """The file is random, so that it has no holes."""
    with tempfile.TemporaryDirectory() as directory, Path(directory, "disk").open("wb") as file:
        subprocess.run(["head", f"--bytes={size}", "/dev/urandom"], stdout=file, check=True)
        os.fsync(file.fileno())
        with served(Path(file.name)) as artifact:
            yield artifact


def entry(file: Path, url: str) -> Json:
    with file.open("rb") as content:
        digest = hashlib.file_digest(content, "sha256").hexdigest()
    return {"name": "disk", "url": url, "sha256": digest, "size": file.stat().st_size}


@contextmanager
def served(file: Path) -> Iterator[Json]:
    port = free_port()
    httpd = subprocess.Popen(["busybox", "httpd", "-fp", f"127.0.0.1:{port}", "-h", file.parent])
    try:
        wait_for("the web server", lambda: page(port, "/")[0])
        yield entry(file, f"http://127.0.0.1:{port}/{file.name}")
    finally:
        httpd.kill()
        httpd.wait()
