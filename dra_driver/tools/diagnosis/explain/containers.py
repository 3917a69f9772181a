"""Rules on why a container does not run, and whether its devices are the cause."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from dra_driver.kube.objects.core import ContainerStatus, StateDetail
from dra_driver.kube.objects.dra import DeviceRequest
from dra_driver.kube.objects.workloads import Container
from dra_driver.model.errors import excerpt, first_few
from dra_driver.model.names import DRIVER, Json
from dra_driver.model.reasons import CONTAINER_ANNOTATION, Reason
from dra_driver.sdk.diagnosis import ExaminedContainer
from dra_driver.tools.diagnosis.explain import findings as cause
from dra_driver.tools.diagnosis.explain.claims import TEMPLATE
from dra_driver.tools.diagnosis.explain.findings import (
    Each,
    Finding,
    Problem,
    Relay,
    Rule,
    RuledOut,
    Show,
    Step,
    Table,
    advised,
    conclude,
    judge,
)
from dra_driver.tools.diagnosis.explain.matching import kinds_published, kinds_requested
from dra_driver.tools.diagnosis.explain.subjects import (
    STARTING_REASONS,
    PodClaim,
    PodSnapshot,
    TemplateOwner,
)
from dra_driver.tools.diagnosis.installation import last_termination
from dra_driver.tools.diagnosis.known_kinds import KnownKind, all_kinds, diagnostics_of, kinds_named
from dra_driver.tools.diagnosis.requests import classic_limits

# A shell that opens a missing device for writing says that it can't create it.
_MISSING = (
    "no such|not found|nonexistent|not exist|not set|unbound|KeyError|was found|can(no|')t create"
)
_DENIED = "permission denied"
_DOMAIN_PATTERN = re.compile("/run/domains|DRA_DOMAIN_")
_HOOK_PATTERN = re.compile(r"\bhooks?\b")
_LAST_LINES = 5  # An earlier line may be a probe for a device that the program can do without.

_DOCTOR_HINT = "`dra-driver doctor` on the host itself checks that"
_CDI_FIX = "turn CDI on in the node's runtime (containerd 1.7: `enable_cdi = true`)"
_GROUP_FIX = (
    f"{_CDI_FIX}, or add the device's group to the pod's supplementalGroups; {_DOCTOR_HINT}"
)
# This fix does not mention CDI, because a claim's device only exists in the container if CDI is on.
_OWNER_FIX = (
    "it belongs to the user that the container starts as: stay that user, or for a hypervisor "
    "give the claim a HypervisorConfig with the uid and gid that open it"
)


@dataclass(frozen=True)
class _Container:
    snapshot: PodSnapshot
    spec: Container
    status: ContainerStatus

    def __str__(self) -> str:
        return f'container "{self.spec.name}"'

    @property
    def examined(self) -> ExaminedContainer:
        return ExaminedContainer(
            self.spec.name, self.snapshot.node_name, self.spec.resources.limits
        )

    @property
    def ended(self) -> StateDetail:
        return last_termination(self.status) or StateDetail()

    @property
    def waiting(self) -> StateDetail:
        return self.status.state.waiting or StateDetail()

    @property
    def runtime_error(self) -> str:
        """crun says only that a hook failed, so the agent puts the hook's words in an Event."""
        error = f"{self.waiting.message} {self.ended.message}"
        from_hooks = [
            event.message
            for event in self.snapshot.events
            if event.reason == Reason.HOOK_FAILED
            and event.metadata.annotation(CONTAINER_ANNOTATION) == self.spec.name
        ]
        return "\n".join([error, *from_hooks[-1:]]) if _HOOK_PATTERN.search(error) else error

    @cached_property
    def lines(self) -> list[str]:
        """The last words of a container that has failed."""
        lines = [*self.snapshot.log.splitlines(), *self.ended.message.splitlines()]
        return [line for line in lines if line.strip()]

    def listed_requests(self, claim: PodClaim) -> set[str]:
        """An empty name stands for all of the claim's requests."""
        return {use.request for use in self.spec.resources.claims if use.name == claim.name}

    def _kinds_in(self, claim: PodClaim, *, listed: bool) -> Iterator[KnownKind]:
        for request in claim.requests:
            if bool(self.listed_requests(claim) & {"", request.name}) == listed:
                yield from _kinds_of(self.snapshot, claim, request)

    @cached_property
    def claimed(self) -> list[KnownKind]:
        return [kind for it in self.snapshot.claims for kind in self._kinds_in(it, listed=True)]

    @cached_property
    def classic(self) -> list[KnownKind]:
        return kinds_named(classic_limits(self.spec), self.snapshot.driver.kinds)

    @property
    def given(self) -> list[KnownKind]:
        return self.claimed + self.classic

    @cached_property
    def unlisted(self) -> dict[str, list[KnownKind]]:
        """What the pod claims and the container lacks, by claim."""
        by_claim = {it.name: [*self._kinds_in(it, listed=False)] for it in self.snapshot.claims}
        return {name: kinds for name, kinds in by_claim.items() if kinds}

    @cached_property
    def lines_on_other_devices(self) -> list[str]:
        return [line for line in self.lines if not _find("", self.given, [line])]


