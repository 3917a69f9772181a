"""The tap helper, and the Secrets of artifact sources."""

import pytest

from dra_driver.kinds.tap.cluster_addresses import CONFIG_MAP
from tests.network.node import CAPABILITIES

from .test_chart import (  # noqa: F401
    agent_pod,
    container,
    helm_on_path,
    host_mounts,
    of_kind,
    render,
)

TAP = {"tap": {}}


def test_the_helper_runs_only_in_pools_with_taps_and_the_agent_gains_nothing():
    vms = {"name": "vms", "nodeSelector": {"a": "b"}, "config": {"kinds": {"tap": {}}}}
    objects = render({"pools": [vms, {"name": "default"}]})

    assert [name for name in of_kind("DaemonSet", objects) if "tap" in name] == [
        "dra-driver-vms.tap-helper"
    ]
    agent, helper = agent_pod(objects, "vms"), agent_pod(objects, "vms.tap-helper")
    assert container(agent)["securityContext"]["capabilities"] == {"drop": ["ALL"]}
    capabilities = container(helper)["securityContext"]["capabilities"]
    tested = [name.removeprefix("+").upper() for name in CAPABILITIES.split(",")[1:]]
    assert capabilities == {"drop": ["ALL"], "add": tested}
    assert not helper["spec"].keys() & {"hostNetwork", "hostPID", "serviceAccountName"}
    assert helper["spec"].get("affinity") == agent["spec"].get("affinity")
    assert "tap.dra.hypervisor" in of_kind("DeviceClass", objects)


def test_the_helper_sees_a_hook_directory_of_the_admins_choice():
    objects = render({"agent": {"config": {"kinds": {"tap": {"hookDir": "/opt/hooks/"}}}}})
    helper = agent_pod(objects, "default.tap-helper")

    assert "--hook-dir=/opt/hooks" in container(helper)["args"]
    assert host_mounts(helper)["/opt/hooks"] == "/host/opt/hooks"


def test_the_helper_needs_a_directory_that_only_the_kubelet_makes():
    objects = render({"agent": {"kubeletDir": "/k0s/", "config": {"kinds": {"tap": {}}}}})
    helper = agent_pod(objects, "default.tap-helper")

    needed = {"path": "/k0s/plugins_registry", "type": "Directory"}
    assert needed in [volume["hostPath"] for volume in helper["spec"]["volumes"]]
    assert needed["path"] in host_mounts(helper)  # The kubelet skips a volume that is not mounted.


def test_a_sources_secret_is_mounted_and_no_role_may_read_secrets():
    objects = render({"agent": {"secrets": {"/etc/artifacts": "ci-images"}}})
    pod = agent_pod(objects)

    [volume] = [volume for volume in pod["spec"]["volumes"] if "secret" in volume]
    assert volume["secret"]["secretName"] == "ci-images"
    mount = {"name": volume["name"], "mountPath": "/etc/artifacts", "readOnly": True}
    assert mount in container(pod)["volumeMounts"]
    roles = of_kind("ClusterRole", objects) | of_kind("Role", objects)
    assert "secrets" not in str([role.get("rules") for role in roles.values()])


@pytest.mark.parametrize("kubernetes", ["1.29.0", "1.34.0"])
def test_taps_alone_bring_the_controller_and_agents_may_read_only_its_one_config_map(kubernetes):
    kinds = {"tap": {}, "domain": {"enabled": False}}
    objects = render({"agent": {"config": {"kinds": kinds}}}, kubernetes=kubernetes)

    assert "dra-driver-controller" in of_kind("Deployment", objects)
    [rule] = of_kind("Role", objects)["dra-driver-agent-addresses"]["rules"]
    assert rule["resourceNames"] == [CONFIG_MAP] == list(of_kind("ConfigMap", objects))
    assert rule["verbs"] == ["get", "list", "watch"]


@pytest.mark.parametrize(
    ("kinds", "kubernetes", "granted", "confined"),
    [({}, "1.34.0", False, False), (TAP, "1.34.0", True, True), (TAP, "1.29.0", True, False)],
)
def test_only_taps_let_the_agent_write_events_and_claims(kinds, kubernetes, granted, confined):
    objects = render({"agent": {"config": {"kinds": kinds}}}, kubernetes=kubernetes)

    rules = of_kind("ClusterRole", objects)["dra-driver-agent"]["rules"]
    verbs = [verb for rule in rules if "events" in rule["resources"] for verb in rule["verbs"]]
    assert verbs == (["create"] if granted else [])
    bindings = of_kind("ValidatingAdmissionPolicyBinding", objects)
    assert ("dra-driver-agent-pod-events" in bindings) == confined
    # The right to write claims never comes without its policy.
    on_claims = [name for rule in rules for name in rule["resources"] if "claims/" in name]
    assert on_claims == (["resourceclaims/status", "resourceclaims/driver"] if confined else [])
    assert ("dra-driver-agent-claim-status" in bindings) == confined
