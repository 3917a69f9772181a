"""Explains why a container is not running, and whether its devices are the cause."""

import re
from collections.abc import Sequence

from dra_driver.infra.cluster.resources import SLICES
from dra_driver.model.names import Json
from dra_driver.model.wording import excerpt
from dra_driver.tools.diagnosis.api_objects import container_statuses, containers_of
from dra_driver.tools.diagnosis.explain.agents import Agents
from dra_driver.tools.diagnosis.explain.claims import PodClaim, classes_by_name
from dra_driver.tools.diagnosis.explain.context import PodContext
from dra_driver.tools.diagnosis.explain.devices import PublishedDevices
from dra_driver.tools.diagnosis.explain.findings import Cause, Finding
from dra_driver.tools.diagnosis.explain.kind_matching import (
    kinds_named,
    kinds_published,
    kinds_requested,
)
from dra_driver.tools.diagnosis.explain.known_kinds import KnownKind
from dra_driver.tools.diagnosis.explain.memlock import check_memlock, memlock_warning
from dra_driver.tools.diagnosis.explain.requests import classic_limits

STARTING_REASONS = ("ContainerCreating", "PodInitializing")
_NOT_FOUND_PATTERN = re.compile(
    "no such|not found|nonexistent|not exist|not set|unbound|KeyError", re.I
)
_PERMISSION_DENIED_PATTERN = re.compile("permission denied", re.I)
# The runtime quotes the hook's one line within an error of its own.
_TAP_HOOK_PATTERN = re.compile(r"dra\.hypervisor can't make tap (\S+): (.+?)(?:: unknown|\n|\\n|$)")
_CDI_FIX = "turn CDI on in the node's runtime (containerd 1.7: `enable_cdi = true`)"
_DOCTOR_HINT = "`dra-driver doctor` on the host itself checks that"
_GROUP_FIX = (
    f"{_CDI_FIX}, or add the device's group to the pod's supplementalGroups; {_DOCTOR_HINT}"
)
# This fix does not mention CDI, because a claim's device only exists in the container if CDI is on.
_OWNER_FIX = (
    "it belongs to the user that the container starts as: stay that user, or for a hypervisor "
    "give the claim a HypervisorConfig with the uid and gid that open it"
)


async def check_containers(
    context: PodContext, claims: Sequence[PodClaim], agents: Agents
) -> Finding | None:
    warnings = await _memlock_warnings(context, claims, agents)
    for status in container_statuses(context.pod):
        name, state = status["name"], status.get("state") or {}
        waiting, terminated = state.get("waiting") or {}, _last_termination(status)
        whole_message = f"{waiting.get('message', '')} {terminated.get('message', '')}"
        if hook := _TAP_HOOK_PATTERN.search(whole_message):
            problem, _, fix = excerpt(hook[2], 600).rpartition(": ")
            problem = f'container "{name}" can\'t start without tap {hook[1]}: {problem or fix}'
            return Finding(Cause.TAP_FAILED, problem, fix)
        message = excerpt(whole_message)
        if "CDI device" in message:
            return Finding(
                Cause.CDI_UNRESOLVED,
                f'the runtime can\'t give container "{name}" its devices: {message}',
                f"have it read the agent's CDI directory; {_DOCTOR_HINT}",
            )
        if terminated and terminated["exitCode"]:
            log = await context.reader.log(context.pod, name, previous=not state.get("terminated"))
            lines = [*log.splitlines(), terminated.get("message", "")]
            if finding := check_memlock(warnings.get(name, ""), lines):
                return finding
            if finding := await _check_log(context, claims, agents, name, lines):
                return finding
            exit_status = f"status {terminated['exitCode']} ({terminated.get('reason', 'Error')})"
            problem = (
                f'container "{name}" ended with {exit_status}, and nothing points to its devices'
            )
            return Finding(Cause.CONTAINER, problem, "read its log")
        if (reason := waiting.get("reason")) and reason not in STARTING_REASONS:
            problem = f'container "{name}" can\'t start: {reason}: {message}'.removesuffix(": ")
            return Finding(Cause.CONTAINER, problem, "see `kubectl describe pod`")
    return None