def _kinds_of(snapshot: PodSnapshot, claim: PodClaim, request: DeviceRequest) -> list[KnownKind]:
    """Go by the devices that it got, or else by its classes and what the node publishes.

    A program may probe for each hypervisor in turn, so a missing one matters only if the node
    has it.
    """
    driver = snapshot.driver
    results = (it for it in claim.results if it.request.partition("/")[0] == request.name)
    got = {result.device for result in results if result.driver == DRIVER}
    devices = [device for device in driver.devices if not got.isdisjoint(device.names)]
    if kinds := kinds_published(devices, (it for it in driver.kinds if not it.is_classic_only)):
        return kinds
    names = [way.device_class_name for way in request.alternatives]
    possible = kinds_requested(names, snapshot.cluster.class_specs, driver.kinds)
    return kinds_published(driver.devices, possible) or possible


def _containers_of(snapshot: PodSnapshot) -> Iterator[_Container]:
    statuses = {status.name: status for status in snapshot.pod.container_statuses}
    for spec in snapshot.pod.containers:
        yield _Container(snapshot, spec, statuses.get(spec.name, ContainerStatus()))


def _find(error_pattern: str, kinds: Sequence[KnownKind], lines: Sequence[str]) -> str:
    """Return the last line that matches the error and mentions one of the kinds' devices."""
    patterns = [pattern for kind in kinds for pattern in kind.device_type.log_patterns]
    for line in reversed(lines):
        if re.search(error_pattern, line, re.I) and any(re.search(it, line) for it in patterns):
            return excerpt(line, 200)
    return ""


def clash_behind(snapshot: PodSnapshot, evidence: Iterable[str]) -> list[TemplateOwner]:
    """The pod may have meant either template, so a clash is the cause only if it seeks a Domain."""
    clash = snapshot.name_clash
    return [clash] if clash and any(map(_DOMAIN_PATTERN.search, evidence)) else []


def clash_note(snapshot: PodSnapshot) -> str:
    clash = snapshot.name_clash
    return (
        f'; also, its template is not the one that Domain "{clash.name}" asks for' if clash else ""
    )


def _lists_unknown_request(container: _Container) -> Problem | None:
    """Kubernetes accepts a container that names a request which its claim lacks."""
    for claim in container.snapshot.claims:
        names = [request.name for request in claim.requests]
        if unknown := container.listed_requests(claim) - {"", *names}:
            return Problem(
                f'{container} lists request "{min(unknown)}", which claim "{claim.name}" does not '
                "have, so it gets no device from it",
                f"remove `request`, or set it to one of {first_few(names)}",
            )
    return None


def claim_is_unused(snapshot: PodSnapshot) -> Problem | None:
    """Another driver's claim may serve the whole pod, as a network claim does, so it is let be."""
    used = {use.name for container in snapshot.pod.containers for use in container.resources.claims}
    for claim in snapshot.claims:
        if claim.our_devices and claim.name not in used:
            return _unused(f'no container lists claim "{claim.name}"', claim.name)
    return None


def _unused(symptom: str, claim: str) -> Problem:
    return Problem(
        f"{symptom}, and a container gets only the devices that it lists",
        f"add `claims: [{{name: {claim}}}]` to the container's resources",
    )


def _cautions(container: _Container) -> Iterator[Step]:
    cautions = (kind.diagnostics.caution(container.examined) for kind in container.given)
    return (Step(*caution) for caution in cautions if caution)


def _kind_knows_why_it_cannot_start(container: _Container) -> Problem | None:
    """Every kind is asked, because a tenant can't see which of them are on."""
    if not (error := container.runtime_error).strip():
        return None
    config = container.snapshot.driver.config
    settings: dict[str, dict[str, Json]] = {key: {} for key in all_kinds()}
    for key, values in config.settings.items() if config else ():
        settings[key.partition(".")[0]][key] = values
    advice = (
        diagnostics_of(key).not_started(container.examined, error, settings[key])
        for key in all_kinds()
    )
    return advised(Problem(f"{container} can't start: {excerpt(error)}"), advice)


