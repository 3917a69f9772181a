"""What the rights of `wakePods` and `tap` let an agent do, with the chart's roles and policies."""

import uuid
from dataclasses import replace

import pytest

from dra_driver.agent.dra.waking import ANNOTATION
from dra_driver.kube.events import new_warning
from dra_driver.kube.resources import CLAIMS, CONFIG_MAPS, EVENTS, PODS, Resource
from dra_driver.kube.transport import ApiError
from dra_driver.model.claims import ObjectRef
from dra_driver.model.reasons import Reason
from dra_driver.model.releases import AUTOSCALER_STATUS
from dra_driver.testing.node import wait_for
from tests.chart.test_chart import helm_on_path, render  # noqa: F401
from tests.contract.real_server import succeeds
from tests.support.rig import NAMESPACES, uid
from tests.unit.test_autoscaler import start_autoscaler
from tests.unit.test_member_keys import entries
from tests.unit.test_tap import listening_helper

ACCOUNTS = Resource("", "serviceaccounts", "v1")
PLURALS = {
    "ClusterRole": "clusterroles",
    "ClusterRoleBinding": "clusterrolebindings",
    "ValidatingAdmissionPolicy": "validatingadmissionpolicies",
    "ValidatingAdmissionPolicyBinding": "validatingadmissionpolicybindings",
}
WAKE = {"metadata": {"annotations": {ANNOTATION: "now"}}}


def new_pod(api, name, node):
    metadata = {"namespace": "drivers", "name": name, "annotations": {"note": "theirs"}}
    spec = {
        "nodeName": node,
        "serviceAccountName": "dra-driver-agent",
        "containers": [{"name": "main", "image": "none"}],
    }
    return api.create(PODS, {"metadata": metadata | {"labels": {"app": name}}, "spec": spec})


def with_token(api, **spec):
    path = f"{api.path(ACCOUNTS, 'drivers', 'dra-driver-agent')}/token"
    return replace(api, token=api.call("POST", path, {"spec": spec})["status"]["token"])


def patch(client, pod, changes, subresource="/status"):
    return client.call("PATCH", client.path_of(PODS, pod) + subresource, changes)


@pytest.fixture(scope="module")
def agent(real_server):
    api = real_server.client
    api.create(NAMESPACES, {"metadata": {"name": "drivers"}})
    api.create(ACCOUNTS, {"metadata": {"namespace": "drivers", "name": "dra-driver-agent"}})
    for one in render({"agent": {"config": {"kinds": {"tap": {}}}}}):
        if one["kind"] in PLURALS and one["metadata"]["name"].startswith("dra-driver-agent"):
            api.call("POST", f"/apis/{one['apiVersion']}/{PLURALS[one['kind']]}", one)
    api.create_node("here")
    own = new_pod(api, "agent", "here")
    return with_token(api, boundObjectRef={"kind": "Pod", "name": "agent", "uid": uid(own)})


def test_an_agent_may_set_one_annotation_on_its_own_nodes_pods_and_nothing_else(api, agent):
    tenant = new_pod(api, "tenant", "here")
    others = new_pod(api, "elsewhere", "there"), new_pod(api, "unscheduled", "")
    wait_for("the role", lambda: succeeds(lambda: patch(agent, tenant, WAKE)))
    wait_for("the policy", lambda: not succeeds(lambda: patch(agent, others[0], WAKE)))

    again = {"metadata": {"uid": uid(tenant), "annotations": {ANNOTATION: "later"}}}
    assert patch(agent, tenant, again)["metadata"]["annotations"][ANNOTATION] == "later"
    for client in (agent, with_token(api)):
        for pod in others:
            with pytest.raises(ApiError, match="only the pods of its own node"):
                patch(client, pod, WAKE)
    for changes in (
        {"metadata": {"annotations": {"other": "mine"}}},
        {"metadata": {"annotations": {"note": None}}},
        {"metadata": {"labels": {"app": "mine"}}},
        {"metadata": {"finalizers": ["example.com/mine"]}},
        {"status": {"phase": "Failed"}},
    ):
        with pytest.raises(ApiError, match="nothing on a pod but the annotation"):
            patch(agent, tenant, changes)
    image = {"spec": {"containers": [{"name": "main", "image": "mine"}]}}
    assert patch(agent, tenant, image)["spec"] == tenant["spec"]
    with pytest.raises(ApiError, match='cannot patch resource "pods"'):
        patch(agent, tenant, image, subresource="")


def warn(client, kind="Pod", reason=Reason.HOOK_FAILED, node="here", namespace="drivers"):
    about = ObjectRef("" if kind == "Node" else namespace, "subject", "1")
    metadata = {"namespace": namespace, "name": str(uuid.uuid4())}
    event = new_warning(kind, about, reason, "text", node) | {"metadata": metadata}
    return client.create(EVENTS, event)


