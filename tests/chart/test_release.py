"""What the workflows call, as far as it runs without GitHub or a registry."""

import re
import shutil
import subprocess

import yaml

from tests.chart.test_chart import REPOSITORY, agent_pod, container, helm_on_path  # noqa: F401


def output(*command, cwd=REPOSITORY):
    return subprocess.run(command, cwd=cwd, check=True, capture_output=True, text=True).stdout


def package(directory):
    shutil.copytree(REPOSITORY / "helm", directory / "helm")
    for name in ("Makefile", "pyproject.toml"):
        shutil.copy(REPOSITORY / name, directory)
    output("make", "package", "REGISTRY=example.com/team", cwd=directory)
    return directory / "dist"


def test_the_packaged_chart_names_the_image_of_this_version(tmp_path):
    version = output("make", "--no-print-directory", "version").strip()

    chart = package(tmp_path) / f"dra-driver-{version}.tgz"

    rendered = output("helm", "template", "dra-driver", chart, "--kubeconfig=/dev/null")
    pod = agent_pod([one for one in yaml.safe_load_all(rendered) if one])
    assert container(pod)["image"] == f"example.com/team/dra-driver:{version}"
    values = output("helm", "show", "values", chart.with_name(f"clear-node-{version}.tgz"))
    assert yaml.safe_load(values)["image"] == container(pod)["image"]


def test_github_runs_the_same_targets_as_ci():
    scripts = "".join((REPOSITORY / ".ci" / name).read_text() for name in ("run", "unprivileged"))
    commands = re.findall(r"^ +make ([a-z -]+)(?: PYTHON=.*)?$", scripts, re.MULTILINE)
    jobs = yaml.safe_load((REPOSITORY / ".github/workflows/ci.yaml").read_text())["jobs"].values()
    rows = [row["targets"] for job in jobs for row in job["strategy"]["matrix"]["include"]]

    assert set(" ".join(commands).split()) == set(" ".join(rows).split())
