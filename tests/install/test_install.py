"""What users install works away from the checkout. Both ways start from the last commit."""

import subprocess
import sys

import pytest

from tests.support.fixtures import REPOSITORY


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(directory):
    run("git", "clone", "-q", REPOSITORY, "source", cwd=directory)
    run(sys.executable, "-m", "build", "--outdir", "dist", "source", cwd=directory)
    [built] = (directory / "dist").glob("*.whl")
    return built


def git_url(directory):
    return f"git+{REPOSITORY.as_uri()}"


@pytest.mark.parametrize("package", [wheel, git_url])
def test_the_installed_command_runs_the_demo(tmp_path, package):
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    run("venv/bin/pip", "install", "-q", "--no-compile", package(tmp_path), cwd=tmp_path)

    assert "Paths left: 0" in run("venv/bin/dra-driver", "demo", cwd=tmp_path)
    assert "Usage: kubectl dra [OPTIONS]" in run("venv/bin/kubectl-dra", "--help", cwd=tmp_path)
    # With no variables it has no cluster, and finds that out only after its imports.
    command = ["venv/bin/kubectl-dra", "explain", "pod"]
    done = subprocess.run(command, cwd=tmp_path, env={}, capture_output=True, text=True)
    assert (done.returncode, "no cluster to ask" in done.stderr) == (2, True), done.stderr
    outlines = "from dra_driver.tools.diagnosis.known_kinds import *; print(*all_kinds())"
    assert "hypervisor" in run("venv/bin/python", "-c", outlines, cwd=tmp_path)
