"""How the chart replaces agents, and what waking pods adds."""

import pytest

from .test_chart import agent_pod, config, container, helm_on_path, of_kind, render  # noqa: F401

OVERLAP = {"maxSurge": 1, "maxUnavailable": 0}
GAP = {"maxSurge": 0, "maxUnavailable": 1}


def strategy(objects, name="dra-driver-default"):
    return of_kind("DaemonSet", objects)[name]["spec"]["updateStrategy"]


def pod_rules(objects):
    roles = of_kind("ClusterRole", objects)
    rules = [rule for name in roles if "-agent" in name for rule in roles[name]["rules"]]
    return [rule for rule in rules if any(name.startswith("pods") for name in rule["resources"])]


@pytest.mark.parametrize(
    ("kubernetes", "overlap", "expected"),
    [
        ("1.32.3", "auto", GAP),
        ("1.33.0-eks-1", "auto", OVERLAP),
        ("1.34.0", False, GAP),
        ("1.29.0", True, OVERLAP),
    ],
)
def test_agents_overlap_where_the_kubelet_takes_two(kubernetes, overlap, expected):
    objects = render({"agent": {"overlap": overlap}}, kubernetes=kubernetes)

    assert strategy(objects)["rollingUpdate"] == expected


def test_two_agents_need_no_port_of_the_host_and_mps_daemons_never_overlap():
    objects = render({"agent": {"config": {"kinds": {"nvidiaGpu": {"mpsRoot": "/run/mps"}}}}})
    pod = agent_pod(objects)

    assert strategy(objects)["rollingUpdate"] == OVERLAP
    assert not pod["spec"].get("hostNetwork")
    assert not any("hostPort" in port for port in container(pod)["ports"])
    assert strategy(objects, "dra-driver-default.nvidia-mps") == {"type": "OnDelete"}


@pytest.mark.parametrize(
    ("agent", "pool", "policies", "kubernetes", "wakes", "has_right"),
    [
        (None, None, True, "1.34.0", True, True),
        (None, None, True, "1.30.0", True, True),
        (None, None, True, "1.29.0", False, False),
        (None, None, False, "1.34.0", False, False),
        (False, None, True, "1.34.0", False, False),
        (None, False, True, "1.34.0", False, False),
        (True, False, True, "1.34.0", False, False),
        (False, True, True, "1.34.0", True, True),
        (True, None, False, "1.34.0", True, True),
        (True, None, True, "1.29.0", True, False),
    ],
)
def test_pods_are_woken_by_default_only_where_a_policy_limits_the_right(
    agent, pool, policies, kubernetes, wakes, has_right
):
    def given(value):
        return {} if value is None else {"config": {"wakePods": value}}

    values = {"agent": given(agent), "pools": [{"name": "default", **given(pool)}]}
    objects = render(values | {"admissionPolicy": {"enabled": policies}}, kubernetes=kubernetes)

    right = {"apiGroups": [""], "resources": ["pods/status"], "verbs": ["patch"]}
    bindings = of_kind("ValidatingAdmissionPolicyBinding", objects)
    assert config(agent_pod(objects)).get("wakePods", False) is wakes
    assert pod_rules(objects) == ([right] if has_right else [])
    assert ("dra-driver-agent-wake-pods" in bindings) == (has_right and policies)
