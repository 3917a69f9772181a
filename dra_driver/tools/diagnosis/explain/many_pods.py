"""Finds every stuck pod in a namespace or in the cluster."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass

from dra_driver.domains.members import is_ready, members_of
from dra_driver.kube.untyped import DOMAINS, PODS
from dra_driver.model.names import Json
from dra_driver.tools.diagnosis.api_objects import (
    containers_of,
    has_condition,
    is_being_deleted,
    status_of,
)
from dra_driver.tools.diagnosis.explain.context import PodContext
from dra_driver.tools.diagnosis.explain.explanation import Explanation, explain_pod
from dra_driver.tools.diagnosis.explain.findings import Cause
from dra_driver.tools.diagnosis.explain.health import unhealthy_in_pod_status
from dra_driver.tools.diagnosis.explain.members import AT_ONCE
from dra_driver.tools.diagnosis.requests import classic_requests
from dra_driver.tools.diagnosis.scope import Scope
from dra_driver.tools.diagnosis.untyped_reader import ClusterReader

MAX_EXAMINED = 1000


@dataclass(frozen=True)
class StuckPods:
    by_cause: dict[Cause, list[Explanation]]  # The most common cause comes first.
    listed: int
    waiting: int
    not_examined: int


class _Suspects:
    """Examines only the pods that may be stuck, since each takes several requests."""

    def __init__(
        self, reader: ClusterReader, waiting_members: set[str], unhealthy_nodes: set[str]
    ) -> None:
        self._reader, self._turns = reader, asyncio.Semaphore(AT_ONCE)
        self._waiting_members, self._unhealthy_nodes = waiting_members, unhealthy_nodes
        self.listed = self.found = 0
        self.tasks: list[asyncio.Task[Explanation]] = []

    def start_examining(self, pod: Json) -> None:
        """A suspect is examined while the rest of the pods are still being listed."""
        self.listed += 1
        if self._is_suspect(pod):
            self.found += 1
            if self.found <= MAX_EXAMINED:
                self.tasks.append(asyncio.create_task(self._examine(pod)))

    async def _examine(self, pod: Json) -> Explanation:
        async with self._turns:
            return await explain_pod(PodContext(self._reader, pod))

    def _is_suspect(self, pod: Json) -> bool:
        if status_of(pod).get("phase") == "Succeeded":
            return is_being_deleted(pod)
        claims = {entry["name"] for entry in pod["spec"].get("resourceClaims") or []}
        resources = [container.get("resources") or {} for container in containers_of(pod)]
        listed = [entry for resource in resources for entry in resource.get("claims") or []]
        return (
            not has_condition(pod, "Ready")
            or is_being_deleted(pod)
            or pod["metadata"]["uid"] in self._waiting_members
            or (
                pod["spec"].get("nodeName") in self._unhealthy_nodes
                and bool(claims or classic_requests(pod))
            )
            or any(unhealthy_in_pod_status(pod))
            or claims != {entry["name"] for entry in listed}
        )


async def find_stuck_pods(reader: ClusterReader, scope: Scope) -> StuckPods:
    members, events = await asyncio.gather(
        scope.collect(reader, DOMAINS, _waiting_members), reader.node_events("DeviceUnhealthy")
    )
    unhealthy_nodes = {event["involvedObject"]["name"] for event in events}
    suspects = _Suspects(reader, set().union(*members or []), unhealthy_nodes)
    try:
        if await scope.collect(reader, PODS, suspects.start_examining, labels=scope.labels) is None:
            raise scope.forbidden_error(PODS)
        explanations = await asyncio.gather(*suspects.tasks)
    finally:
        for task in suspects.tasks:
            task.cancel()  # This also keeps asyncio from printing the error of one that has failed.
    by_cause = defaultdict(list)
    for explanation in explanations:
        by_cause[explanation.finding.cause].append(explanation)
    waiting = len(by_cause.pop(Cause.WAITING, []))
    by_cause.pop(Cause.HEALTHY, None)
    ordered = dict(sorted(by_cause.items(), key=lambda item: (-len(item[1]), item[0])))
    return StuckPods(ordered, suspects.listed, waiting, suspects.found - len(explanations))


def _waiting_members(domain: Json) -> set[str]:
    members = members_of(domain)
    return set() if is_ready(domain, members) else {member.pod_uid for member in members}
