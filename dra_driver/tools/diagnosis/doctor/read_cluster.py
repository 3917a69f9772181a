"""Gathers what the checks need of the cluster beyond the snapshot that `explain` shares.

A list that may be long, such as that of all claims, is read only if the snapshot gives a reason.
"""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from itertools import chain
from typing import Any

from msgspec import field

from dra_driver.domains.members import MEMBER_LABEL
from dra_driver.kinds.registry import KindConfig
from dra_driver.kube.api import Api
from dra_driver.kube.objects.dra import AllocatedClaim
from dra_driver.kube.objects.meta import Fields
from dra_driver.kube.resources import (
    ALLOCATED_CLAIMS,
    CLAIM_DRIVER,
    CLAIMS,
    CONFIG_MAPS,
    DRA_GROUP,
    EVENTS,
    NODES,
    SLICES,
    Resource,
)
from dra_driver.kube.transport import ApiError
from dra_driver.model.names import API_VERSION, DRIVER, Json
from dra_driver.model.releases import AUTOSCALER_STATUS
from dra_driver.sdk.diagnosis import CannotTellError
from dra_driver.sdk.settings import ClaimOnlySettings
from dra_driver.tools.diagnosis.doctor.facts import (
    ClusterFacts,
    Fact,
    NodeFacts,
    Review,
    Right,
    Schema,
    is_running,
    known,
    missing_pods,
)
from dra_driver.tools.diagnosis.installation import (
    Controller,
    config_of,
    controller_selectors,
    node_of,
)
from dra_driver.tools.diagnosis.reader import DEPLOYMENTS, PODS, Reader, Report
from dra_driver.tools.diagnosis.snapshot import Snapshot


class _Decision(Fields, frozen=True):
    allowed: bool = False


class _AccessReview(Fields, frozen=True):
    status: _Decision | None = None


class _Components(Fields, frozen=True):
    schemas: dict[str, Schema] = field(default_factory=dict)


class _OpenApi(Fields, frozen=True):
    components: _Components = _Components()


_REVIEWS = Resource[Any]("authorization.k8s.io", "subjectaccessreviews", "v1")
_OWN_REVIEWS = Resource[Any]("authorization.k8s.io", "selfsubjectaccessreviews", "v1")
_POD_STATUS = Resource[Any]("", "pods/status", "v1")
_AGENTS_DEADLINE = 20.0  # A firewall may cut the API server off from pods.


async def read_cluster(
    reader: Reader,
    snapshot: Snapshot,
    only: str | None,
    kinds: Iterable[KindConfig],
    node: NodeFacts | None,
) -> ClusterFacts:
    """`node` is None from afar."""
    wakes_pods = any(config_of(pool.spec.template).wakes_pods for pool in snapshot.pools)
    rights = needed_rights(kinds, dra=snapshot.dra is not None, wakes_pods=wakes_pods)
    is_agent = node is not None and node.knows_kinds
    return ClusterFacts(
        snapshot,
        only,
        reviews=await Fact.awaited(_reviews(reader.api, snapshot, rights, is_agent=is_agent)),
        domain_schema=await Fact.awaited(_domain_schema(reader)),
        autoscalers=await reader.list(CONFIG_MAPS, fields=AUTOSCALER_STATUS),
        complaints={} if node else await _complaints(reader, snapshot),
        abandoned_nodes=Fact(set()) if node else await Fact.awaited(_abandoned(reader, snapshot)),
        controller=Fact(None) if only else await Fact.awaited(_controller(reader, snapshot)),
    )


async def ask_agents(reader: Reader, snapshot: Snapshot) -> dict[str, Report]:
    """Those that aren't ready go first, in case time runs out."""
    agents = sorted(filter(is_running, snapshot.agents), key=lambda pod: pod.is_ready)
    answers = await asyncio.gather(*(reader.ask(pod, _AGENTS_DEADLINE) for pod in agents))
    reports: dict[str, Report] = {}
    for pod, answer in zip(agents, answers, strict=True):
        # Of a node's two agents, the one in trouble counts, if it answers.
        if reports.setdefault(node_of(pod), answer).error:
            reports[node_of(pod)] = answer
    return reports


def needed_rights(kinds: Iterable[KindConfig], *, dra: bool, wakes_pods: bool) -> list[Right]:
    rights: list[Right] = [(NODES, "list"), (NODES, "watch")]
    if dra:
        rights += [(SLICES, verb) for verb in ("list", "watch", "create", "update", "delete")]
        rights += [(CLAIMS, "get"), (CLAIMS, "list")]
        rights += [(_POD_STATUS, "patch")] if wakes_pods else []
    served = [one for one in kinds if dra or not isinstance(one.settings, ClaimOnlySettings)]
    of_kinds = (right for config in served for right in config.kind.rights)
    rights += [right for right in of_kinds if dra or right[0].group != DRA_GROUP]
    return [*{(str(resource), verb): (resource, verb) for resource, verb in rights}.values()]


