"""Who holds which devices, and who waits for them, on both routes."""

import asyncio
from dataclasses import dataclass

from dra_driver.kube.claims import allocated, owner_pod
from dra_driver.kube.untyped import CLAIMS, DAEMON_SETS, PODS
from dra_driver.model.devices import Route
from dra_driver.model.names import Json
from dra_driver.tools.diagnosis.agent_pods import AGENT_LABELS
from dra_driver.tools.diagnosis.api_objects import has_ended, name_of, status_of
from dra_driver.tools.diagnosis.requests import (
    classic_requests,
    domain_references,
    mapped_resources,
    parse_requests,
    written,
)
from dra_driver.tools.diagnosis.scope import Scope
from dra_driver.tools.diagnosis.untyped_reader import ClusterReader
from dra_driver.tools.diagnosis.views.names import ClassicNames, our_drivers


@dataclass(frozen=True, slots=True)
class ClaimRow:
    """One ResourceClaim, or one classic resource of one pod."""

    namespace: str
    pods: list[str]
    route: Route
    claim: str | None
    resource: str | None
    state: str  # pending, allocated or held
    node: str | None
    count: int
    devices: list[str]  # The API does not name a classic resource's devices.
    classes: list[str]
    domains: list[str]
    created: str


async def list_claims(reader: ClusterReader, scope: Scope) -> list[ClaimRow]:
    claims, classic, pools = await asyncio.gather(
        scope.collect(reader, CLAIMS, _claim_row),
        scope.collect(reader, PODS, _classic_rows, labels=scope.labels),
        reader.items(DAEMON_SETS, labels=AGENT_LABELS),
    )
    if claims is None and classic is None:
        raise scope.forbidden_error(PODS)
    rows = await _selected(reader, scope, claims or [])
    names = ClassicNames(pool["spec"]["template"] for pool in pools or [])
    for pod_rows in classic or []:
        # Without the pools' config, any name could be that of a host device.
        rows += [row for row in pod_rows if pools is None or names.kind_of(row.resource or "")]
    return sorted(rows, key=lambda row: (row.namespace, row.pods, row.claim or row.resource))


async def _selected(reader: ClusterReader, scope: Scope, rows: list[ClaimRow]) -> list[ClaimRow]:
    """Keep the claims that have the labels, or whose pods have them."""
    if not scope.labels:
        return rows
    claims, pods = [
        set(await scope.collect(reader, resource, _key, labels=scope.labels) or [])
        for resource in (CLAIMS, PODS)
    ]
    return [
        row
        for row in rows
        if (row.namespace, row.claim) in claims
        or any((row.namespace, pod) in pods for pod in row.pods)
    ]


def _key(api_object: Json) -> tuple[str, str]:
    return api_object["metadata"]["namespace"], name_of(api_object)


def _claim_row(claim: Json) -> ClaimRow | None:
    all_results = allocated(claim, "results")
    results = [result for result in all_results if result["driver"] in our_drivers()]
    spec = claim.get("spec") or {}
    requests = parse_requests("", spec)
    classes = sorted({subrequest.device_class for request in requests for subrequest in request})
    asks_for_ours = any(name.endswith(tuple(our_drivers())) for name in classes)
    if not (results if all_results else asks_for_ours):
        return None
    users = [user["name"] for user in status_of(claim).get("reservedFor") or []]
    owner = owner_pod(claim)
    return ClaimRow(
        namespace=claim["metadata"]["namespace"],
        pods=sorted(users) or ([owner.name] if owner else []),
        route=Route.DRA,
        claim=name_of(claim),
        resource=None,
        state="held" if users else "allocated" if results else "pending",
        node=results[0]["pool"] if results else None,  # Each node's pool has the node's name.
        count=len(results),
        devices=[result["device"] for result in results],
        classes=classes,
        domains=sorted({name for name, _ in domain_references(written(spec, "config"))}),
        created=claim["metadata"]["creationTimestamp"],
    )


def _classic_rows(pod: Json) -> list[ClaimRow] | None:
    """A resource that the scheduler has met with a claim is left to that claim's row."""
    if has_ended(pod) or not (amounts := classic_requests(pod)):
        return None
    node = pod["spec"].get("nodeName")
    return [
        ClaimRow(
            namespace=pod["metadata"]["namespace"],
            pods=[name_of(pod)],
            route=Route.CLASSIC,
            claim=None,
            resource=resource,
            state="held" if node else "pending",
            node=node,
            count=amount,
            devices=[],
            classes=[],
            domains=[],
            created=pod["metadata"]["creationTimestamp"],
        )
        for resource, amount in amounts.items()
        if resource not in mapped_resources(pod)
    ]
