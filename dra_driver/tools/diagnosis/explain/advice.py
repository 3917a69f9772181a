"""What particular kinds have to say of a request that is not met, or a container that fails."""

import re
from collections.abc import Iterable, Mapping, Sequence

from dra_driver.domains.spec import ARTIFACTS_ATTRIBUTE, selector_for
from dra_driver.kinds.hypervisor import DESCRIPTION, KVM, PROBED_ATTRIBUTES
from dra_driver.model.errors import excerpt
from dra_driver.model.names import DRIVER, Json
from dra_driver.tools.diagnosis.explain.findings import Cause, Problem
from dra_driver.tools.diagnosis.known_kinds import KnownKind
from dra_driver.tools.diagnosis.slices import PublishedDevice

TAP_FAILED = Cause("tap-failed", "The pod's [tap can't be made](kinds/tap.md#when-it-fails).", True)
MISSING_MOUNT = Cause("missing-mount", "The node lacks a path that a `hostDevices` entry mounts.")
NO_MEMORY_LIMIT = Cause("no-memory-limit", "A VFIO container has no memory limit.", True)

_TAP_HOOK_PATTERN = re.compile(r"dra\.hypervisor can't make tap (\S+): (.+?)(?:: unknown|\n|\\n|$)")
_PIN_FAILURE_PATTERN = re.compile("vfio.*(map|dma).*(cannot allocate memory|ENOMEM|= -12)", re.I)


def other_type(node: str, kind: KnownKind, published: Iterable[PublishedDevice]) -> Problem | None:
    if kind.device_type not in DESCRIPTION.device_types:
        return None
    wanted = kind.attributes
    alike = (it.attributes for it in published if it.attributes.get("kind") == wanted["kind"])
    offered = {str(attributes.get("type")) for attributes in alike}
    if not offered or wanted["type"] in offered:
        return None
    return Problem(
        f"{node} offers /dev/{min(offered)}, and no /dev/{wanted['type']}",
        f'ask for class "{DRIVER}", which takes either hypervisor, '
        f"or add a node with /dev/{wanted['type']}",
    )


def selector_fix(selectors: str, devices: Iterable[PublishedDevice]) -> str:
    read = PROBED_ATTRIBUTES.intersection(re.findall(r"\w+", selectors))
    for device in devices:
        attributes = device.attributes
        is_kvm = device.driver == DRIVER and KVM.attributes.items() <= attributes.items()
        if is_kvm and read and not PROBED_ATTRIBUTES & attributes.keys():
            return (
                "set `privileged: true` for that node's pool, or `agent.privileged` for all: "
                f"the agent publishes {min(read)} only if it may open /dev/kvm"
            )
    return ""


def lacking_feature(
    node: str, selectors: Sequence[str], devices: Iterable[PublishedDevice]
) -> Problem | None:
    slot = next((it.attributes for it in devices if it.attributes.get("kind") == "domain"), None)
    is_needed = selector_for(ARTIFACTS_ATTRIBUTE)["cel"]["expression"] in selectors
    if not (is_needed and slot and ARTIFACTS_ATTRIBUTE not in slot):
        return None
    return Problem(
        f"the Domain has artifacts, and the agent on {node} may download from no server",
        "add the server to kinds.domain.artifacts.sources in the config of that node's agent",
    )


def tap_failed(name: str, message: str) -> Problem | None:
    if not (hook := _TAP_HOOK_PATTERN.search(message)):
        return None
    problem, _, fix = excerpt(hook[2], 600).rpartition(": ")
    return Problem(f'container "{name}" can\'t start without tap {hook[1]}: {problem or fix}', fix)


def missing_mount(name: str, node: str, message: str, kinds: Mapping[str, Json]) -> Problem | None:
    if "mount" not in message or "no such file" not in message:
        return None
    for key, settings in kinds.items():
        for path in (mount["path"] for mount in settings.get("mounts") or []):
            if re.search(rf'(^|[\s"]){re.escape(path)}[\s":\\]', message):
                return Problem(
                    f'container "{name}" can\'t start, because {node} has no {path}, '
                    f"which kinds.{key} mounts: {excerpt(message)}",
                    f"create {path} on the node, or correct `mounts` in kinds.{key}",
                )
    return None


def memlock_warning(name: str, limits: Mapping[str, object], kinds: Sequence[KnownKind]) -> str:
    if "memory" in limits or all(kind.key != "vfio" for kind in kinds):
        return ""
    return (
        f'container "{name}" has no memory limit, so its locked-memory limit is not '
        "raised, and VFIO can pin little of a guest's memory"
    )


def no_memory_limit(warning: str, lines: Sequence[str]) -> Problem | None:
    line = next(filter(_PIN_FAILURE_PATTERN.search, lines), None)
    fix = "give the container a `resources.limits.memory` that covers its guest"
    return Problem(f'{warning} ("{excerpt(line, 200)}")', fix) if warning and line else None
