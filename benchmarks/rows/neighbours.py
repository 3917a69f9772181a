"""What one namespace's Domains cost the agent, and a hypervisor claim of another namespace.

It reads memory after editing 250 Domains in use. Each has 238 KiB, plus the copy that `kubectl
apply` puts in an annotation. It then times 500 hypervisor Prepares while four connections keep
editing 250 Domains of 256 KiB.
"""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle, islice

from benchmarks.client import in_parallel
from benchmarks.node import Node, hold
from benchmarks.plugin import Plugin
from benchmarks.server import Server
from benchmarks.sizes import Sizes
from benchmarks.table import Line, compared, mebibytes, percentile
from benchmarks.turns import in_turns
from dra_driver.kube.resources import DOMAINS
from dra_driver.model.names import Json
from dra_driver.testing.node import Process, wait_for
from tests.support.rig import new_namespace

_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_FULL = 256 * 1024 - 64  # leaves room for the keys and an edit
_FULL_WHEN_APPLIED = 238 * 1024  # the annotation has a limit too
_MAX_EXTRA_MEMORY = 16 * 2**20
_TIMEOUT = 300


def measure(server: Server, sizes: Sizes) -> Iterator[Line]:
    empty, full = (_memory_after_edits(server, sizes, size) for size in (0, _FULL_WHEN_APPLIED))
    yield Line(
        f"Private memory with {sizes.claims} full Domains, each edited",
        f"{mebibytes(full)}; with empty ones, {mebibytes(empty)}",
        f"at most {mebibytes(_MAX_EXTRA_MEMORY)} more",
        full - empty <= _MAX_EXTRA_MEMORY,
    )
    yield _prepare_beside_edits(server, sizes)


def _hold_domains(node: Node, plugin: Plugin, many: int, size: int, *, applied: bool) -> list[Json]:
    def create(number: int) -> Json:
        spec = {"files": {"data": "x" * size}}
        annotations = {_APPLIED: json.dumps({"spec": spec})} if applied else {}
        metadata = {"namespace": node.namespace, "name": f"lab-{number}"}
        body = {"apiVersion": "dra.hypervisor/v1alpha1", "kind": "Domain", "spec": spec}
        node.api.create(DOMAINS, body | {"metadata": metadata | {"annotations": annotations}})
        return {"metadata": metadata}

    domains = in_parallel(create, range(many))
    hold(plugin, node.claims(many, domains))
    return domains


def _memory_after_edits(server: Server, sizes: Sizes, size: int) -> int:
    with Node(server, sizes) as node:
        domains = _hold_domains(node, node.serve(), sizes.claims, size, applied=True)
        edit = {"spec": {"settings": {"v": "edited"}}}
        in_parallel(lambda domain: bool(node.api.patch(DOMAINS, domain, edit)), domains)
        shown = [*node.state.glob("claims/*/*/settings.json")]
        wait_for("the edits", lambda: all("edited" in path.read_text() for path in shown), _TIMEOUT)
        node.settle()
        return node.private_bytes()


def _prepare_beside_edits(server: Server, sizes: Sizes) -> Line:
    with Node(server, sizes) as node:
        agent, floor = node.serve(), node.serve_floor()
        claims = node.claims(sizes.claims)
        in_turns([agent.cycle, floor.cycle], claims)  # to warm up
        node.namespace = new_namespace(node.api)
        _hold_domains(node, agent, sizes.claims, _FULL, applied=False)
        with _editing(node, sizes.claims):
            chosen = islice(cycle(claims), sizes.prepares_under_load)
            ours, base = in_turns([agent.cycle, floor.cycle], chosen)
    name = f"Prepare, p99, while another namespace edits its {sizes.claims} full Domains"
    return compared(name, percentile(ours, 99), percentile(base, 99), "the floor", 3)


@contextmanager
def _editing(node: Node, many: int) -> Iterator[None]:
    """The editor is a process, so that it does not compete with the timing for Python's lock."""
    command = [sys.executable, "-m", "benchmarks.editor", node.namespace, str(many)]
    editor = Process(command, node.environ, node.root / "editor.log")
    node.processes.append(editor)
    editor.wait_for_log("editing")
    yield
    if editor.process.poll() is not None:
        raise RuntimeError(f"the editor stopped early: {editor.log}")
    editor.stop()