def test_an_agent_may_report_a_failed_hook_in_its_own_name_and_nothing_else(api, agent):
    wait_for("the role", lambda: succeeds(lambda: warn(agent)))
    wait_for("the policy", lambda: not succeeds(lambda: warn(agent, node="there")))

    event = warn(agent)
    warn(agent, namespace="default")
    warn(agent, "Node", Reason.DEVICE_UNHEALTHY, namespace="default")
    for client, node in (agent, "there"), (with_token(api), ""):
        with pytest.raises(ApiError, match="its own node as an Event's source"):
            warn(client, node=node)
    for other in {"kind": "Deployment"}, {"reason": "FailedScheduling"}:
        with pytest.raises(ApiError, match="no Event but those on Nodes, and HookFailed on pods"):
            warn(agent, **other)
    with pytest.raises(ApiError, match='cannot get resource "events"'):
        agent.call("GET", agent.path_of(EVENTS, event))


def test_an_agent_may_look_for_the_autoscaler_and_read_no_other_config_map(api, agent):
    def listed(fields):
        return agent.call("GET", f"{agent.path(CONFIG_MAPS, 'kube-system')}?fieldSelector={fields}")

    status = start_autoscaler(api)
    wait_for("the role", lambda: succeeds(lambda: listed(AUTOSCALER_STATUS)))
    found = listed(AUTOSCALER_STATUS)["items"]
    api.delete(CONFIG_MAPS, status)

    assert [uid(one) for one in found] == [uid(status)]
    with pytest.raises(ApiError, match='cannot list resource "configmaps"'):
        listed("")


def test_an_agent_may_write_its_own_entries_in_its_own_nodes_claims_and_nothing_else(api, agent):
    own = {"driver": "dra.hypervisor", "pool": "here", "device": "tap-0"}
    others = [own | {"driver": "nic.example.com"}, own | {"pool": "there"}]

    def new_claim(name, *devices):
        claim = api.create_claim({"namespace": "drivers", "name": name}, ["net"])
        return api.allocate(claim, "here", {"net": devices}) if devices else claim

    def write(claim, client=agent, metadata=None, **status):
        changes = {"metadata": metadata or {}, "status": status}
        return client.call("PATCH", f"{client.path_of(CLAIMS, claim)}/status", changes)

    claim, elsewhere = new_claim("own", own, *others), new_claim("elsewhere", *others)
    write(claim, api, devices=others)
    wait_for("the role", lambda: succeeds(lambda: write(claim)))
    wait_for("the policy", lambda: not succeeds(lambda: write(elsewhere)))

    keyed = own | {"data": {"publicKey": "mine"}}
    for devices in [*others, own], [keyed, *others], others:
        assert len(write(claim, devices=devices)["status"]["devices"]) == len(devices)
    for client, target in (agent, elsewhere), (agent, new_claim("new")), (with_token(api), claim):
        with pytest.raises(ApiError, match="claims that have a device of its own node"):
            write(target, client)
    for changes in (
        {"devices": None},
        {"devices": [others[0], keyed | others[1]]},
        {"devices": [keyed | others[0], others[1]]},
        {"allocation": None},
        {"reservedFor": [{"resource": "pods", "name": "mine", "uid": "1"}]},
        {"metadata": {"generateName": "mine"}},
    ):
        with pytest.raises(ApiError, match="nothing in a claim but its own entries"):
            write(claim, **changes)
    assert "labels" not in write(claim, metadata={"labels": {"a": "b"}})["metadata"]
    with pytest.raises(ApiError, match='cannot patch resource "resourceclaims"'):
        agent.call("PATCH", agent.path_of(CLAIMS, claim), {"metadata": {"labels": {"a": "b"}}})


def test_a_running_agent_publishes_and_withdraws_a_tap_with_the_charts_rights(api, agent, rig):
    pod = new_pod(api, "on-the-rig", rig.name)
    bound = {"kind": "Pod", "name": "on-the-rig", "uid": uid(pod)}
    with_token(api, boundObjectRef=bound).write_kubeconfig(rig.kubeconfig)
    rig.host.add_node("/dev/net/tun")
    with listening_helper(rig.kubelet.root):
        rig.run(kinds={"tap": {}})
        claim = rig.claim({"net": "tap-0"})
        rig.prepare(claim)
        wait_for("the entry", lambda: entries(rig, claim))

        rig.unprepare(claim)
        wait_for("it to go", lambda: not entries(rig, claim))


def test_an_agent_has_the_right_that_1_36_asks_of_a_driver_only_for_its_own_name(agent):
    asked = {"group": "resource.k8s.io", "resource": "resourceclaims", "subresource": "driver"}
    asked |= {"verb": "associated-node:patch", "namespace": "drivers"}
    path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"

    def is_allowed(driver):
        spec = {"resourceAttributes": asked | {"name": driver}}
        return agent.call("POST", path, {"spec": spec})["status"]["allowed"]

    wait_for("the role", lambda: is_allowed("dra.hypervisor"))
    assert not is_allowed("nic.example.com")
