"""`make scale`: the time and memory of each view, in a cluster whose pods all run.

Each node has 110 slots, an agent's pod from the chart, and 10 running pods with a claim each. One
pod on each node has the five Events of a recent start. The pods' statuses are shorter than a
kubelet's, and no agent answers. The API server reads a list's later pages from etcd, as it does
before 1.34 and after a compaction. Each time is the median of five runs, and memory is the highest
resident size.
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import click
import yaml

from benchmarks.hardware import Machine
from benchmarks.scale.forms import FORMS
from benchmarks.scale.population import NO_TAINTS, add_classes, add_nodes
from dra_driver.kube.resources import CLAIMS, DOMAINS, EVENTS, PODS
from dra_driver.model.errors import DriverError
from dra_driver.model.names import API_VERSION, DRIVER, Json
from dra_driver.testing.api_client import ApiClient
from tests.contract.real_server import RealServer
from tests.support.fixtures import REPOSITORY

_HEAD = (
    "| Command | Time | Against `kubectl get resourceclaims -A -o json` | Peak memory | |\n"
    + "|---" * 5
    + "|"
)
_NAMESPACE = "default"
_STUCK_PODS = 100
_TURNS = 5
# On 1.34, a list's later pages come from the cache only until etcd is next compacted. Without this,
# the times would depend on whether that has happened.
_PAGES_FROM_ETCD = "ListFromCacheSnapshot=false"
_STARTING_EVENTS = ("Scheduled", "Pulling", "Pulled", "Created", "Started")
_MOST_SECONDS, _MOST_MIB = 10, 200
_COMMANDS = {  # with the exit status that each should have
    "claims -A": 0,
    "claims -A -o json": 0,
    "devices": 0,
    "explain domain/lab": 1,
    "explain stuck-0": 1,
    "explain -A": 1,
}
_RUNNING = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
_REFUSED = {"type": "PodScheduled", "status": "False", "message": "cannot allocate all claims"}


def populate(api: ApiClient, nodes: int, claims: int) -> None:
    add_nodes(api, FORMS["slots"], nodes)
    add_classes(api)
    agent = _agent_template()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: _add_agent(api, agent, number), range(nodes)))
        list(pool.map(lambda number: _add_holder(api, *divmod(number, nodes)), range(claims)))
    for number in range(_STUCK_PODS):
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
    api.patch(PODS, api.create(PODS, {"metadata": metadata, "spec": spec}), {"status": _RUNNING})


def _add_holder(api: ApiClient, slot: int, node_number: int) -> None:
    node = f"node-{node_number:05}"
    pod, claim = _add_pod(api, f"vm-{node_number}-{slot}", DRIVER, nodeName=node)
    result = {"request": "vm", "driver": DRIVER, "pool": node, "device": f"kvm-{slot}"}
    user = {"resource": "pods", "name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]}
    status = {"allocation": {"devices": {"results": [result]}}, "reservedFor": [user]}
    api.patch(CLAIMS, claim, {"status": status})
    api.patch(PODS, pod, {"status": _RUNNING})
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


def _run(command: list[str], kubeconfig: Path, expected_status: int) -> tuple[float, float]:
    """Return its seconds and its peak resident memory in MiB."""
    started = time.monotonic()
    with subprocess.Popen(
        [*command, f"--kubeconfig={kubeconfig}"], stdout=subprocess.PIPE
    ) as process:
        assert process.stdout
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) != expected_status or not printed:
        raise DriverError(f"`{' '.join(command)}` failed")
    return time.monotonic() - started, usage.ru_maxrss / 1024


def measure_views(nodes: int, claims: int) -> list[str]:
    plugin = str(Path(sys.executable).with_name("kubectl-dra"))
    with (
        tempfile.TemporaryDirectory(prefix="dra-scale-") as directory,
        RealServer(Path(directory), NO_TAINTS, f"--feature-gates={_PAGES_FROM_ETCD}") as server,
    ):
        populate(server.client, nodes, claims)
        server.client.write_kubeconfig(kubeconfig := Path(directory, "kubeconfig"))
        listing = ["kubectl", "get", "resourceclaims", "-A", "-ojson", f"--cache-dir={directory}"]
        baseline = median(_run(listing, kubeconfig, 0)[0] for _ in range(_TURNS))
        lines = []
        for command, status in _COMMANDS.items():
            turns = [_run([plugin, *command.split()], kubeconfig, status) for _ in range(_TURNS)]
            seconds, memory = median(turn[0] for turn in turns), max(turn[1] for turn in turns)
            verdict = "met" if seconds < _MOST_SECONDS and memory < _MOST_MIB else "**missed**"
            ratio = f"{seconds / baseline:.2f} times"
            lines.append(
                f"| `{command}` | {seconds:.1f} s | {ratio} | {memory:.0f} MiB | {verdict} |"
            )
        return lines


@click.command(context_settings={"max_content_width": 100, "show_default": True})
@click.option("--nodes", type=click.IntRange(1, 99_999), default=1000)
@click.option("--claims", type=click.IntRange(min=1), default=10_000)
def views(nodes: int, claims: int) -> None:
    """Time the commands of `kubectl dra` against a real API server with simulated nodes."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that what it started is stopped
    machine = Machine()
    try:
        click.echo("\n".join([_HEAD, *measure_views(nodes, claims)]))
    except DriverError as error:
        raise click.ClickException(str(error)) from None
    click.echo(f"\n{nodes:,} nodes and {claims:,} claims. {machine}")


if __name__ == "__main__":
    views(prog_name="python -m benchmarks.scale.views")
