"""How `make matrix` judges a row, from the report of a real pytest run."""

import subprocess
import sys

import pytest

from tests.cluster.matrix import ROWS, problem, tally
from tests.support.fixtures import REPOSITORY

SUITE = """
import pytest

@pytest.fixture
def dra():
    {dra}

def test_classic(): pass
def test_claim(dra): pass
"""


@pytest.mark.parametrize(
    ("dra", "counts", "on_a_classic_row", "on_a_dra_row"),
    [
        ("pass", {"passed": 2, "with DRA": 1}, None, None),
        ("pytest.skip('no')", {"passed": 1, "skipped": 1}, None, "the DRA tests were skipped"),
        ("assert False", {"passed": 1, "failed": 1}, "tests failed", "tests failed"),
    ],
)
def test_a_dra_row_must_run_its_dra_tests(tmp_path, dra, counts, on_a_classic_row, on_a_dra_row):
    hook = "from tests.cluster.conftest import pytest_itemcollected"
    (tmp_path / "conftest.py").write_text(hook)
    (tmp_path / "test_it.py").write_text(SUITE.format(dra=dra))
    command = [sys.executable, "-m", "pytest", "--junitxml=report.xml"]
    env = {"PYTHONPATH": str(REPOSITORY), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    status = subprocess.run(command, cwd=tmp_path, env=env, check=False).returncode

    found = tally(tmp_path / "report.xml")

    assert +found == counts
    assert problem(ROWS["1.31"], found, status) == on_a_classic_row
    assert problem(ROWS["1.32"], found, status) == on_a_dra_row


def test_a_run_that_left_no_report_fails(tmp_path):
    nothing = tally(tmp_path / "report.xml")

    assert problem(ROWS["1.31"], nothing, 0) == "no test ran"
    assert problem(ROWS["1.31"], nothing, 4) == "pytest ended with status 4"
