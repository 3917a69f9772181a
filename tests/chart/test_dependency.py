"""Both charts, as dependencies of another."""

import json
import shutil
import subprocess

import pytest
import yaml

from tests.chart.test_chart import REPOSITORY, helm_on_path, of_kind  # noqa: F401
from tests.chart.test_release import output

CHARTS = ["dra-driver", "clear-node"]


def parent(directory, chart, values, **dependency):
    """Write a chart that depends on one of ours, and return its directory."""
    shutil.copytree(REPOSITORY / "helm" / chart, directory / "parent/charts" / chart)
    dependencies = [{"name": chart, "version": "*", **dependency}]
    about = {"apiVersion": "v2", "name": "parent", "version": "1.0.0", "dependencies": dependencies}
    (directory / "parent/Chart.yaml").write_text(json.dumps(about))
    (directory / "parent/values.yaml").write_text(json.dumps(values))
    return directory / "parent"


def daemon_sets(chart):
    text = output("helm", "template", "platform", chart, "--kubeconfig=/dev/null")
    return of_kind("DaemonSet", [one for one in yaml.safe_load_all(text) if one])


@pytest.mark.parametrize("on", [True, False])
@pytest.mark.parametrize("chart", CHARTS)
def test_a_condition_turns_it_on_and_off(tmp_path, chart, on):
    values = {chart: {"enabled": on}, "global": {"team": {"name": "a"}}}

    assert len(daemon_sets(parent(tmp_path, chart, values, condition=f"{chart}.enabled"))) == on


@pytest.mark.parametrize("on", [True, False])
@pytest.mark.parametrize("chart", CHARTS)
def test_a_tag_turns_it_on_and_off(tmp_path, chart, on):
    assert len(daemon_sets(parent(tmp_path, chart, {"tags": {"vms": on}}, tags=["vms"]))) == on


@pytest.mark.parametrize("chart", CHARTS)
def test_it_is_not_installed_against_a_value_that_no_condition_reads(tmp_path, chart):
    with pytest.raises(subprocess.CalledProcessError) as refusal:
        daemon_sets(parent(tmp_path, chart, {chart: {"enabled": False}}))

    assert f"condition: {chart}.enabled" in refusal.value.stderr


@pytest.mark.parametrize(
    ("alias", "name"), [("vms", "vms"), ("draDriver", "dradriver"), ("vm_host", "vm-host")]
)
def test_an_alias_takes_the_values_and_gives_valid_names(tmp_path, alias, name):
    values = {alias: {"pools": [{"name": "dense"}]}}

    found = daemon_sets(parent(tmp_path, "dra-driver", values, alias=alias))

    assert list(found) == [f"platform-{name}-dense"]
