"""Builds and writes a Domain's status, and reads the membership back from it."""

import asyncio
import logging
import random
from collections.abc import Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass

from dra_driver.controller.membership import Membership
from dra_driver.controller.views import DOMAINS, DomainView, ObjectKey, PodView, explained
from dra_driver.controller.work_queue import WorkQueue
from dra_driver.domains.members import (
    MAX_MEMBERS,
    count_with_address,
    is_size_met,
    member_json,
    sound_members,
)
from dra_driver.infra.tasks import in_background
from dra_driver.kube.api import Api
from dra_driver.kube.objects.domain import DomainStatus
from dra_driver.kube.objects.meta import typed
from dra_driver.kube.partial import PartialResource
from dra_driver.kube.readers import fields, short
from dra_driver.kube.transport import ApiError
from dra_driver.kube.untyped import EVENTS
from dra_driver.model.errors import excerpt
from dra_driver.model.names import Json
from dra_driver.model.times import last_seen, timestamp

INVALID_SPEC = "InvalidSpec"
_MAX_MESSAGE_LENGTH = 2000


@dataclass(frozen=True)
class Condition:
    type: str
    status: bool
    reason: str
    message: str
    passing: bool = False  # Whether it is false for a reason that needs no one to act.


def membership_from_status(status: Json | None) -> Membership:
    stored = typed(status or {}, DomainStatus)
    return Membership(tuple(sound_members(stored.members)), tuple(sound_members(stored.departed)))


def build_status(
    domain: DomainView,
    membership: Membership,
    template_condition: Condition | None,
    why_none_started: str | None,
) -> Json:
    """`why_none_started` is None unless the Domain has members, and none of them has started."""
    ready = _ready_condition(domain, membership, template_condition, why_none_started)
    conditions = filter(None, [ready, template_condition])
    was_formed = bool((domain.status or {}).get("formed"))
    return {
        "observedGeneration": domain.generation,
        "memberCount": len(membership.members),
        "readyMembers": sum(member.ready for member in membership.members),
        "formed": was_formed or is_size_met(domain.spec.size, membership.members),
        "members": [member_json(member, domain.ref.uid) for member in membership.members],
        "departed": [{"index": member.index, "pod": member.pod} for member in membership.departed],
        "conditions": [_condition_json(condition, domain) for condition in conditions],
    }


def without_readiness(status: Json) -> Json:
    """Return the status as the CRD of release 0.1.0 stores it."""
    members = [{k: v for k, v in member.items() if k != "ready"} for member in status["members"]]
    kept = {key: value for key, value in status.items() if key not in ("readyMembers", "formed")}
    return kept | {"members": members}


async def write_status(api: Api, domain: DomainView, status: Json) -> Json | None:
    """Replace the status, provided that the stored members are still those that `domain` shows.

    Return the status as it was stored, or None if the Domain is gone.

    This is a compare-and-swap, so not even two leaders can assign an index twice. It compares the
    members and not the resourceVersion, which each edit of the spec changes, and which can repeat
    after etcd is restored.
    """
    # To the API server, a test for null also passes if the field is absent.
    unchanged: Json = {"/status": None}
    if domain.status is not None:
        unchanged = {f"/status/{key}": domain.status.get(key) for key in ("members", "formed")}
    operations: list[Json] = [
        {"op": "test", "path": "/metadata/uid", "value": domain.ref.uid},
        *({"op": "test", "path": path, "value": value} for path, value in unchanged.items()),
        {"op": "add", "path": "/status", "value": status},
    ]
    try:
        stored = await api.patch(DOMAINS, *domain.key, operations, subresource="status")
    except ApiError as error:
        # A failed test gives no reason and names no object, unlike a status that is not valid.
        if error.status == 422 and not error.about:
            raise ApiError("its members have changed since they were read", 409) from None
        if error.status != 404:  # The informer will report the deletion.
            raise
        return None
    return stored.get("status")


def _ready_condition(
    domain: DomainView,
    membership: Membership,
    template: Condition | None,
    why_none_started: str | None,
) -> Condition:
    with_address, size = count_with_address(membership.members), domain.spec.size
    message = f"{with_address} of {size or len(membership.members)} members have an address"
    if not size:
        message += "; no size is set"
    if membership.over_limit:
        message += f"; {membership.over_limit} more pods wait, as the limit is {MAX_MEMBERS}"
    size_met = is_size_met(size, membership.members)
    is_running = size_met and with_address and why_none_started is None
    # Members that run are not what the spec says, so they don't make up for a fault in it.
    if domain.spec.problem:
        return Condition("Ready", False, INVALID_SPEC, domain.spec.problem)
    if template and not template.status and not (template.passing and is_running):
        return Condition("Ready", False, template.reason, template.message)
    if why_none_started is not None:
        message = "; ".join(filter(None, [message, "none has started", why_none_started]))
    if not size_met:
        return Condition("Ready", False, "WaitingForMembers", message)
    if why_none_started is not None:
        return Condition("Ready", False, "NoMemberStarted", message)
    return Condition("Ready", True, "SizeMet", message)