async def _memlock_warnings(
    context: PodContext, claims: Sequence[PodClaim], agents: Agents
) -> dict[str, str]:
    """Return them by container, and record each as a step."""
    known, warnings = agents.kinds(context.node), {}
    for container in containers_of(context.pod):
        kinds = kinds_named(classic_limits(container), known)
        for claim in claims:
            if claim.pod_claim_name in _claim_names(container):
                kinds += await _kinds_of_claim(context, claim, known)
        if warning := memlock_warning(container, kinds):
            context.add_step("memory", warning)
            warnings[container["name"]] = warning
    return warnings


def _last_termination(status: Json) -> Json:
    """Return the container's last `terminated` state, even if it is running between two crashes.

    The result is empty if the container has never ended, or has become ready since.
    """
    earlier = {} if status.get("ready") else status.get("lastState") or {}
    return (status.get("state") or {}).get("terminated") or earlier.get("terminated") or {}


async def _check_log(
    context: PodContext, claims: Sequence[PodClaim], agents: Agents, name: str, lines: Sequence[str]
) -> Finding | None:
    """Search a failed container's log for signs that it lacks a device or may not open it.

    A runtime with CDI turned off silently ignores a claim's devices, so the log is the only
    evidence.
    """
    container = next(
        container for container in containers_of(context.pod) if container["name"] == name
    )
    known = agents.kinds(context.node)
    kinds = {claim.pod_claim_name: await _kinds_of_claim(context, claim, known) for claim in claims}
    claimed = [
        kind for pod_claim_name in _claim_names(container) for kind in kinds.get(pod_claim_name, [])
    ]
    if line := _find_log_line(_NOT_FOUND_PATTERN, claimed, lines):
        problem = f'container "{name}" did not get what its claim holds ("{line}")'
        problem += f", most likely because the runtime on {context.node} has CDI off"
        return Finding(Cause.CDI_OFF, problem, f"{_CDI_FIX}; {_DOCTOR_HINT}")
    classic = kinds_named(classic_limits(container), known)
    for given_kinds, fix in ((claimed, _OWNER_FIX), (classic, _GROUP_FIX)):
        if line := _find_log_line(_PERMISSION_DENIED_PATTERN, given_kinds, lines):
            problem = f'container "{name}" may not open its device ("{line}")'
            return Finding(Cause.DEVICE_DENIED, problem, fix)
    missing = (
        claim
        for claim in claims
        if _find_log_line(_NOT_FOUND_PATTERN, kinds[claim.pod_claim_name], lines)
    )
    return next((_unused_claim_finding(claim, name) for claim in missing), None)


async def _kinds_of_claim(
    context: PodContext, claim: PodClaim, known: Sequence[KnownKind]
) -> list[KnownKind]:
    """Return the kinds that could satisfy the claim, narrowed to those that the node publishes.

    A program may probe for each hypervisor in turn, so a missing one matters only if the node has
    it.
    """
    possible = kinds_requested(claim.subrequests, await classes_by_name(context), known)
    slices = await context.reader.items(SLICES, fields=f"spec.nodeName={context.node}")
    return (
        kinds_published(PublishedDevices(slices or []).driver_devices_on(context.node), possible)
        or possible
    )


def _find_log_line(
    error_pattern: re.Pattern[str], kinds: Sequence[KnownKind], lines: Sequence[str]
) -> str:
    """Return the last log line that matches the error and mentions one of the kinds' devices."""
    patterns = [pattern for kind in kinds for pattern in kind.device_type.log_patterns]
    for line in reversed(lines):
        if error_pattern.search(line) and any(re.search(pattern, line) for pattern in patterns):
            return excerpt(line, 200)
    return ""


def _claim_names(container: Json) -> list[str]:
    return [claim["name"] for claim in (container.get("resources") or {}).get("claims") or []]


def check_unused_claims(context: PodContext, claims: Sequence[PodClaim]) -> Finding | None:
    """Return a finding if no container lists one of this driver's claims.

    Another driver's claim may serve the whole pod, as a network claim does, so it is not checked.
    """
    used = {
        pod_claim_name
        for container in containers_of(context.pod)
        for pod_claim_name in _claim_names(container)
    }
    for claim in claims:
        if claim.pod_claim_name not in used and claim.has_our_devices:
            return _unused_claim_finding(claim)
    return None


def _unused_claim_finding(claim: PodClaim, container: str = "") -> Finding:
    subject = f'container "{container}" does not list' if container else "no container lists"
    return Finding(
        Cause.CLAIM_UNUSED,
        f'{subject} claim "{claim.pod_claim_name}", and only one that does gets its devices',
        f"add `claims: [{{name: {claim.pod_claim_name}}}]` to the container's resources",
    )
