"""The shipped quota and policy, against a tenant who tries every name."""

from collections.abc import Iterator

import pytest

from .harness.cluster import CLASSIC_RESOURCE, Cluster, Object
from .harness.commands import CommandError
from .harness.manifests import RESOURCE_CLASSES, example_pod, shipped
from .harness.namespace import Namespace
from .harness.waiting import eventually

pytestmark = pytest.mark.usefixtures("dra")


def claim(*requests: Object, template: bool = False) -> Object:
    named = [{"name": f"r{number}", **request} for number, request in enumerate(requests)]
    spec = {"devices": {"requests": named}}
    return {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceClaimTemplate" if template else "ResourceClaim",
        "metadata": {"generateName": "claim-"},
        "spec": {"spec": spec} if template else spec,
    }


def exactly(device_class: str, **fields: object) -> Object:
    return {"exactly": {"deviceClassName": device_class, **fields}}


def either(*alternatives: Object) -> Object:
    named = [{"name": f"a{n}", **one["exactly"]} for n, one in enumerate(alternatives)]
    return {"firstAvailable": named}


def has_alternatives(cluster: Cluster) -> bool:
    """`firstAvailable` is on by default from 1.34."""
    return cluster.minor >= 34


def classic_pod(resource: str, count: int) -> Object:
    pod = example_pod("classic-pod.yaml", node="nowhere")
    pod["metadata"] = {"generateName": "classic-"}
    pod["spec"]["containers"][0]["resources"] = {"limits": {resource: count}}
    return pod


@pytest.fixture
def quota(namespace: Namespace) -> None:
    namespace.create(*shipped("policies/team-quota.yaml"))
    for attempt in eventually():
        with attempt:
            status = namespace.get("resourcequota", "dra-driver").get("status", {})
            assert status.get("used", {}).keys() == status.get("hard", {"not yet": 0}).keys()


def test_no_class_or_classic_name_gets_a_team_past_its_quota(
    cluster: Cluster, namespace: Namespace, quota: None
) -> None:
    for name in ("dra.hypervisor", "kvm.dra.hypervisor"):
        namespace.create(*(claim(exactly(name, count=4)) for _ in range(5)))
    namespace.create(classic_pod(CLASSIC_RESOURCE, 10))
    classes = [
        each["metadata"]["name"]
        for each in cluster.items("deviceclasses")
        if '"hypervisor"' in each["spec"]["selectors"][0]["cel"]["expression"]
    ]
    assert len(classes) >= 3

    attempts = [
        *(claim(exactly(name)) for name in classes),
        claim(exactly("mshv.dra.hypervisor", allocationMode="All")),
        classic_pod(CLASSIC_RESOURCE, 1),
        classic_pod("devices.kubevirt.io/kvm", 1),
    ]
    if has_alternatives(cluster):
        attempts.append(claim(either(exactly("other.example.com"), exactly("kvm.dra.hypervisor"))))
    for one_more in attempts:
        with pytest.raises(CommandError, match="exceeded quota"):
            namespace.create(one_more)


@pytest.fixture
def policy(cluster: Cluster) -> Iterator[None]:
    body = {"apiVersion": "v1", "kind": "List", "items": shipped("policies/slots-per-claim.yaml")}
    cluster.send("create", body)
    yield
    cluster.send("delete", body)


def test_one_claim_cannot_take_all_of_a_nodes_slots(namespace: Namespace, policy: None) -> None:
    def refused(body: Object) -> bool:
        try:
            namespace.cluster.send(
                "create", body, f"--namespace={namespace.name}", "--dry-run=server"
            )
        except CommandError as error:
            assert "at most 4 slots" in str(error)  # noqa: PT017
            return True
        return False

    for attempt in eventually():
        with attempt:
            assert refused(claim(exactly("dra.hypervisor", allocationMode="All")))
    assert refused(claim(exactly("domain.dra.hypervisor", count=5), template=True))
    assert refused(
        claim(exactly("dra.hypervisor", count=3), exactly("kvm.dra.hypervisor", count=2))
    )

    assert not refused(claim(exactly("dra.hypervisor", count=4), exactly("domain.dra.hypervisor")))
    assert not refused(claim(exactly("other.example.com", allocationMode="All")))
    assert not refused(claim())

    if has_alternatives(namespace.cluster):
        many, few = (exactly("dra.hypervisor", count=count) for count in (32, 4))
        assert refused(claim(either(many, exactly("other.example.com"))))
        assert not refused(claim(either(few, few), template=True))


def test_the_shipped_templates_pass_both_policies_and_a_greedy_claim_does_not(
    namespace: Namespace, policy: None, quota: None
) -> None:
    def try_out(body: Object) -> None:
        namespace.cluster.send("create", body, f"--namespace={namespace.name}", "--dry-run=server")

    for name in ("kvm", "domain", "tun", "vhost-net", "vsock", "fuse", "shared-gpu", "shared-mig"):
        for attempt in eventually():
            with attempt:
                try:
                    try_out(claim(exactly(f"{name}.dra.hypervisor", count=32)))
                    refusal = ""
                except CommandError as error:
                    refusal = str(error)
                assert "at most 4 slots" in refusal

    for path in sorted(RESOURCE_CLASSES.glob("templates/*.yaml")):
        for template in shipped(f"templates/{path.name}"):
            try_out(template)
            try_out(claim() | {"spec": template["spec"]["spec"]})
