"""What the largest objects that a tenant can store cost the controller and the agent.

It stores the largest Domains, pods and claims that the API server takes, and prepares up to 12
claims. It reads each process's peak resident memory, which includes code. One controller watches
the objects arrive, and another lists them.
"""

from collections.abc import Iterator

from benchmarks import usage
from benchmarks.node import Node, hold, pod_environ
from benchmarks.server import Server
from benchmarks.sizes import Sizes
from benchmarks.table import Line, mebibytes
from dra_driver.kube.resources import CLAIM_TEMPLATES, CLAIMS, DOMAINS, PODS
from dra_driver.model.names import Json
from dra_driver.testing.node import Process, wait_for
from tests.support.members import status

_CLAIMS = 12
_MAX_EXTRA_MEMORY = 32 * 2**20
_TIMEOUT = 300
_AT_ONCE = {"gracePeriodSeconds": 0}


def measure(server: Server, sizes: Sizes) -> Iterator[Line]:
    size, many = sizes.large_bytes, sizes.large_domains
    empty = [{}] * (size // len("{},"))
    request = {"name": "a", "exactly": {"deviceClassName": "a", "x": empty}}
    keys = {f"k{number}": "" for number in range(size // len('"k12345":"","f:k12345":{},'))}
    inputs: dict[str, tuple[int, Json, Json]] = {
        f"{many} Domains with {size / 1e6:g} MB of parameters": (many, _config("x" * size), {}),
        f"3 Domains with {len(empty):,} empty objects": (3, {"requests": [request]}, {}),
        f"{many} Domains just inside the template's limit": (
            many,
            {"config": _config(empty[:3300])["config"] * 25},
            {},
        ),
        f"3 Domains, pods and claims with {len(keys):,} labels": (3, {}, keys),
    }
    base = _peaks(server, sizes, 3, {}, {})
    for name, (count, template, labels) in inputs.items():
        peaks = _peaks(server, sizes, count, template, labels)
        yield Line(
            f"Peak memory of the controller and the agent, with {name}",
            f"{_both(peaks)}; with small ones, {_both(base)}",
            f"each at most {mebibytes(_MAX_EXTRA_MEMORY)} more",
            all(peak - small <= _MAX_EXTRA_MEMORY for peak, small in zip(peaks, base, strict=True)),
        )


def _config(value: object) -> Json:
    return {"config": [{"opaque": {"driver": "example.com", "parameters": {"x": value}}}]}


def _both(peaks: tuple[int, int]) -> str:
    return " and ".join(map(mebibytes, peaks))


def _peaks(
    server: Server, sizes: Sizes, many: int, template: Json, labels: Json
) -> tuple[int, int]:
    """One controller sees the objects arrive in its watches, and the next one lists them."""
    with Node(server, sizes) as node:

        def start_controller(name: str) -> Process:
            environ = pod_environ(server, f"{node.name}-{name}")
            started = node.start("controller", f"--namespace={node.namespace}", environ=environ)
            wait_for("its first lists", lambda: "watching" in started.log, _TIMEOUT)
            return started

        def peak_until_idle(controller: Process, name: str) -> int:
            """A namespace's Domains are handled in order, so a new one's status comes last."""
            last = node.domain(name)
            wait_for("a status", lambda: status(node, last), _TIMEOUT)
            peak = usage.peak_bytes(controller.process.pid)
            controller.stop()
            return peak

        plugin, watcher = node.serve(), start_controller("first")
        domains = [_domain(node, f"lab-{number}", template, labels) for number in range(many)]
        claims = node.claims(min(_CLAIMS, sizes.claims), domains)
        hold(plugin, claims)
        for claim in claims[:many] if labels else ():
            node.api.patch(CLAIMS, claim, {"metadata": {"labels": labels}})
            node.pod(claim["metadata"]["name"], labels=labels)
        plugin.prepare_at_once(claims)  # A claim with so many labels is read, and refused.
        watching = peak_until_idle(watcher, "after-the-watch")
        listing = peak_until_idle(start_controller("second"), "after-the-list")
        node.settle()
        agent = usage.peak_bytes(node.agent.process.pid)
        for domain in domains:  # or the next controller would list them too
            node.api.call("DELETE", node.api.path_of(DOMAINS, domain))
        for resource in (PODS, CLAIM_TEMPLATES):
            node.api.call("DELETE", node.api.path(resource, node.namespace), _AT_ONCE)
        return max(watching, listing), agent


def _domain(node: Node, name: str, template: Json, labels: Json) -> Json:
    metadata = {"namespace": node.namespace, "name": name}
    body = {"apiVersion": "dra.hypervisor/v1alpha1", "kind": "Domain"}
    spec = {"claimTemplate": {"name": name, **template}}
    node.api.create(DOMAINS, body | {"metadata": metadata | {"labels": labels}, "spec": spec})
    return {"metadata": metadata}
