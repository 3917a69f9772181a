"""A Domain's status."""

from dataclasses import dataclass

from dra_driver.controller.roster import Roster
from dra_driver.controller.views import DomainView
from dra_driver.model.members import MOST_MEMBERS, count_with_address, is_size_met, members_of
from dra_driver.model.names import Json
from dra_driver.model.times import timestamp


@dataclass(frozen=True)
class Condition:
    type: str
    holds: bool
    reason: str
    message: str


def roster_in(status: Json) -> Roster:
    domain = {"status": status}
    return Roster(tuple(members_of(domain)), tuple(members_of(domain, "departed")))


def status_of(domain: DomainView, roster: Roster, template: Condition | None) -> Json:
    conditions = filter(None, [_readiness(domain, roster), template])
    return {
        "observedGeneration": domain.generation,
        "memberCount": len(roster.members),
        "members": [member.as_json(domain.ref.uid) for member in roster.members],
        "departed": [{"index": one.index, "pod": one.pod} for one in roster.departed],
        "conditions": [_stamped(condition, domain) for condition in conditions],
    }


def _readiness(domain: DomainView, roster: Roster) -> Condition:
    addressed, size = count_with_address(roster.members), domain.size
    message = f"{addressed} of {size or len(roster.members)} members have an address"
    if roster.turned_away:
        message += f"; {roster.turned_away} more pods wait, as the limit is {MOST_MEMBERS}"
    ready = is_size_met(size, roster.members)
    return Condition("Ready", ready, "SizeMet" if ready else "WaitingForMembers", message)


def _stamped(condition: Condition, domain: DomainView) -> Json:
    fields = {"type": condition.type, "status": str(condition.holds)}
    since = timestamp()
    for old in domain.status.get("conditions") or []:
        if fields.items() <= old.items():
            since = old["lastTransitionTime"]
    return fields | {
        "reason": condition.reason,
        "message": condition.message,
        "observedGeneration": domain.generation,
        "lastTransitionTime": since,
    }
