"""Why a container does not run, and whether its devices have a part in that."""

import re
from collections.abc import Sequence

from dra_driver.cluster.resources import SLICES
from dra_driver.diagnosis.api_objects import container_statuses, containers_of
from dra_driver.diagnosis.explain.agents import Agents
from dra_driver.diagnosis.explain.case import Case
from dra_driver.diagnosis.explain.claims import PodClaim, classes_by_name
from dra_driver.diagnosis.explain.devices import Devices
from dra_driver.diagnosis.explain.findings import Cause, Finding
from dra_driver.diagnosis.explain.kind_matching import kinds_named, kinds_published, kinds_requested
from dra_driver.diagnosis.explain.requests import classic_limits
from dra_driver.kinds.known import KnownKind
from dra_driver.model.names import Json
from dra_driver.model.wording import excerpt

STARTING = ("ContainerCreating", "PodInitializing")
_ABSENT = re.compile("no such|not found|nonexistent|not exist|not set|unbound|KeyError", re.I)
_DENIED = re.compile("permission denied", re.I)
_CDI_FIX = "turn CDI on in the node's runtime (containerd 1.7: `enable_cdi = true`)"
_DOCTOR = "`dra-driver doctor` on the host itself checks that"
_GROUP_FIX = f"{_CDI_FIX}, or add the device's group to the pod's supplementalGroups; {_DOCTOR}"
# A claim's device is there at all only if CDI is on.
_OWNER_FIX = (
    "it belongs to the user that the container starts as: stay that user, or for a hypervisor "
    "give the claim a HypervisorConfig with the uid and gid that open it"
)


async def container_trouble(
    case: Case, claims: Sequence[PodClaim], agents: Agents
) -> Finding | None:
    for status in container_statuses(case.pod):
        name, state = status["name"], status.get("state") or {}
        waiting, ended = state.get("waiting") or {}, _last_exit(status)
        words = excerpt(f"{waiting.get('message', '')} {ended.get('message', '')}")
        if "CDI device" in words:
            return Finding(
                Cause.CDI_UNRESOLVED,
                f'the runtime can\'t give container "{name}" its devices: {words}',
                f"have it read the agent's CDI directory; {_DOCTOR}",
            )
        if ended and ended["exitCode"]:
            log = await case.reader.log(case.pod, name, previous=not state.get("terminated"))
            lines = [*log.splitlines(), ended.get("message", "")]
            if found := await _device_trouble(case, claims, agents, name, lines):
                return found
            why = f"status {ended['exitCode']} ({ended.get('reason', 'Error')})"
            problem = f'container "{name}" ended with {why}, and nothing points to its devices'
            return Finding(Cause.CONTAINER, problem, "read its log")
        if (reason := waiting.get("reason")) and reason not in STARTING:
            problem = f'container "{name}" can\'t start: {reason}: {words}'.removesuffix(": ")
            return Finding(Cause.CONTAINER, problem, "see `kubectl describe pod`")
    return None


def _last_exit(status: Json) -> Json:
    """Empty if it has not ended, or has become ready since. Between two crashes it may run."""
    earlier = {} if status.get("ready") else status.get("lastState") or {}
    return (status.get("state") or {}).get("terminated") or earlier.get("terminated") or {}


async def _device_trouble(
    case: Case, claims: Sequence[PodClaim], agents: Agents, name: str, lines: Sequence[str]
) -> Finding | None:
    """A runtime without CDI ignores a claim's devices in silence. Only the container can tell."""
    container = next(one for one in containers_of(case.pod) if one["name"] == name)
    known = agents.kinds(case.node)
    kinds = {claim.alias: await _kinds_of(case, claim, known) for claim in claims}
    claimed = [kind for alias in _aliases(container) for kind in kinds.get(alias, [])]
    if line := _line_about(_ABSENT, claimed, lines):
        problem = f'container "{name}" did not get what its claim holds ("{line}")'
        problem += f", most likely because the runtime on {case.node} has CDI off"
        return Finding(Cause.CDI_OFF, problem, f"{_CDI_FIX}; {_DOCTOR}")
    classic = kinds_named(classic_limits(container), known)
    for given, fix in ((claimed, _OWNER_FIX), (classic, _GROUP_FIX)):
        if line := _line_about(_DENIED, given, lines):
            problem = f'container "{name}" may not open its device ("{line}")'
            return Finding(Cause.DEVICE_DENIED, problem, fix)
    missed = (claim for claim in claims if _line_about(_ABSENT, kinds[claim.alias], lines))
    return next((_unused(claim, name) for claim in missed), None)


async def _kinds_of(case: Case, claim: PodClaim, known: Sequence[KnownKind]) -> list[KnownKind]:
    """A program may look for each hypervisor in turn, and lacks only one that the node has."""
    possible = kinds_requested(claim.subrequests, await classes_by_name(case), known)
    slices = await case.reader.items(SLICES, fields=f"spec.nodeName={case.node}")
    return kinds_published(Devices(slices or []).ours_on(case.node), possible) or possible


def _line_about(fault: re.Pattern[str], kinds: Sequence[KnownKind], lines: Sequence[str]) -> str:
    """The last that tells of this fault, and names something that one of the kinds gives."""
    patterns = [pattern for kind in kinds for pattern in kind.log_patterns]
    for line in reversed(lines):
        if fault.search(line) and any(re.search(pattern, line) for pattern in patterns):
            return excerpt(line, 200)
    return ""


def _aliases(container: Json) -> list[str]:
    return [one["name"] for one in (container.get("resources") or {}).get("claims") or []]


def unused_claim(case: Case, claims: Sequence[PodClaim]) -> Finding | None:
    """Another driver's claim may serve the pod as a whole, as a network's does. Ours never do."""
    used = {alias for container in containers_of(case.pod) for alias in _aliases(container)}
    for claim in claims:
        if claim.alias not in used and claim.has_our_devices:
            return _unused(claim)
    return None


def _unused(claim: PodClaim, container: str = "") -> Finding:
    who = f'container "{container}" does not list' if container else "no container lists"
    return Finding(
        Cause.CLAIM_UNUSED,
        f'{who} claim "{claim.alias}", and only one that does gets its devices',
        f"add `claims: [{{name: {claim.alias}}}]` to the container's resources",
    )
