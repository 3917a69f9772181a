"""The time and memory of each command of `kubectl dra`, in a cluster whose pods all run.

Each node has 110 slots, an agent's pod from the chart, and 10 running pods with a claim each. One
pod on each node has the five Events of a recent start, and one for ten nodes is stuck. The pods'
statuses are shorter than a kubelet's, and no agent answers. The API server reads a list's later
pages from etcd, as it does before 1.34 and after a compaction. Each time is a median: of 11 runs on
a small cluster, and of 3 on a large one. Memory is the highest resident size.
"""

import signal
import subprocess
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click
import yaml

from benchmarks.hardware import Machine
from benchmarks.programs import BARE_PYTHON, Cost, Program, race
from benchmarks.scale.forms import FORMS
from benchmarks.scale.population import NO_TAINTS, add_classes, add_nodes
from benchmarks.server import Server
from benchmarks.sizes import Sizes
from benchmarks.table import Line, compared, markdown, mebibytes
from dra_driver.kube.resources import CLAIMS, DOMAINS, EVENTS, PODS
from dra_driver.model.errors import DriverError
from dra_driver.model.names import API_VERSION, DRIVER, Json
from dra_driver.testing.api_client import ApiClient
from tests.contract.real_server import RealServer
from tests.support.fixtures import REPOSITORY

_NAMESPACE = "default"
# On 1.34, a list's later pages come from the cache only until etcd is next compacted. Without this,
# the times would depend on whether that has happened.
_PAGES_FROM_ETCD = "ListFromCacheSnapshot=false"
_STARTING_EVENTS = ("Scheduled", "Pulling", "Pulled", "Created", "Started")
_MOST_SECONDS, _MOST_BYTES, _MOST_RATIO = 10, 200 * 2**20, 1.4
_COMMANDS = {  # with the exit status that each should have, and what kubectl shows of the same
    "claims -A": (0, "get resourceclaims,pods -A"),
    "devices": (0, "get nodes,resourceslices,resourceclaims -A -o json"),
    "explain vm-0-0": (0, "describe pod/vm-0-0 resourceclaim/vm-0-0"),
    "explain stuck-0": (1, "describe pod/stuck-0 resourceclaim/stuck-0"),
    "explain domain/lab": (1, "describe domain lab"),
    "explain -A": (1, "get pods,events -A"),
    "doctor": (0, "get nodes,daemonsets,resourceslices,deviceclasses -A"),
}
_REFUSED = {"type": "PodScheduled", "status": "False", "message": "cannot allocate all claims"}


