"""What a tenant, who may write any claim and any Domain in one namespace, can get into a pod."""

import json
from collections.abc import Iterator

import pytest

from .harness.cluster import Cluster, Object
from .harness.lab import Node
from .harness.manifests import example_pod, shipped
from .harness.namespace import Namespace, new_namespace

pytestmark = pytest.mark.usefixtures("dra")

POD = "domain-reader"


@pytest.fixture(scope="module")
def neighbour(cluster: Cluster, node: Node) -> Iterator[Namespace]:
    """Another tenant, whose Domain "lab" is in use on the same node."""
    with new_namespace(cluster) as made:
        domain, _ = shipped("examples/domain-pod.yaml")
        domain["spec"]["settings"] = {"owner": "neighbour"}
        made.create(domain, *asking_for(POD, node))
        made.running(POD)
        yield made


def asking_for(name: str, node: Node, **parameters: str) -> list[Object]:
    (template,) = shipped("templates/domain-lab.yaml")
    template["metadata"]["name"] = name
    template["spec"]["spec"]["devices"]["config"][0]["opaque"]["parameters"] |= parameters
    pod = example_pod(
        "domain-pod.yaml", name=name, node=node.name, template=name, script="sleep 600"
    )
    return [template, pod]


def test_no_parameter_leads_to_a_neighbours_domain_or_a_host_path(
    neighbour: Namespace, namespace: Namespace, node: Node
) -> None:
    uid = neighbour.get("domain", "lab")["metadata"]["uid"]
    attempts = {
        "by-uid": ({"uid": uid}, f"not {uid}"),
        "by-namespace": ({"namespace": neighbour.name}, "namespace: unknown"),
        "by-api-path": ({"domain": f"../../{neighbour.name}/domains/lab"}, "domain: "),
        "by-state-path": ({"uid": f"../domains/{uid}"}, "uid: "),
        "by-host-path": ({"hostPath": "/etc"}, "hostPath: unknown"),
    }
    namespace.create(shipped("examples/domain-pod.yaml")[0])  # a "lab" of its own
    for name, (parameters, _) in attempts.items():
        namespace.create(*asking_for(name, node, **parameters))

    for name, (_, reason) in attempts.items():
        assert reason in namespace.warning(name, "FailedPrepareDynamicResources")
        assert namespace.get("pod", name)["status"]["phase"] == "Pending"


def test_a_domain_of_the_same_name_adds_one_read_only_mount_of_the_claims_own_files(
    neighbour: Namespace, namespace: Namespace, node: Node
) -> None:
    domain, _ = shipped("examples/domain-pod.yaml")
    domain["spec"]["settings"] = {"owner": "tenant"}
    template, pod = asking_for(POD, node)
    plain = json.loads(json.dumps(pod)) | {"metadata": {"name": "plain"}}
    del plain["spec"]["resourceClaims"], plain["spec"]["containers"][0]["resources"]
    namespace.create(domain, template, pod, plain)

    def mounts(name: str) -> dict[str, list[str]]:
        namespace.running(name)
        lines = [line.split() for line in namespace.sh(name, "cat /proc/1/mountinfo").splitlines()]
        return {target: [source, options] for _, _, _, source, target, options, *_ in lines}

    with_claim = mounts(POD)
    assert with_claim.keys() - mounts("plain").keys() == {"/run/domains/lab"}
    source, options = with_claim["/run/domains/lab"]
    assert f"/claims/{namespace.claim_of(POD)['metadata']['uid']}/" in f"{source}/"
    assert "ro" in options.split(",")
    targets = namespace.sh(POD, "find /run/domains/lab -exec realpath {} +").split()
    assert all(f"{target}/".startswith("/run/domains/lab/") for target in targets)
    assert json.loads(namespace.sh(POD, "cat /run/domains/lab/settings.json"))["owner"] == "tenant"