def _condition_json(condition: Condition, domain: DomainView) -> Json:
    """Return the condition as JSON. Its transition time changes only when its status does."""
    fields = {"type": condition.type, "status": str(condition.status)}
    transition_time = timestamp()
    for old in (domain.status or {}).get("conditions") or []:
        if fields.items() <= old.items():
            transition_time = old["lastTransitionTime"]
    return fields | {
        "reason": condition.reason,
        "message": excerpt(condition.message, _MAX_MESSAGE_LENGTH),
        "observedGeneration": domain.generation,
        "lastTransitionTime": transition_time,
    }


# Reads the Events of members that have not started, where the pod's status gives no reason.
#
# Events are listed one pod at a time, at a fixed rate. A watch would bring those of the whole
# cluster, and any tenant can make them.


log = logging.getLogger(__name__)

_FIRST_INTERVAL, _MAX_INTERVAL = 2.0, 20.0  # Most pods start before the first has passed.
_REST = 0.2  # after each request
_PODS_PER_TURN = 3
_EVENTS = PartialResource.of(
    EVENTS,
    **dict.fromkeys(("reason", "message", "lastTimestamp", "eventTime"), short),
    series=fields(lastObservedTime=short),
)


@dataclass
class _Waiting:
    pods: Sequence[PodView]
    interval: float = _FIRST_INTERVAL
    warned: PodView | None = None
    warning: str = ""


class PodWarnings:
    def __init__(self, api: Api, on_change: Callable[[ObjectKey], None]) -> None:
        self._api, self._on_change = api, on_change
        self._queue = WorkQueue(max_per_namespace=1)
        self._domains: dict[ObjectKey, _Waiting] = {}
        self._failing = False

    def follow(self, domain: ObjectKey, pods: Sequence[PodView]) -> str:
        """Keep looking for a warning about one of these pods, and return the latest, if any.

        With no pods, the Domain is forgotten.
        """
        if not pods:
            self._domains.pop(domain, None)
            return ""
        if domain not in self._domains:
            self._queue.add_after(domain, _FIRST_INTERVAL)
        waiting = self._domains.setdefault(domain, _Waiting(pods))
        waiting.pods = pods
        if waiting.warned and all(pod.uid != waiting.warned.uid for pod in pods):
            waiting.warned, waiting.warning = None, ""
        return waiting.warning

    async def run(self) -> None:
        with in_background():
            while True:
                domain = await self._queue.take()
                try:
                    if waiting := self._domains.get(domain):
                        waiting.interval = min(1.5 * waiting.interval, _MAX_INTERVAL)
                        self._queue.add_after(domain, waiting.interval)
                        await self._look(domain, waiting)
                except ApiError as error:
                    if not self._failing:
                        log.warning("can't read the Events of members that wait: %s", error)
                    self._failing = True
                finally:
                    self._queue.done(domain)

    async def _look(self, domain: ObjectKey, waiting: _Waiting) -> None:
        """The pod that had a warning comes first, so that the status does not keep changing."""
        others = random.sample(waiting.pods, min(_PODS_PER_TURN, len(waiting.pods)))
        for pod in dict.fromkeys(filter(None, [waiting.warned, *others])):
            if warning := await self._latest_warning(pod):
                if warning != waiting.warning:
                    waiting.warned, waiting.warning = pod, warning
                    self._on_change(domain)
                return

    async def _latest_warning(self, pod: PodView) -> str:
        query = {"fieldSelector": f"involvedObject.uid={pod.uid},type=Warning"}
        try:
            async with aclosing(self._api.pages(_EVENTS, pod.namespace, query)) as pages:
                events = (await anext(pages)).items
        finally:
            await asyncio.sleep(_REST)
        self._failing = False
        # The pod has a node by now, so what the scheduler said is out of date.
        events = [event for event in events if event.get("reason") != "FailedScheduling"]
        latest = max(reversed(events), key=_time_of, default=None)
        return f'pod "{pod.name}": {explained(latest)}' if latest else ""


def _time_of(event: Json) -> str:
    return last_seen(event) or str(event["metadata"].get("creationTimestamp"))