def populate(api: ApiClient, nodes: int, claims: int) -> None:
    add_nodes(api, FORMS["slots"], nodes)
    add_classes(api)
    agent = _agent_template()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: _add_agent(api, agent, number), range(nodes)))
        list(pool.map(lambda number: _add_holder(api, *divmod(number, nodes)), range(claims)))
    for number in range(max(nodes // 10, 1)):
        pod, _ = _add_pod(api, f"stuck-{number}", f"mshv.{DRIVER}")
        api.patch(PODS, pod, {"status": {"conditions": [_REFUSED]}})
    domain: Json = {"metadata": {"namespace": _NAMESPACE, "name": "lab"}, "spec": {"size": 2}}
    domain |= {"apiVersion": API_VERSION, "kind": "Domain"}
    api.patch(DOMAINS, api.create(DOMAINS, domain), {"status": {"observedGeneration": 1}})


def _agent_template() -> Json:
    chart = subprocess.check_output(
        ["helm", "template", "dra-driver", REPOSITORY / "helm/dra-driver"]
    )
    [pool] = [one for one in yaml.safe_load_all(chart) if one and one["kind"] == "DaemonSet"]
    template: Json = pool["spec"]["template"]
    del template["spec"]["priorityClassName"]
    return template


def _add_agent(api: ApiClient, template: Json, number: int) -> None:
    metadata = template["metadata"] | {"namespace": "kube-system", "name": f"agent-{number}"}
    spec = template["spec"] | {"nodeName": f"node-{number:05}"}
    _mark_running(api, api.create(PODS, {"metadata": metadata, "spec": spec}))


def _mark_running(api: ApiClient, pod: Json) -> None:
    running = {"ready": True, "state": {"running": {}}}
    containers = [running | {"name": one["name"]} for one in pod["spec"]["containers"]]
    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    api.patch(PODS, pod, {"status": status | {"containerStatuses": containers}})


def _add_holder(api: ApiClient, slot: int, node_number: int) -> None:
    node = f"node-{node_number:05}"
    pod, claim = _add_pod(api, f"vm-{node_number}-{slot}", DRIVER, nodeName=node)
    result = {"request": "vm", "driver": DRIVER, "pool": node, "device": f"kvm-{slot}"}
    user = {"resource": "pods", "name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]}
    status = {"allocation": {"devices": {"results": [result]}}, "reservedFor": [user]}
    api.patch(CLAIMS, claim, {"status": status})
    _mark_running(api, pod)
    if slot == 0:  # Events last an hour, and this pod has started within it.
        for reason in _STARTING_EVENTS:
            _add_event(api, pod, reason)


def _add_event(api: ApiClient, pod: Json, reason: str) -> None:
    about = {key: pod["metadata"][key] for key in ("namespace", "name", "uid")} | {"kind": "Pod"}
    metadata = {"namespace": _NAMESPACE, "generateName": f"{about['name']}."}
    event = {"type": "Normal", "reason": reason, "message": f"{reason} container main"}
    api.create(EVENTS, {"metadata": metadata, "involvedObject": about} | event)


def _add_pod(api: ApiClient, name: str, device_class: str, **more: str) -> tuple[Json, Json]:
    metadata = {"namespace": _NAMESPACE, "name": name}
    requests = [{"name": "vm", "exactly": {"deviceClassName": device_class}}]
    claim = api.create(CLAIMS, {"metadata": metadata, "spec": {"devices": {"requests": requests}}})
    container = {"name": "main", "image": "none", "resources": {"claims": [{"name": "vm"}]}}
    spec = {
        "containers": [container],
        "resourceClaims": [{"name": "vm", "resourceClaimName": name}],
    }
    return api.create(PODS, {"metadata": metadata, "spec": spec | more}), claim


def _races(nodes: int, claims: int, turns: int) -> Iterator[tuple[str, str, list[Cost]]]:
    """Yield our command, kubectl's, and the costs of those two and of a bare Python."""
    with (
        tempfile.TemporaryDirectory(prefix="dra-scale-") as directory,
        RealServer(Path(directory), NO_TAINTS, f"--feature-gates={_PAGES_FROM_ETCD}") as server,
    ):
        populate(server.client, nodes, claims)
        server.client.write_kubeconfig(kubeconfig := Path(directory, "kubeconfig"))
        environ = {"KUBECONFIG": str(kubeconfig), "HOME": directory}
        programs = {
            f"kubectl dra {ours}": (["kubectl-dra", *ours.split()], status, theirs)
            for ours, (status, theirs) in _COMMANDS.items()
        }
        complete = ["kubectl_complete-dra", "explain", "vm-"], 0, "__complete describe pod vm-"
        for name, (ours, status, theirs) in (programs | {"explain vm-<TAB>": complete}).items():
            sides = (ours, status), (["kubectl", *theirs.split()], 0), (BARE_PYTHON, 0)
            yield name, theirs, race([Program(*side, environ) for side in sides], turns)


def measure(_: Server, sizes: Sizes) -> Iterator[Line]:
    nodes = sizes.viewed_nodes
    for name, theirs, (ours, kubectl, bare) in _races(nodes, 10 * nodes, sizes.rounds):
        most = _MOST_RATIO if name.startswith("kubectl") and "doctor" not in name else None
        name = f"`{name}` with {nodes} nodes"
        yield compared(name, ours.seconds, bare.seconds, "a bare Python", most)
        yield compared("The same", ours.seconds, kubectl.seconds, f"`kubectl {theirs}`", None)


def measure_large(nodes: int, claims: int) -> Iterator[Line]:
    for name, theirs, (ours, kubectl, _) in _races(nodes, claims, 3):
        line = compared(f"`{name}`", ours.seconds, kubectl.seconds, f"`kubectl {theirs}`", None)
        yield Line(
            line.measure,
            f"{line.result}; {mebibytes(ours.memory)}",
            f"under {_MOST_SECONDS} s and {mebibytes(_MOST_BYTES)}",
            ours.seconds < _MOST_SECONDS and ours.memory < _MOST_BYTES,
        )


@click.command(context_settings={"max_content_width": 100, "show_default": True})
@click.option("--nodes", type=click.IntRange(1, 99_999), default=1000)
@click.option("--claims", type=click.IntRange(min=1), default=10_000)
def views(nodes: int, claims: int) -> None:
    """Time the commands of `kubectl dra` against a real API server with simulated nodes."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that what it started is stopped
    machine = Machine()
    try:
        click.echo(markdown(measure_large(nodes, claims)))
    except DriverError as error:
        raise click.ClickException(str(error)) from None
    click.echo(f"\n{nodes:,} nodes and {claims:,} claims. {machine}")


if __name__ == "__main__":
    views(prog_name="python -m benchmarks.scale.views")
