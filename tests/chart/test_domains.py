"""The controller, and what the `computeDomain` kind adds."""

import pytest

from .test_chart import agent_pod, config, container, helm_on_path, of_kind, render  # noqa: F401


def may_patch_nodes(objects):
    rules = [rule for role in of_kind("ClusterRole", objects).values() for rule in role["rules"]]
    return any("nodes" in rule["resources"] and "patch" in rule["verbs"] for rule in rules)


@pytest.mark.parametrize(
    ("values", "wanted"),
    [
        ({}, True),
        ({"resourceApiVersion": "none"}, False),
        ({"controller": {"enabled": False}}, False),
        ({"agent": {"config": {"kinds": {"domain": {"enabled": False}}}}}, False),
    ],
)
def test_the_controller_and_its_rights_come_only_when_it_has_work(values, wanted):
    objects = render(values)

    for kind in ("Deployment", "ClusterRole", "Role"):
        assert ("dra-driver-controller" in of_kind(kind, objects)) == wanted


def test_the_right_to_label_a_node_comes_only_with_compute_domains_and_with_its_policy():
    gpus = {"name": "gpus", "nodeSelector": {"a": "b"}, "config": {"kinds": {"computeDomain": {}}}}
    values = {"pools": [gpus, {"name": "default"}]}
    objects = render(values)

    assert not may_patch_nodes(render())
    assert not may_patch_nodes(render(values, kubernetes="1.29.0"))
    assert may_patch_nodes(objects)
    assert "dra-driver-agent-node-label" in of_kind("ValidatingAdmissionPolicyBinding", objects)
    pools = (agent_pod(objects, name) for name in ("gpus", "default"))
    assert [container(pod)["securityContext"]["privileged"] for pod in pools] == [True, False]


def test_daemon_claims_are_kept_to_nvidias_namespaces_unless_others_are_named():
    def allowed(**settings):
        objects = render({"agent": {"config": {"kinds": {"computeDomain": settings}}}})
        return config(agent_pod(objects))["kinds"]["computeDomain"]["daemonNamespaces"]

    assert "nvidia-dra-driver-gpu" in allowed()
    assert allowed(daemonNamespaces=["mine"]) == ["mine"]