async def _reviews(
    api: Api, snapshot: Snapshot, rights: list[Right], *, is_agent: bool
) -> list[Review]:
    """With no DaemonSet in sight, credentials that come with a config are taken for the agent's."""
    accounts = [(it.namespace, it.spec.template.spec.service_account_name) for it in snapshot.pools]
    reviews = []
    for namespace, account in dict.fromkeys(accounts):
        groups = ["authenticated", "serviceaccounts", f"serviceaccounts:{namespace}"]
        subject = {
            "user": f"system:serviceaccount:{namespace}:{account}",
            "groups": [f"system:{group}" for group in groups],
        }
        reviews.append(
            await _review(api, f"service account {namespace}/{account}", subject, rights)
        )
    return reviews or ([await _review(api, "this identity", {}, rights)] if is_agent else [])


async def _review(api: Api, who: str, subject: Json, rights: list[Right]) -> Review:
    reviews = (_REVIEWS if subject else _OWN_REVIEWS).read_as(_AccessReview)

    async def is_allowed(resource: Resource[Any], verb: str) -> bool:
        plural, _, part = resource.plural.partition("/")
        asked = {"group": resource.group, "resource": plural, "subresource": part, "verb": verb}
        asked |= {"name": DRIVER} if resource == CLAIM_DRIVER else {}
        answer = await api.review(reviews, {"resourceAttributes": asked, **subject})
        if answer.status is None:
            raise ApiError("the API server's answer has no status")
        return answer.status.allowed

    try:
        answers = await asyncio.gather(*(is_allowed(*right) for right in rights))
    except ApiError as error:
        raise CannotTellError(f"can't ask what {who} may do: {error}") from None
    return Review(who, dict(zip(rights, answers, strict=True)))


async def _domain_schema(reader: Reader) -> Schema | None:
    """Every user may read the published schema, unlike the CRD itself."""
    if not await reader.dra_version():
        return None
    try:
        document = await reader.api.read_as(_OpenApi, f"/openapi/v3/apis/{API_VERSION}")
    except ApiError as error:
        if error.status != 404:
            raise
        return None
    schemas = document.components.schemas
    return next((schemas[name] for name in schemas if name.endswith(".Domain")), Schema())


async def _complaints(reader: Reader, snapshot: Snapshot) -> dict[str, list[str]]:
    """Return the Events' messages by their object's UID, latest first."""
    reasons = {"FailedCreate" for pool in snapshot.pools if missing_pods(pool) > 0}
    reasons |= {"FailedMount" for pod in snapshot.agents if not is_running(pod)}
    events = [
        event
        for reason in reasons
        for namespace in {pool.namespace for pool in snapshot.pools}
        for event in await reader.list(EVENTS, namespace, fields=f"reason={reason}")
    ]
    messages = defaultdict(list)
    for event in sorted(events, key=lambda event: event.last_seen, reverse=True):
        messages[event.involved_object.uid].append(event.message)
    return dict(messages)


async def _abandoned(reader: Reader, snapshot: Snapshot) -> set[str]:
    bare = {node.name for node in snapshot.nodes} - set(map(node_of, snapshot.agents))

    def bare_nodes_of(claim: AllocatedClaim) -> set[str] | None:
        """Each node's devices are in a resource pool that has the node's name."""
        return bare & {it.pool for it in claim.allocated.results if it.driver == DRIVER} or None

    if not bare:
        return set()
    return set(chain(*known(await reader.collect(ALLOCATED_CLAIMS, bare_nodes_of), CLAIMS)))


async def _controller(reader: Reader, snapshot: Snapshot) -> Controller | None:
    selectors, found = controller_selectors(snapshot.pools), Controller([], [])
    if not selectors:
        return None
    for namespace, labels in selectors:
        pods = known(await reader.list(PODS, namespace, labels=labels), PODS)
        found.pods.extend(pod for pod in pods if not pod.is_being_deleted)
    for namespace, labels in selectors if not found.pods else ():
        deployments = await reader.list(DEPLOYMENTS, namespace, labels=labels)
        found.deployments.extend(known(deployments, DEPLOYMENTS))
    if found.pods or found.deployments:
        return found
    # A cluster whose Domains have no members may do without the controller.
    members = await reader.collect(ALLOCATED_CLAIMS, bool, labels=MEMBER_LABEL)
    return found if known(members, CLAIMS) else None
