"""Runs the cluster tests on each kind of cluster that the driver supports: `make matrix`."""

import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import click

from dra_driver.cli.output import print_table

from .harness.commands import REPOSITORY

NEWEST = "1.34.3"
FEATURES = "DRAConsumableCapacity", "DRADeviceTaints", "DRAExtendedResource", "ResourceHealthStatus"
COUNTS = "passed", "with DRA", "skipped", "failed"


@dataclass(frozen=True)
class Row:
    lab: Mapping[str, str]  # the lab's variables
    dra: bool = False
    pytest: Sequence[str] = ()


def turned_on(gates: Sequence[str], api_versions: Sequence[str]) -> dict[str, str]:
    return {
        "GATES": ",".join(f"{gate}=true" for gate in gates),
        "RUNTIME_CONFIG": ",".join(f"resource.k8s.io/{version}=true" for version in api_versions),
    }


ROWS = {
    "1.25": Row({"K8S": "1.25.3"}),
    "1.29": Row({"K8S": "1.29.4"}),
    "1.31": Row({"K8S": "1.31.4"}),
    "1.32": Row(
        {"K8S": "1.32.3", **turned_on(["DynamicResourceAllocation"], ["v1beta1"])}, dra=True
    ),
    "1.33": Row(
        {"K8S": "1.33.4", **turned_on(["DynamicResourceAllocation"], ["v1beta1", "v1beta2"])},
        dra=True,
    ),
    "1.34": Row({"K8S": NEWEST}, dra=True),
    # With taints on, the scheduler of 1.34 waits until it can list v1alpha3's DeviceTaintRules.
    "1.34-features": Row(
        {"K8S": NEWEST, **turned_on(FEATURES, ["v1alpha3"])},
        dra=True,
        pytest=["-m", "not (slow or own_lab)"],
    ),
    "1.34-no-cdi": Row({"K8S": NEWEST, "CDI": "off"}),
    **{
        f"1.34-{runtime}": Row(
            {"K8S": NEWEST, "CONTAINERD": "2", "OCI_RUNTIME": runtime},
            dra=True,
            pytest=["-k", "own_users or test_device_access or test_hypervisor_claims"],
        )
        for runtime in ("runc", "crun")
    },
}


def tally(report: Path) -> Counter[str]:
    """The tests in a JUnit report, by outcome. "with DRA" counts some of those that passed."""
    counts: Counter[str] = Counter()
    for test in ElementTree.parse(report).iter("testcase") if report.exists() else ():
        notes = {child.tag for child in test}
        if notes & {"failure", "error"}:
            counts["failed"] += 1
        elif "skipped" in notes:
            counts["skipped"] += 1
        elif test.get("name"):  # an interrupted test leaves an empty entry
            counts["passed"] += 1
            counts["with DRA"] += test.find("*/property[@value='dra']") is not None
    return counts


def problem(row: Row, counts: Counter[str], status: int) -> str | None:
    if counts["failed"]:
        return "tests failed"
    if status:
        return f"pytest ended with status {status}"
    if not counts["passed"]:
        return "no test ran"
    if row.dra and not counts["with DRA"]:
        return "the DRA tests were skipped"
    return None


def run(row: Row) -> tuple[Counter[str], int]:
    # The caller's variables must not turn a row into another, nor point it at another cluster.
    unset = dict.fromkeys(("GATES", "RUNTIME_CONFIG", "CDI", "DRA_TEST_KUBECONFIG"), "")
    unset |= dict.fromkeys(("CONTAINERD", "OCI_RUNTIME", "DRA_TEST_IMAGE"), "")
    env = {**os.environ, **unset, "CI": "true", **row.lab}
    with tempfile.TemporaryDirectory() as directory:
        report = Path(directory, "report.xml")
        command = [sys.executable, "-m", "pytest", f"--junitxml={report}", *row.pytest]
        # Not subprocess.run, which kills pytest on Ctrl-C before it has taken the lab down.
        pytest = subprocess.Popen([*command, "tests/cluster"], cwd=REPOSITORY, env=env)
        try:
            pytest.wait()
        finally:
            status = pytest.wait()
        return tally(report), status


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(ROWS)))
def main(names: Sequence[str]) -> None:
    """Run the named rows, or all of them, each on a lab of its own."""
    table = []
    for name in names or ROWS:
        click.echo(f"\n{name}: {' '.join(map('='.join, ROWS[name].lab.items()))}")
        start = time.monotonic()
        counts, status = run(ROWS[name])
        minutes = (time.monotonic() - start) / 60
        result = problem(ROWS[name], counts, status) or "ok"
        table.append([name, *(str(counts[each]) for each in COUNTS), f"{minutes:.1f}", result])
    click.echo()
    print_table(["row", *COUNTS, "minutes", "result"], table)
    sys.exit(any(line[-1] != "ok" for line in table))


if __name__ == "__main__":
    main()
