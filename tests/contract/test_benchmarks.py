"""The benchmarks still run. At these sizes their figures mean nothing, and none is checked."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.__main__ import ON_LOOPBACK
from benchmarks.node import Node
from benchmarks.server import Request, running_server
from benchmarks.sizes import SMOKE
from benchmarks.table import compared, markdown, percentile
from dra_driver.kube.resources import CLAIMS
from tests.support.fixtures import REPOSITORY


@pytest.fixture(scope="module")
def audited_server():
    with running_server() as server:
        yield server


@pytest.fixture(scope="module")
def runs(audited_server):
    """Two rows at a time, since they mostly wait."""
    with ThreadPoolExecutor(2) as pool:
        yield {
            row: pool.submit(list, measure(audited_server, SMOKE))
            for row, measure in ON_LOOPBACK.items()
        }


@pytest.mark.parametrize("row", ON_LOOPBACK)
def test_a_row_is_measured(runs, row):
    lines = runs[row].result()
    print(markdown(lines))
    assert lines  # and a row raises if the agent refuses a claim, dies or never settles


def test_a_miss_is_printed_as_one():
    times = [number / 1000 for number in range(100, 0, -1)]
    line = compared("Prepare", percentile(times, 99), percentile(times, 50), "the floor", 1.5)
    assert str(line) == (
        "| Prepare | 99 ms, 1.98 times the floor (50 ms) | at most 1.5 times | **missed** |"
    )


def test_the_load_generator_drives_a_socket_and_leaves_nothing(audited_server):
    api = audited_server.api
    with Node(audited_server, SMOKE, observed=True) as node:
        node.serve()
        audited_server.write_kubeconfig(kubeconfig := node.root / "admin")
        command = [sys.executable, "-m", "benchmarks.load", node.plugin().path, "--devices=kvm"]
        command += [f"--kubeconfig={kubeconfig}", f"--namespace={node.namespace}"]
        command += [f"--node={node.name}", "--prepares=5", "--at-once=3"]
        done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)

        assert (done.returncode, done.stderr) == (0, "")
        assert "5 Prepares, one by one" in done.stdout
        assert done.stdout.endswith(", 0 failed\n")
        assert node.agent.log.count(" prepared claim") == 1 + 5 + 3
        assert api.items(CLAIMS, node.namespace) == []
        assert list((node.state / "claims").iterdir()) == []
        assert node.requests().count(Request("get", "resourceclaims")) >= 1 + 5 + 3
