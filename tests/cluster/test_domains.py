"""A pod and its Domain."""

import json

import pytest

from .harness.cluster import Cluster
from .harness.commands import CommandError
from .harness.lab import Node
from .harness.manifests import example_pod, shipped
from .harness.namespace import Namespace, new_namespace
from .harness.release import Release
from .harness.waiting import eventually

pytestmark = pytest.mark.usefixtures("dra")

POD = "domain-reader"


def create_domain_and_template(namespace: Namespace) -> None:
    domain, _ = shipped("examples/domain-pod.yaml")
    namespace.create(domain, *shipped("templates/domain-lab.yaml"))


def test_the_example_pod_reads_its_domain_and_sees_an_edit(namespace: Namespace) -> None:
    namespace.create(*shipped("templates/domain-lab.yaml"), *shipped("examples/domain-pod.yaml"))
    namespace.running(POD)
    assert json.loads(namespace.sh(POD, "cat /run/domains/lab/settings.json")) == {"snapshot": "v7"}
    assert namespace.sh(POD, "cat /run/domains/lab/files/vmm.toml") == "vcpus = 2"

    edit = {"spec": {"settings": {"snapshot": "v8"}, "files": {"vmm.toml": None, "new": "text"}}}
    namespace.kubectl("patch", "domain", "lab", "--type=merge", "--patch", json.dumps(edit))

    for attempt in eventually():
        with attempt:
            assert '"v8"' in namespace.kubectl("logs", POD)
    assert namespace.sh(POD, "cd /run/domains/lab/files; ls; cat new") == "new\ntext"


@pytest.mark.usefixtures("user_namespaces")
def test_a_pod_with_its_own_users_reads_its_domain(namespace: Namespace) -> None:
    create_domain_and_template(namespace)
    edit = {"spec": {"cloudInit": {"userData": "#cloud-config\n"}}}
    namespace.kubectl("patch", "domain", "lab", "--type=merge", "--patch", json.dumps(edit))
    pod = example_pod("domain-pod.yaml")
    pod["spec"]["hostUsers"] = False
    namespace.create(pod)
    namespace.running(POD)

    read = namespace.sh(POD, "cd $DRA_DOMAIN_DIR; cat seed.iso *.json >/dev/null && cat files/*")
    assert read == "vcpus = 2"


def test_a_pod_learns_who_it_is_and_cannot_change_the_files(namespace: Namespace) -> None:
    create_domain_and_template(namespace)
    namespace.create(example_pod("domain-pod.yaml"))
    pod = namespace.running(POD)
    domain_uid = namespace.get("domain", "lab")["metadata"]["uid"]
    claim = namespace.claim_of(POD)["metadata"]

    identity = json.loads(namespace.sh(POD, "cat $DRA_DOMAIN_DIR/identity.json"))
    assert identity["claim"] == {key: claim[key] for key in ("name", "namespace", "uid")}
    assert (identity["pod"]["name"], identity["pod"]["uid"]) == (POD, pod["metadata"]["uid"])
    assert identity["domain"] == {"name": "lab", "namespace": namespace.name, "uid": domain_uid}
    assert identity["node"] == pod["spec"]["nodeName"]
    variables = namespace.sh(POD, "echo $DRA_DOMAIN_NAME $DRA_DOMAIN_NAMESPACE $DRA_DOMAIN_UID")
    assert variables.split() == ["lab", namespace.name, domain_uid]
    with pytest.raises(CommandError, match="Read-only file system"):
        namespace.sh(POD, "touch $DRA_DOMAIN_DIR/mine")


def test_a_pod_in_another_namespace_is_refused(
    cluster: Cluster, namespace: Namespace, node: Node
) -> None:
    create_domain_and_template(namespace)
    namespace.create(example_pod("domain-pod.yaml", node=node.name))
    namespace.running(POD)

    with new_namespace(cluster) as other:
        other.create(
            *shipped("templates/domain-lab.yaml"), example_pod("domain-pod.yaml", node=node.name)
        )

        refusal = other.warning(POD, "FailedPrepareDynamicResources")
        assert f'domain "lab" not found in namespace "{other.name}"' in refusal
        assert other.get("pod", POD)["status"]["phase"] == "Pending"
        assert node.traces_of(other.claim_of(POD)["metadata"]["uid"]) == []


def test_nothing_is_left_on_the_node_after_the_pods_and_the_domain(
    namespace: Namespace, node: Node
) -> None:
    create_domain_and_template(namespace)
    uids = [namespace.get("domain", "lab")["metadata"]["uid"]]
    pods = ["first", "second"]
    namespace.create(*(example_pod("domain-pod.yaml", name=pod, node=node.name) for pod in pods))
    for pod in pods:
        namespace.running(pod)
        uids.append(namespace.claim_of(pod)["metadata"]["uid"])
    assert all(node.traces_of(uid) for uid in uids)

    namespace.kubectl("delete", "pods", *pods)
    namespace.kubectl("delete", "domain", "lab")

    for attempt in eventually():
        with attempt:
            assert [path for uid in uids for path in node.traces_of(uid)] == []


def test_a_running_pod_sees_edits_after_its_agent_is_replaced(
    release: Release, namespace: Namespace
) -> None:
    create_domain_and_template(namespace)
    namespace.create(example_pod("domain-pod.yaml"))

    release.replace_agent(namespace.running(POD)["spec"]["nodeName"])
    edit = {"spec": {"settings": {"snapshot": "v8"}}}
    namespace.kubectl("patch", "domain", "lab", "--type=merge", "--patch", json.dumps(edit))

    for attempt in eventually():
        with attempt:
            assert '"v8"' in namespace.kubectl("logs", POD)
