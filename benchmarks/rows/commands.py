"""The commands that need no cluster, on a usual input and on one ten times as large.

Each time is a median of 11. Where a user has no other way, the baseline is a Python that only
imports aiohttp, click and msgspec. `migrate` is compared with kubectl reading and printing the same
manifests, and `check-config` with Helm checking the same settings against the chart's schema.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import yaml

from benchmarks.node import Node, hold
from benchmarks.programs import BARE_PYTHON, Program, race
from benchmarks.rows.artifacts import served_file
from benchmarks.rows.installing import least_chart
from benchmarks.server import Server
from benchmarks.sizes import Sizes
from benchmarks.table import Line, compared, mebibytes
from dra_driver.model.names import Json
from tests.support.fixtures import REPOSITORY
from tests.support.installed_kind import install
from tests.support.migration import daemon_set
from tests.support.rig import HYPERLIGHT

_CHART = REPOSITORY / "helm/dra-driver"
_BARE = "a bare Python"

Race = tuple[str, Program, str, list[str | Path]]  # our name and program, and the other's


def measure(server: Server, sizes: Sizes) -> Iterator[Line]:
    yield from _timed(_without_input(), sizes)
    for factor in (1, 10):
        with tempfile.TemporaryDirectory() as directory:
            yield from _timed(_on_files(Path(directory), sizes.manifests * factor), sizes)
        yield from _timed(_on_a_download(sizes.artifact_bytes * factor // 10), sizes)
        yield from _timed(_on_a_node(server, sizes, max(sizes.claims * factor // 10, 1)), sizes)


def _timed(races: Iterator[Race], sizes: Sizes) -> Iterator[Line]:
    for name, ours, of, theirs in races:
        costs = race([ours, Program(theirs)], sizes.rounds)
        yield compared(name, *(cost.seconds for cost in costs), of, None)


def _without_input() -> Iterator[Race]:
    yield "`kubectl dra --help`", Program(["kubectl-dra", "-h"]), "kubectl's", ["kubectl", "-h"]
    theirs = ["kubectl", "__complete", "desc"]
    yield (
        "Completing a command's name",
        Program(["kubectl_complete-dra", "ex"]),
        "kubectl's",
        theirs,
    )
    yield "`demo`", Program(["dra-driver", "demo"]), _BARE, BARE_PYTHON
    with tempfile.TemporaryDirectory() as site:
        ours = Program(["dra-driver", "chart-values", "fpga"], environ=install(Path(site)))
        yield "`chart-values`", ours, _BARE, BARE_PYTHON


def _on_files(directory: Path, many: int) -> Iterator[Race]:
    def written(name: str, *documents: Json) -> Path:
        (directory / name).write_text(yaml.safe_dump_all(documents))
        return directory / name

    others = [_workload(number) for number in range(many)]
    for flags, documents in (
        ([], [daemon_set("hyperlight"), *others[1:]]),
        (["--workloads"], others),
    ):
        file = written("manifests.yaml", *documents)
        name = f"`{' '.join(['migrate', *flags])}` on {many} workloads"
        theirs = ["kubectl", "annotate", "--local", "-oyaml", "-f", file, "a=b"]
        ours = Program(["dra-driver", "migrate", *flags, file])
        yield name, ours, "`kubectl annotate --local`", theirs

    entries = [{"name": f"port-{n}", "paths": [f"/dev/ttyS{n}"]} for n in range(max(many // 4, 1))]
    config = {"kinds": {"hostDevices": entries}}
    ours = Program(["dra-driver", "check-config", written("config.yaml", config)])
    theirs = ["helm", "template", _CHART, "-f", written("v.yaml", {"agent": {"config": config}})]
    yield f"`check-config` with {len(entries)} host devices", ours, "`helm template`", theirs

    pools = [{"name": f"p{n}", "nodeSelector": {"p": str(n)}} for n in range(max(many // 10, 1))]
    ours = Program(["helm", "template", _CHART, "-f", written("pools.yaml", {"pools": pools})])
    theirs = ["helm", "template", least_chart(directory)]
    yield f"`helm template` with {len(pools)} pools", ours, "a chart of one DaemonSet", theirs


def _workload(number: int) -> Json:
    env = {f"OPTION_{n}": f"value {n}" for n in range(number % 20)}
    limits = {"resources": {"limits": {HYPERLIGHT: 1, "memory": "1Gi"}}}
    made = daemon_set(f"app-{number}", env=env, container=limits)
    made["spec"]["template"]["spec"]["volumes"] = [{"name": "v0", "emptyDir": {}}]
    made["spec"]["template"]["spec"]["containers"][0]["volumeMounts"][0]["mountPath"] = "/data"
    return made


def _on_a_download(size: int) -> Iterator[Race]:
    with served_file(size) as artifact:
        theirs = ["sh", "-c", 'curl --fail --silent "$0" | sha256sum', artifact["url"]]
        ours = Program(["kubectl-dra", "artifact", artifact["url"]])
        yield f"`artifact` for {mebibytes(size)}", ours, "`curl` into `sha256sum`", theirs


def _on_a_node(server: Server, sizes: Sizes, many: int) -> Iterator[Race]:
    with Node(server, sizes) as node:
        hold(node.serve(), node.claims(many, node.domains(many // 5)))
        node.settle()
        server.write_kubeconfig(kubeconfig := node.root / "admin")
        flags = [f"--node-name={node.name}", f"--host-root={node.host.root}"]
        flags += [f"--kubelet-dir={node.kubelet.root}", f"--cdi-dir={node.cdi_dir}"]
        flags += [f"--kubeconfig={kubeconfig}"]
        for command in ("devices", "claims", "doctor", "clear-node --dry-run --force"):
            if command.startswith("clear-node"):
                node.agent.stop()
            status = int(command == "doctor")  # It finds that this cluster has no DeviceClass.
            ours = Program(["dra-driver", *command.split(), *flags], status)
            yield f"`dra-driver {command}` with {many} claims", ours, _BARE, BARE_PYTHON
