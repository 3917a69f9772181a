"""Searches a failed container's log for signs that it lacks a device or may not open it."""

import re
from collections.abc import Sequence

from dra_driver.model.errors import excerpt
from dra_driver.tools.diagnosis.explain.container_devices import (
    ContainerDevices,
    unused_claim_finding,
)
from dra_driver.tools.diagnosis.explain.findings import Cause, Finding
from dra_driver.tools.diagnosis.known_kinds import KnownKind

DOCTOR_HINT = "`dra-driver doctor` on the host itself checks that"

# A shell that opens a missing device for writing says that it can't create it.
_MISSING = (
    "no such|not found|nonexistent|not exist|not set|unbound|KeyError|was found|can(no|')t create"
)
_DENIED = "permission denied"
_CDI_FIX = "turn CDI on in the node's runtime (containerd 1.7: `enable_cdi = true`)"
_GROUP_FIX = f"{_CDI_FIX}, or add the device's group to the pod's supplementalGroups; {DOCTOR_HINT}"
# This fix does not mention CDI, because a claim's device only exists in the container if CDI is on.
_OWNER_FIX = (
    "it belongs to the user that the container starts as: stay that user, or for a hypervisor "
    "give the claim a HypervisorConfig with the uid and gid that open it"
)
_LAST_LINES = 5  # An earlier line may be a probe for a device that the program can do without.


def check_given_devices(
    devices: ContainerDevices, lines: Sequence[str], *, may_lack_cdi: bool
) -> Finding | None:
    """A runtime with CDI off ignores a claim's devices in silence, so only the log shows that."""
    if may_lack_cdi and (line := _find_line(_MISSING, devices.claimed, lines)):
        problem = (
            f'container "{devices.name}" did not get what its claim holds ("{line}"), '
            "most likely because the node's runtime has CDI off"
        )
        return Finding(Cause.CDI_OFF, problem, f"{_CDI_FIX}; {DOCTOR_HINT}")
    for kinds, fix in ((devices.claimed, _OWNER_FIX), (devices.classic, _GROUP_FIX)):
        if line := _find_line(_DENIED, kinds, lines):
            problem = f'container "{devices.name}" may not open its device ("{line}")'
            return Finding(Cause.DEVICE_DENIED, problem, fix)
    return None


def check_other_devices(
    devices: ContainerDevices, lines: Sequence[str], known: Sequence[KnownKind]
) -> Finding | None:
    """Report a device that the log names, and that the container did not ask for."""
    given = [*devices.claimed, *devices.classic]
    lines = [line for line in lines if not _find_line("", given, [line])]
    for claim, kinds in devices.unlisted.items():
        if line := _find_line(f"{_MISSING}|{_DENIED}", kinds, lines):
            problem = (
                f'container "{devices.name}" says "{line}". Claim "{claim}" provides that device'
            )
            return unused_claim_finding(problem, claim)
    given_kinds = {kind.attributes["kind"] for kind in given}
    for kind in known:
        device_class = kind.device_type.device_class
        if not device_class or kind.attributes["kind"] in given_kinds:
            continue
        if line := _find_line(f"{_MISSING}|{_DENIED}", [kind], lines[-_LAST_LINES:]):
            classic = "".join(
                f", or ask for {name} in its limits" for name in kind.classic_names[:1]
            )
            return Finding(
                Cause.NOT_REQUESTED,
                f'container "{devices.name}" says "{line}", and it asks for no such device',
                f'give it a claim with a request of class "{device_class}"{classic}; '
                f"the node needs {kind.setting} on",
            )
    return None


def _find_line(error_pattern: str, kinds: Sequence[KnownKind], lines: Sequence[str]) -> str:
    """Return the last line that matches the error and mentions one of the kinds' devices."""
    patterns = [pattern for kind in kinds for pattern in kind.device_type.log_patterns]
    for line in reversed(lines):
        if re.search(error_pattern, line, re.I) and any(
            re.search(pattern, line) for pattern in patterns
        ):
            return excerpt(line, 200)
    return ""
