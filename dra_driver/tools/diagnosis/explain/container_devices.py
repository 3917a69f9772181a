"""Works out which kinds of device a container gets, from what it lists in its resources."""

from collections.abc import Sequence
from dataclasses import dataclass

from dra_driver.model.errors import first_few
from dra_driver.model.names import Json
from dra_driver.tools.diagnosis.api_objects import containers_of
from dra_driver.tools.diagnosis.explain.claims import PodClaim, classes_by_name
from dra_driver.tools.diagnosis.explain.context import PodContext
from dra_driver.tools.diagnosis.explain.devices import PublishedDevices
from dra_driver.tools.diagnosis.explain.findings import Cause, Finding
from dra_driver.tools.diagnosis.explain.kind_matching import (
    kinds_named,
    kinds_published,
    kinds_requested,
)
from dra_driver.tools.diagnosis.known_kinds import KnownKind
from dra_driver.tools.diagnosis.requests import classic_limits


@dataclass(frozen=True)
class ContainerDevices:
    name: str
    claimed: list[KnownKind]
    classic: list[KnownKind]
    unlisted: dict[str, list[KnownKind]]  # What the pod claims and the container lacks, by claim.

    @classmethod
    async def of(
        cls,
        context: PodContext,
        claims: Sequence[PodClaim],
        container: Json,
        known: Sequence[KnownKind],
    ) -> "ContainerDevices":
        """A claim's kinds are narrowed to those that the node publishes.

        A program may probe for each hypervisor in turn, so a missing one matters only if the node
        has it.
        """
        classes = await classes_by_name(context) if claims else None
        slices = await context.reader.slices(context.node) if claims else None
        published = PublishedDevices(slices or []).driver_devices_on(context.node)
        claimed: list[KnownKind] = []
        unlisted: dict[str, list[KnownKind]] = {}
        for claim in claims:
            listed = _listed_requests(container, claim)
            for name, request in zip(claim.request_names, claim.requests, strict=True):
                possible = kinds_requested(request, classes, known)
                kinds = kinds_published(published, possible) or possible
                if name in listed or "" in listed:
                    claimed += kinds
                elif kinds:
                    unlisted.setdefault(claim.pod_claim_name, []).extend(kinds)
        return cls(
            container["name"], claimed, kinds_named(classic_limits(container), known), unlisted
        )


def _listed_requests(container: Json, claim: PodClaim) -> set[str]:
    """An empty name stands for all of the claim's requests."""
    entries = (container.get("resources") or {}).get("claims") or []
    return {entry.get("request", "") for entry in entries if entry["name"] == claim.pod_claim_name}


def check_request_names(context: PodContext, claims: Sequence[PodClaim]) -> Finding | None:
    """Kubernetes accepts a container that names a request which its claim lacks."""
    for container in containers_of(context.pod):
        for claim in claims:
            if unknown := _listed_requests(container, claim) - {"", *claim.request_names}:
                return Finding(
                    Cause.UNKNOWN_REQUEST,
                    f'container "{container["name"]}" lists request "{min(unknown)}", which claim '
                    f'"{claim.pod_claim_name}" does not have, so it gets no device from it',
                    f"remove `request`, or set it to one of {first_few(claim.request_names)}",
                )
    return None


def check_unused_claims(context: PodContext, claims: Sequence[PodClaim]) -> Finding | None:
    """Return a finding if no container lists one of this driver's claims.

    Another driver's claim may serve the whole pod, as a network claim does, so it is not checked.
    """
    for claim in claims:
        listed = (_listed_requests(container, claim) for container in containers_of(context.pod))
        if claim.has_our_devices and not any(listed):
            problem = f'no container lists claim "{claim.pod_claim_name}"'
            return unused_claim_finding(problem, claim.pod_claim_name)
    return None


def unused_claim_finding(problem: str, pod_claim_name: str) -> Finding:
    return Finding(
        Cause.CLAIM_UNUSED,
        f"{problem}, and a container gets only the devices that it lists",
        f"add `claims: [{{name: {pod_claim_name}}}]` to the container's resources",
    )
