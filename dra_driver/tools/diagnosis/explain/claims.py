"""Rules on why a pod has no claim yet: a refusal, a missing template, or a slow controller.

Workloads and Domains meet the same obstacles, and use the same tables.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from dra_driver.model.errors import excerpt
from dra_driver.model.quantities import parse_quantity
from dra_driver.tools.diagnosis.explain import findings as cause
from dra_driver.tools.diagnosis.explain.findings import (
    Each,
    Evidence,
    Problem,
    Rule,
    RuledOut,
    Show,
    Step,
    Table,
)
from dra_driver.tools.diagnosis.explain.subjects import PodSnapshot, TemplateOwner
from dra_driver.tools.diagnosis.installation import Controller, controller_problem

_QUOTA_PATTERN = re.compile(r"exceeded quota: (\S+), requested: (\S+), used: \S+, limited: (\S+)")


@dataclass(frozen=True)
class Refusal:
    """The API server's refusal to create something."""

    what: str
    message: str


def _over_quota(refusal: Refusal) -> Problem | None:
    if (start := refusal.message.find("exceeded quota")) < 0:
        return None
    text = f"a ResourceQuota refuses {refusal.what}: {excerpt(refusal.message[start:])}"
    # Ending other pods helps only if the request fits into an unused quota.
    if match := _QUOTA_PATTERN.search(refusal.message):
        requested, limited = (
            dict(re.findall(r"([^,=]+)=([\d.]+[a-zA-Z]*)", match[n])) for n in (2, 3)
        )
        for name, limit in limited.items():
            if parse_quantity(requested.get(name, 0)) > parse_quantity(limit):
                amount = f"at least {requested[name]}"
                return Problem(
                    text, f'have {name} raised to {amount} in ResourceQuota "{match[1]}"'
                )
    return Problem(text, "end pods that count against the quota, or have it raised")


def _against_a_rule(refusal: Refusal) -> Problem:
    text = f"the API server refuses {refusal.what}: {excerpt(refusal.message)}"
    return Problem(text, "change the manifest to meet that rule")


REFUSAL: Table[Refusal] = (
    Rule(cause.QUOTA, _over_quota),
    Rule(cause.REFUSED, _against_a_rule),
)


@dataclass(frozen=True)
class Delay:
    """Something that the controller has not done for a Domain."""

    symptom: str
    is_overdue: bool
    controller: Controller | None  # None if the user can't see the chart's objects


def _controller_is_down(delay: Delay) -> Problem | None:
    fault = controller_problem(delay.controller) if delay.controller else None
    return Problem(f"{delay.symptom}, because {fault[0]}", fault[1]) if fault else None


def _controller_has_time(delay: Delay) -> Problem | None:
    return None if delay.is_overdue else Problem(delay.symptom)


def _controller_is_ready(delay: Delay) -> Problem | None:
    text = f"{delay.symptom}, although the controller is ready"
    return Problem(text, "read the controller's log") if delay.controller else None


def _controller_is_out_of_sight(delay: Delay) -> Problem:
    text = f"{delay.symptom}, most likely because the controller does not run"
    return Problem(text, "have an admin run `kubectl dra doctor`, which checks that")


DELAY: Table[Delay] = (
    Rule(cause.NO_CONTROLLER, _controller_is_down),
    Rule(cause.WAITING, _controller_has_time),
    Rule(cause.UNKNOWN, _controller_is_ready),
    Rule(cause.NO_CONTROLLER, _controller_is_out_of_sight),
)


def _template_lacks_class(owner: TemplateOwner) -> Problem | None:
    problem = _template_not_ready(owner) if owner.ready.reason == "MissingDeviceClass" else None
    fix = "do one of those; if you correct the name, make the Domain's pods again too"
    return Problem(problem.text, fix) if problem else None


def _template_not_ready(owner: TemplateOwner) -> Problem | None:
    if owner.ready.status != "False":
        return None
    text = f'the template of Domain "{owner.name}" is not ready: {excerpt(owner.ready.message)}'
    return Problem(text, "correct that, and make its pods again")


