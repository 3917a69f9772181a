"""A Domain's status: its members, whether it is Ready, and if it is not, why."""

import asyncio
import logging
import random
from collections.abc import Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass

from dra_driver.controller.membership import Membership
from dra_driver.controller.templates import TemplateState
from dra_driver.controller.views import DOMAINS, DomainView, PodView, explained
from dra_driver.controller.work_queue import ObjectKey, WorkQueue
from dra_driver.domains.members import (
    DEVICE_STATUS_GATE,
    KEY_FIELD,
    MAX_MEMBERS,
    count_with_address,
    is_size_met,
    member_json,
)
from dra_driver.infra.tasks import in_background
from dra_driver.kube.api import Api
from dra_driver.kube.objects.core import Event
from dra_driver.kube.objects.domain import Member
from dra_driver.kube.objects.meta import NULL, condition, decode
from dra_driver.kube.resources import EVENTS
from dra_driver.kube.transport import ApiError
from dra_driver.model.errors import excerpt, first_few
from dra_driver.model.names import Json
from dra_driver.model.times import timestamp

log = logging.getLogger(__name__)

_MAX_MESSAGE_LENGTH = 2000
# For reading Events. Most pods start before the first interval has passed.
_FIRST_INTERVAL, _MAX_INTERVAL = 2.0, 20.0
_REST = 0.2  # after each request
_PODS_PER_TURN = 3


def build_status(
    domain: DomainView,
    membership: Membership,
    template: TemplateState | None,
    why_none_started: str | None,
    without_keys: Sequence[str],
) -> Json:
    """`why_none_started` is None unless the Domain has members, and none of them has started."""
    reason, message = _readiness(domain, membership, template, why_none_started)
    if without_keys:
        message += (
            f"; the taps of {first_few(without_keys)} have no key, and can't reach those that have "
            "one: restart members that began before an upgrade, and on Kubernetes 1.32 turn on "
            f"the feature gate {DEVICE_STATUS_GATE}"
        )
    conditions = [_condition(domain, "Ready", reason == "SizeMet", reason, message)]
    if template:
        conditions.append(
            _condition(
                domain, "TemplateReady", template.is_ready, template.reason, template.message
            )
        )
    return {
        "observedGeneration": domain.generation,
        "memberCount": len(membership.members),
        "readyMembers": sum(member.ready for member in membership.members),
        "formed": domain.status.formed or is_size_met(domain.spec.size, membership.members),
        "members": [status_entry(member, domain.ref.uid) for member in membership.members],
        "departed": [{"index": member.index, "pod": member.pod} for member in membership.departed],
        "conditions": conditions,
    }


def status_entry(member: Member, domain_uid: str) -> Json:
    key = {KEY_FIELD: member.public_key} if member.public_key else {}
    return member_json(member, domain_uid) | key


async def write_status(api: Api, domain: DomainView, status: Json) -> bool:
    """Set these fields of the status and leave any others. Return False if it has them already.

    The stored members must still be those that `domain` shows. This is a compare-and-swap, so not
    even two leaders can assign an index twice. It compares the members and not the resourceVersion,
    which each edit of the spec changes, and which can repeat after etcd is restored.
    """
    unchanged: Json = {"/metadata/uid": domain.ref.uid}
    # To the API server, a test for null also passes if the field is absent.
    if domain.status_text == NULL:
        unchanged["/status"], changes = None, {"/status": status}
    else:
        stored = decode(domain.status_text, dict)
        if status.items() <= stored.items():
            return False
        unchanged |= {f"/status/{key}": stored.get(key) for key in ("members", "formed")}
        changes = {f"/status/{key}": value for key, value in status.items()}
    operations: list[Json] = [
        *({"op": "test", "path": path, "value": value} for path, value in unchanged.items()),
        *({"op": "add", "path": path, "value": value} for path, value in changes.items()),
    ]
    try:
        await api.patch(DOMAINS, *domain.key, operations, subresource="status")
    except ApiError as error:
        # A failed test gives no reason and names no object, unlike a status that is not valid.
        if error.status == 422 and not error.about:
            raise ApiError("its members have changed since they were read", 409) from None
        if error.status != 404:  # The informer will report the deletion.
            raise
    return True


def _readiness(
    domain: DomainView,
    membership: Membership,
    template: TemplateState | None,
    why_none_started: str | None,
) -> tuple[str, str]:
    """Return the reason and the message of the Ready condition."""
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
        return "InvalidSpec", domain.spec.problem
    if template and not template.is_ready and not (template.passing and is_running):
        return template.reason, template.message
    if why_none_started is not None:
        message = "; ".join(filter(None, [message, "none has started", why_none_started]))
    if not size_met:
        return "WaitingForMembers", message
    return "SizeMet" if why_none_started is None else "NoMemberStarted", message


def _condition(domain: DomainView, name: str, holds: bool, reason: str, message: str) -> Json:
    """Its transition time changes only when its status does."""
    old = condition(domain.status.conditions, name)
    return {
        "type": name,
        "status": str(holds),
        "reason": reason,
        "message": excerpt(message, _MAX_MESSAGE_LENGTH),
        "observedGeneration": domain.generation,
        "lastTransitionTime": old.last_transition_time if old.status == str(holds) else timestamp(),
    }


@dataclass
class _Waiting:
    pods: Sequence[PodView]
    interval: float = _FIRST_INTERVAL
    warned: PodView | None = None
    warning: str = ""


class PodWarnings:
    """Says why no member of a Domain has started, from their Events if their status does not.

    Events are listed one pod at a time, at a fixed rate. A watch would bring those of the whole
    cluster, and any tenant can make them.
    """

    def __init__(self, api: Api, on_change: Callable[[ObjectKey], None]) -> None:
        self._api, self._on_change = api, on_change
        self._queue = WorkQueue(max_per_namespace=1)
        self._domains: dict[ObjectKey, _Waiting] = {}
        self._failing = False

    def why_none_started(self, domain: ObjectKey, pods: Sequence[PodView]) -> str | None:
        """Return None if there is no member or one has started, and "" if no reason is known."""
        if not pods or any(pod.started for pod in pods):
            self.forget(domain)
            return None
        if held_up := next((pod for pod in pods if pod.obstacle), None):
            self.forget(domain)
            return f'pod "{held_up.name}": {held_up.obstacle}'
        return self._follow(domain, [pod for pod in pods if pod.node])

    def forget(self, domain: ObjectKey) -> None:
        self._domains.pop(domain, None)

    def _follow(self, domain: ObjectKey, pods: Sequence[PodView]) -> str:
        """Keep looking for a warning about one of these pods, and return the latest, if any."""
        if not pods:
            self.forget(domain)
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
            async with aclosing(self._api.pages(EVENTS, pod.namespace, query)) as pages:
                events = (await anext(pages)).items
        finally:
            await asyncio.sleep(_REST)
        self._failing = False
        # The pod has a node by now, so what the scheduler said is out of date.
        events = [event for event in events if event.reason != "FailedScheduling"]
        latest = max(reversed(events), key=_time_of, default=None)
        return f'pod "{pod.name}": {explained(latest)}' if latest else ""


def _time_of(event: Event) -> str:
    return event.last_seen or event.metadata.creation_timestamp or ""
