"""`doctor`'s check for nodes that can't encrypt a Domain's network, and members with no key."""

from collections import defaultdict
from collections.abc import Sequence

from dra_driver.kinds.tap.claim_status import is_tap
from dra_driver.kinds.tap.pod_networks import Budget, has_dra
from dra_driver.sdk import DRIVER, ObjectRef, Resource, first_few
from dra_driver.sdk.cluster import (
    ALLOCATED_CLAIMS,
    SLICES,
    AllocatedClaim,
    Api,
    ApiObject,
    reserving_pods,
)
from dra_driver.sdk.diagnosis import ExaminedPool, Status, Verdict, ok, warning
from dra_driver.sdk.domains import (
    DEVICE_STATUS_GATE,
    KEY_FIELD,
    MEMBER_LABEL,
    NODE_DOMAINS,
    WIREGUARD_ATTRIBUTE,
    members_of,
)

WIREGUARD_FIX = (
    "load the kernel module wireguard on that node, and let its agent and tap helper finish any "
    "upgrade"
)
_PODS = Resource("", "pods", "v1", object_type=ApiObject)


async def check_tunnels(api: Api, pools: Sequence[ExaminedPool]) -> list[Verdict]:
    if not await has_dra(api):
        return []
    message = "members of a Domain's network are kept off this node, which can't encrypt it"
    nodes, members = Budget(api), Budget(api)
    found = [warning(message, WIREGUARD_FIX, node) for node in await _unable_nodes(nodes)]
    found += await _members_without_keys(members)
    if nodes.is_spent or members.is_spent:
        found.append(Verdict(Status.SKIPPED, "the cluster is large, and was read only in part"))
    return found or [ok("each node with taps can encrypt, and each running member has its key")]


async def _unable_nodes(budget: Budget) -> list[str]:
    nodes = {
        found.spec.node_name
        async for found in budget.items(SLICES, fields=f"spec.driver={DRIVER}")
        for device in found.spec.devices or ()
        if is_tap(device.name) and WIREGUARD_ATTRIBUTE not in device.fields.attributes
    }
    return sorted(nodes)


async def _members_without_keys(budget: Budget) -> list[Verdict]:
    fixes: dict[str, dict[tuple[str, ObjectRef], str]] = defaultdict(dict)  # by namespace
    async for claim in budget.items(ALLOCATED_CLAIMS, labels=MEMBER_LABEL):
        if any(one.driver == DRIVER and is_tap(one.device) for one in claim.allocated.results):
            for pod in reserving_pods(claim):
                fixes[pod.namespace][claim.metadata.label(MEMBER_LABEL) or "", pod] = _fix(claim)
    pods: dict[tuple[str, str], list[str]] = defaultdict(list)
    for namespace, fix_for in sorted(fixes.items()):
        keyless = {
            (domain.name, ObjectRef(namespace, member.pod, member.pod_uid))
            async for domain in budget.items(NODE_DOMAINS, namespace)
            for member in members_of(domain)
            if domain.spec.network and not member.public_key
        }.intersection(fix_for)
        if keyless:
            running = budget.items(_PODS, namespace, "status.phase=Running")
            refs = {pod.ref async for pod in running}
            for name, pod in (pair for pair in keyless if pair[1] in refs):
                pods[f"{namespace}/{name}", fix_for[name, pod]].append(pod.name)
    return [
        warning(
            f"these members of Domain {domain} have no key, so their guests can't reach those of "
            f"members that have one: {first_few(names)}",
            fix,
        )
        for (domain, fix), names in sorted(pods.items())
    ]


def _fix(claim: AllocatedClaim) -> str:
    """Say what to do if the claim's member runs with no key, from how far that key has come."""
    ours = [entry for entry in claim.status.devices if entry.driver == DRIVER]
    if not ours:
        return (
            f"their claims have no status.devices: on Kubernetes 1.32 turn on the feature gate "
            f"{DEVICE_STATUS_GATE}, and otherwise upgrade their agents and read their logs"
        )
    if any(entry.text_field(KEY_FIELD) for entry in ours):
        return (
            "check that the controller runs, that the Domain CRD is this release's, and that no "
            "other pod uses their claims"
        )
    return "restart the Domain's members, because these began before its network was encrypted"