TEMPLATE: Table[TemplateOwner] = (
    Rule(cause.MISSING_CLASS, _template_lacks_class),
    Rule(cause.TEMPLATE_NOT_READY, _template_not_ready),
)


def _claims_found(snapshot: PodSnapshot) -> Iterator[Evidence]:
    for entry in snapshot.entries:
        if entry.claim:
            state = "allocated" if entry.allocation else "not allocated"
            yield Step("claim", f"{entry.name} is ResourceClaim {entry.claim_name}, {state}")
        elif entry.template and not snapshot.pod.has_ended:
            yield Step(
                "claim", f"{entry.name} is yet to be made from template {entry.template_name}"
            )
        if entry is snapshot.blocker:
            return
    if snapshot.claims and len(snapshot.claims) == len(snapshot.entries):
        yield RuledOut("a missing claim or template")


def _claim_is_gone(snapshot: PodSnapshot) -> Problem | None:
    if not (entry := snapshot.blocker) or not entry.claim_name:
        return None
    if entry.claim:
        text = f'ResourceClaim "{entry.claim_name}" is being deleted'
        return Problem(text, "create it again once it has gone")
    text = _does_not_exist(snapshot, "ResourceClaim", entry.claim_name)
    if entry.template_name:
        return Problem(text, "delete the pod: a claim is made from its template only once")
    return Problem(text, "create it there, or correct the name")


def _does_not_exist(snapshot: PodSnapshot, kind: str, name: str) -> str:
    return f'{kind} "{name}" does not exist in namespace "{snapshot.pod.namespace}"'


def _owners_of_missing_template(snapshot: PodSnapshot) -> list[TemplateOwner]:
    entry = snapshot.blocker
    missing = entry.template_name if entry and entry.lacks_template else None
    return [owner for owner in snapshot.template_owners if owner.template_name == missing][:1]


def _template_delays(snapshot: PodSnapshot) -> Iterator[Delay]:
    for owner in _owners_of_missing_template(snapshot):
        missing = _does_not_exist(snapshot, "ResourceClaimTemplate", owner.template_name)
        symptom = f'{missing}, though Domain "{owner.name}" asks for it'
        yield Delay(symptom, snapshot.is_overdue, snapshot.controller)


def _template_is_missing(snapshot: PodSnapshot) -> Problem | None:
    if not (entry := snapshot.blocker):
        return None
    if entry.lacks_template:
        return Problem(
            _does_not_exist(snapshot, "ResourceClaimTemplate", entry.template_name),
            "create it in that namespace, by hand or through a Domain, or correct the name",
        )
    # If the template can be seen, it has been created since that Event.
    if not entry.template and _says_template_is_missing(error := snapshot.creation_error(entry)):
        return Problem(excerpt(error), "create it, or correct the name")
    return None


def _says_template_is_missing(error: str) -> bool:
    return error.startswith("resource claim template") and error.endswith("not found")


def _claim_refusals(snapshot: PodSnapshot) -> Iterator[Refusal]:
    if entry := snapshot.blocker:
        error = snapshot.creation_error(entry)
        if error and not _says_template_is_missing(error):
            yield Refusal(f'claim "{entry.name}"', error)


def _claim_is_yet_to_be_made(snapshot: PodSnapshot) -> Problem | None:
    if not (entry := snapshot.blocker):
        return None
    first = f"{snapshot.describe_group}, and " if snapshot.pod.group else ""
    return Problem(
        f'Kubernetes has yet to make claim "{entry.name}" from template "{entry.template_name}"',
        f"if that lasts, {first}check the kube-controller-manager",
    )


CLAIMS: Table[PodSnapshot] = (
    Show(_claims_found),
    Rule(cause.MISSING_CLAIM, _claim_is_gone),
    Each(_owners_of_missing_template, TEMPLATE),
    Each(_template_delays, DELAY),
    Rule(cause.MISSING_TEMPLATE, _template_is_missing),
    Each(_claim_refusals, REFUSAL),
    Rule(cause.WAITING, _claim_is_yet_to_be_made),
)
