"""The chart that clears nodes."""

import subprocess

import pytest
import yaml

from tests.chart.test_chart import REPOSITORY, Object, helm_on_path, of_kind  # noqa: F401
from tests.chart.test_release import output

NAME = "dra-driver-clear-node"


def render(*settings: str) -> list[Object]:
    command = ["helm", "template", "clear-node", REPOSITORY / "helm" / "clear-node"]
    flags = [f"--set={setting}" for setting in settings]
    return list(yaml.safe_load_all(output(*command, "--kubeconfig=/dev/null", *flags)))


def clearing(objects: list[Object]) -> tuple[list[str], set[str], list[str]]:
    """The command's flags, its host paths, and what it may do to Nodes."""
    pod = of_kind("DaemonSet", objects)[NAME]["spec"]["template"]["spec"]
    rules = of_kind("ClusterRole", objects)[NAME]["rules"]
    (on_nodes,) = (rule["verbs"] for rule in rules if rule["resources"] == ["nodes"])
    paths = {volume["hostPath"]["path"] for volume in pod["volumes"]}
    return pod["initContainers"][0]["args"], paths, on_nodes


def test_by_default_it_forces_nothing_and_cannot_change_a_node() -> None:
    flags, _, on_nodes = clearing(render())

    assert not {"--force", "--dry-run"} & set(flags)
    assert on_nodes == ["get"]


def test_the_values_reach_the_command() -> None:
    settings = "dryRun=true", "force=true", "patchNodes=true", "kubeletDir=/k0s/", "cdiDir=/etc/cdi"

    flags, paths, on_nodes = clearing(render(*settings))

    assert {"--force", "--dry-run"} < set(flags)
    assert on_nodes == ["get", "patch"]
    moved = {f"/k0s/{name}" for name in ("plugins", "plugins_registry", "pod-resources")}
    assert paths == moved | {"/etc/cdi", "/var/lib/kubelet/device-plugins"}


def test_a_misspelt_dry_run_is_refused() -> None:
    with pytest.raises(subprocess.CalledProcessError) as refusal:
        render("dryrun=true")

    assert "dryrun" in refusal.value.stderr
