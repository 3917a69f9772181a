"""What the chart owes to `doctor` and the other commands."""

import pytest

from dra_driver.agent.config import kinds_of
from dra_driver.cli import commands
from dra_driver.kinds.registry import KINDS
from dra_driver.tools.diagnosis.doctor.read_cluster import needed_rights

from .test_chart import ONLINE, agent_pod, container, helm_on_path, of_kind, render  # noqa: F401


@pytest.mark.parametrize("kinds", [{}, {key: {} for key in KINDS if key != "hostDevices"}])
def test_doctor_asks_for_just_the_rights_that_the_chart_grants(kinds: dict[str, object]) -> None:
    roles = of_kind("ClusterRole", render({"agent": {"config": {"kinds": kinds}}}))
    granted = {
        (group, resource, verb)
        for name, role in roles.items()
        for rule in (role["rules"] if name.startswith("dra-driver-agent") else [])
        if rule["resources"] != ["configmaps"]  # An agent can do without finding the autoscaler.
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }

    needed = needed_rights(kinds_of({"kinds": kinds}, {}).values(), dra=True, wakes_pods=True)

    assert {(resource.group, resource.plural, verb) for resource, verb in needed} == granted


def test_a_command_in_the_agents_pod_gets_the_agents_flags_from_variables() -> None:
    agent = container(agent_pod(render({"agent": {"kubeletDir": "/k0s", "httpPort": 9000}})))
    env = {one["name"]: one.get("value") for one in agent["env"]}
    flags = dict(word.split("=", 1) for word in agent["args"][1:])

    options = [one for one in commands.load("doctor").params if one.opts[0] in flags]

    assert len(options) == 6
    assert {o.opts[0]: env[o.envvar] for o in options}.items() <= flags.items()


def test_the_tests_account_only_reads_and_its_pod_is_the_one_hook() -> None:
    ours = [one for one in render({}, ONLINE) if one["metadata"]["name"] == "dra-driver-doctor"]
    rules = [rule for one in ours for rule in one.get("rules", [])]

    assert [one["kind"] for one in ours if "annotations" in one["metadata"]] == ["Pod"]
    assert [rule["resources"] for rule in rules if {*rule["verbs"]} - {"get", "list"}] == [
        ["subjectaccessreviews"]
    ]
