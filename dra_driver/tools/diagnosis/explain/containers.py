"""Explains why a container is not running, and whether its devices are the cause."""

import re
from collections.abc import Sequence

from dra_driver.model.errors import excerpt, first_few
from dra_driver.model.names import Json
from dra_driver.tools.diagnosis.api_objects import container_statuses, containers_of, node_info
from dra_driver.tools.diagnosis.explain.agents import Agents
from dra_driver.tools.diagnosis.explain.claims import PodClaim
from dra_driver.tools.diagnosis.explain.container_devices import ContainerDevices
from dra_driver.tools.diagnosis.explain.container_log import (
    DOCTOR_HINT,
    check_given_devices,
    check_other_devices,
)
from dra_driver.tools.diagnosis.explain.context import PodContext
from dra_driver.tools.diagnosis.explain.domain_status import consider_template_owner
from dra_driver.tools.diagnosis.explain.evidence import read_node
from dra_driver.tools.diagnosis.explain.findings import Cause, Finding
from dra_driver.tools.diagnosis.explain.memlock import check_memlock, memlock_warning
from dra_driver.tools.diagnosis.pod_states import last_termination

STARTING_REASONS = ("ContainerCreating", "PodInitializing")
# The runtime quotes the hook's one line within an error of its own.
_TAP_HOOK_PATTERN = re.compile(r"dra\.hypervisor can't make tap (\S+): (.+?)(?:: unknown|\n|\\n|$)")


async def check_containers(
    context: PodContext, claims: Sequence[PodClaim], agents: Agents
) -> Finding | None:
    known = agents.kinds(context.node)
    statuses = {status["name"]: status for status in container_statuses(context.pod)}
    for container in containers_of(context.pod):
        devices = await ContainerDevices.of(context, claims, container, known)
        if warning := memlock_warning(container, [*devices.claimed, *devices.classic]):
            context.add_step("memory", warning)
        status = statuses.get(devices.name, {})
        waiting = (status.get("state") or {}).get("waiting") or {}
        terminated = last_termination(status)
        message = f"{waiting.get('message', '')} {terminated.get('message', '')}"
        if finding := _check_runtime_error(context, agents, devices.name, message):
            return finding
        if terminated.get("exitCode"):
            lines = await _last_lines(context, status)
            finding = (
                check_memlock(warning, lines)
                or await _check_log(context, agents, devices, lines)
                or _exit_finding(devices, terminated, lines)
            )
            return await consider_template_owner(context, finding, lines)
        if (reason := waiting.get("reason")) and reason not in STARTING_REASONS:
            problem = f'container "{devices.name}" can\'t start: {reason}: {excerpt(message)}'
            return Finding(
                Cause.CONTAINER, problem.removesuffix(": "), "see `kubectl describe pod`"
            )
    context.rule_out("a container that fails")
    return None


def _check_runtime_error(
    context: PodContext, agents: Agents, name: str, message: str
) -> Finding | None:
    if hook := _TAP_HOOK_PATTERN.search(message):
        problem, _, fix = excerpt(hook[2], 600).rpartition(": ")
        problem = f'container "{name}" can\'t start without tap {hook[1]}: {problem or fix}'
        return Finding(Cause.TAP_FAILED, problem, fix)
    if "CDI device" in message:
        return Finding(
            Cause.CDI_UNRESOLVED,
            f'the runtime can\'t give container "{name}" its devices: {excerpt(message)}',
            f"have it read the agent's CDI directory; {DOCTOR_HINT}",
        )
    if "mount" not in message or "no such file" not in message:
        return None
    for key, settings in (agents.settings(context.node) or {}).items():
        for path in (mount["path"] for mount in settings.get("mounts") or []):
            if re.search(rf'(^|[\s"]){re.escape(path)}[\s":\\]', message):
                return Finding(
                    Cause.MISSING_MOUNT,
                    f'container "{name}" can\'t start, because {context.node} has no {path}, '
                    f"which kinds.{key} mounts: {excerpt(message)}",
                    f"create {path} on the node, or correct `mounts` in kinds.{key}",
                )
    return None


async def _last_lines(context: PodContext, status: Json) -> list[str]:
    has_restarted = "terminated" not in (status.get("state") or {})
    log = await context.reader.log(context.pod, status["name"], previous=has_restarted)
    lines = [*log.splitlines(), *last_termination(status).get("message", "").splitlines()]
    return [line for line in lines if line.strip()]


async def _check_log(
    context: PodContext, agents: Agents, devices: ContainerDevices, lines: Sequence[str]
) -> Finding | None:
    runtime = node_info(await read_node(context), "containerRuntimeVersion")
    return check_given_devices(
        devices, lines, may_lack_cdi=not runtime.startswith("cri-o")
    ) or check_other_devices(devices, lines, agents.kinds(context.node))


def _exit_finding(devices: ContainerDevices, terminated: Json, lines: Sequence[str]) -> Finding:
    reason = terminated.get("reason", "Error")
    problem = f'container "{devices.name}" ended with status {terminated["exitCode"]} ({reason})'
    if lines:
        problem += f': "{excerpt(lines[-1])}"'
    fix = "read its log"
    if devices.unlisted:
        fix += f"; if it needs claim {first_few(devices.unlisted)}, list that in its resources"
    return Finding(Cause.CONTAINER, problem, fix)