def _cdi_is_unresolved(container: _Container) -> Problem | None:
    if "CDI device" not in container.runtime_error:
        return None
    text = f"the runtime can't give {container} its devices: {excerpt(container.runtime_error)}"
    return Problem(text, f"have it read the agent's CDI directory; {_DOCTOR_HINT}")


def _lacks_claimed_device(container: _Container) -> Problem | None:
    """A runtime with CDI off ignores a claim's devices in silence, so only the log shows that."""
    line = _find(_MISSING, container.claimed, container.lines)
    if not line or container.snapshot.runtime.startswith("cri-o"):
        return None
    return Problem(
        f'{container} did not get what its claim holds ("{line}"), '
        "most likely because the node's runtime has CDI off",
        f"{_CDI_FIX}; {_DOCTOR_HINT}",
    )


def _may_not_open_device(container: _Container) -> Problem | None:
    for kinds, fix in ((container.claimed, _OWNER_FIX), (container.classic, _GROUP_FIX)):
        if line := _find(_DENIED, kinds, container.lines):
            return Problem(f'{container} may not open its device ("{line}")', fix)
    return None


def _seeks_unlisted_device(container: _Container) -> Problem | None:
    for claim, kinds in container.unlisted.items():
        if line := _find(f"{_MISSING}|{_DENIED}", kinds, container.lines_on_other_devices):
            return _unused(
                f'{container} says "{line}". Claim "{claim}" provides that device', claim
            )
    return None


def _seeks_unrequested_device(container: _Container) -> Problem | None:
    given = {kind.attributes["kind"] for kind in container.given}
    lines = container.lines_on_other_devices[-_LAST_LINES:]
    for kind in container.snapshot.driver.kinds:
        device_class = kind.device_type.device_class
        is_other = device_class and kind.attributes["kind"] not in given
        if is_other and (line := _find(f"{_MISSING}|{_DENIED}", [kind], lines)):
            classic = "".join(f", or ask for {it} in its limits" for it in kind.classic_names[:1])
            return Problem(
                f'{container} says "{line}", and it asks for no such device',
                f'give it a claim with a request of class "{device_class}"{classic}; '
                f"the node needs {kind.setting} on",
            )
    return None


def _has_exited(container: _Container) -> Problem:
    ended, fix = container.ended, "read its log"
    text = f"{container} ended with status {ended.exit_code} ({ended.reason or 'Error'})"
    if container.lines:
        text += f': "{excerpt(container.lines[-1])}"'
    if container.unlisted:
        fix += f"; if it needs claim {first_few(container.unlisted)}, list that in its resources"
    return Problem(text, fix)


def _kind_knows_why_it_failed(container: _Container) -> Problem | None:
    advice = (it.diagnostics.failed(container.examined, container.lines) for it in container.given)
    return advised(_has_exited(container), advice)


_FAILURE: Table[_Container] = (
    Rule(cause.CONTAINER, _kind_knows_why_it_failed),
    Rule(cause.CDI_OFF, _lacks_claimed_device),
    Rule(cause.DEVICE_DENIED, _may_not_open_device),
    Rule(cause.CLAIM_UNUSED, _seeks_unlisted_device),
    Rule(cause.NOT_REQUESTED, _seeks_unrequested_device),
    Rule(cause.CONTAINER, _has_exited),
)


def _has_failed(container: _Container) -> Finding | None:
    if not container.ended.exit_code:
        return None
    snapshot = container.snapshot
    for clash in clash_behind(snapshot, container.lines):
        return judge(TEMPLATE, clash)
    finding = conclude(_FAILURE, container)
    return replace(finding, text=finding.text + clash_note(snapshot))


def _cannot_start(container: _Container) -> Problem | None:
    if (reason := container.waiting.reason) in ("", *STARTING_REASONS):
        return None
    text = f"{container} can't start: {reason}: {excerpt(container.runtime_error)}"
    return Problem(text.removesuffix(": "), "see `kubectl describe pod`")


_CONTAINER: Table[_Container] = (
    Show(_cautions),
    Rule(cause.CDI_UNRESOLVED, _cdi_is_unresolved),
    Rule(cause.CONTAINER, _kind_knows_why_it_cannot_start),
    Relay(_has_failed, _FAILURE),
    Rule(cause.CONTAINER, _cannot_start),
)
CONTAINERS: Table[PodSnapshot] = (
    Each(_containers_of, [Rule(cause.UNKNOWN_REQUEST, _lists_unknown_request)]),
    Each(_containers_of, _CONTAINER),
    Show(lambda _: [RuledOut("a container that fails")]),
)
