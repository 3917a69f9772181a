"""A Domain's members, across nodes."""

import json

import pytest

from .harness.cluster import Cluster
from .harness.commands import CommandError
from .harness.lab import Lab
from .harness.manifests import shipped
from .harness.namespace import Namespace
from .harness.waiting import eventually

pytestmark = pytest.mark.usefixtures("dra")

PODS = ["ring-0", "ring-1", "ring-2"]


def wait_until_all_have_met(namespace: Namespace) -> dict[str, dict]:
    for attempt in eventually():
        with attempt:
            members = {
                one["pod"]: one for one in namespace.get("domain", "ring")["status"]["members"]
            }
            assert sorted(members) == PODS
            for pod in PODS:
                found = namespace.get("pod", pod)
                assert members[pod]["podUID"] == found["metadata"]["uid"]
                assert members[pod]["address"] == found["status"].get("podIP")
                log = namespace.kubectl("logs", pod)
                assert (
                    "I am member {index} with MAC {mac} and hold /dev/kvm".format(**members[pod])
                    in log
                )
                for peer in members.values():
                    assert (
                        "{pod} at {address} is member {index} with MAC {mac}".format(**peer) in log
                    )
    return members


def test_a_statefulset_forms_a_domain_heals_it_and_leaves_the_nodes_clean(
    lab: Lab, namespace: Namespace, kvm: None
) -> None:
    domain, stateful_set = shipped("examples/domain-statefulset.yaml")
    two_nodes = {"key": "kubernetes.io/hostname", "operator": "In", "values": ["node-1", "node-2"]}
    required = {"nodeSelectorTerms": [{"matchExpressions": [two_nodes]}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}
    stateful_set["spec"]["template"]["spec"]["affinity"] = affinity
    stateful_set["spec"]["template"]["spec"]["topologySpreadConstraints"][0][
        "whenUnsatisfiable"
    ] = "DoNotSchedule"
    namespace.create(domain, stateful_set)
    namespace.kubectl("wait", "domain/ring", "--for=condition=Ready", "--timeout=120s")

    before = wait_until_all_have_met(namespace)

    assert [before[pod]["index"] for pod in PODS] == [0, 1, 2]
    assert {member["node"] for member in before.values()} == {"node-1", "node-2"}
    header, row = (line.split() for line in namespace.kubectl("get", "domains").splitlines())
    assert (header[:4], row[:4]) == (
        ["NAME", "SIZE", "MEMBERS", "READY"],
        ["ring", "3", "3", "True"],
    )
    identity = json.loads(namespace.sh("ring-1", "cat /run/domains/ring/identity.json"))
    assert (identity["index"], identity["mac"]) == (1, before["ring-1"]["mac"])
    uids = [namespace.get("domain", "ring")["metadata"]["uid"]]
    uids += [namespace.claim_of(pod)["metadata"]["uid"] for pod in PODS]

    namespace.kubectl("delete", "pod", "ring-1")

    after = wait_until_all_have_met(namespace)
    assert (after["ring-1"]["index"], after["ring-1"]["mac"]) == (1, before["ring-1"]["mac"])
    assert after["ring-1"]["address"] != before["ring-1"]["address"]
    uids.append(namespace.claim_of("ring-1")["metadata"]["uid"])

    namespace.kubectl("delete", "statefulset/ring", "domain/ring")

    for attempt in eventually():
        with attempt:
            assert namespace.get("resourceclaimtemplates,resourceclaims")["items"] == []
            nodes = [lab.nodes["node-1"], lab.nodes["node-2"]]
            assert [path for node in nodes for uid in uids for path in node.traces_of(uid)] == []


def test_editors_manage_domains_viewers_read_them_and_neither_writes_status(
    cluster: Cluster, namespace: Namespace
) -> None:
    def may(user: str, *action: str) -> bool:
        try:
            return namespace.kubectl("auth", "can-i", f"--as={user}", *action).strip() == "yes"
        except CommandError:
            return False

    for role in ("view", "edit", "admin"):
        namespace.kubectl("create", "rolebinding", role, f"--clusterrole={role}", f"--user={role}")

    for attempt in eventually():
        with attempt:
            for user in ("edit", "admin"):
                assert may(user, "create", "domains") and may(user, "list", "domains")  # noqa: PT018
            assert may("view", "list", "domains")
    assert not may("view", "create", "domains")
    assert not may("admin", "patch", "domains", "--subresource=status")
