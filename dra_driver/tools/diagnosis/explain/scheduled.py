"""Explains the state of a pod that has been scheduled to a node."""

from collections.abc import Sequence

from dra_driver.model.errors import excerpt, first_few
from dra_driver.model.names import DRIVER
from dra_driver.tools.diagnosis.api_objects import (
    condition,
    container_statuses,
    full_name,
    has_condition,
    is_being_deleted,
    kubectl_arguments,
    node_info,
    seconds_since,
    status_of,
)
from dra_driver.tools.diagnosis.explain.agents import Agents
from dra_driver.tools.diagnosis.explain.claims import PodClaim
from dra_driver.tools.diagnosis.explain.container_devices import (
    check_request_names,
    check_unused_claims,
)
from dra_driver.tools.diagnosis.explain.containers import STARTING_REASONS, check_containers
from dra_driver.tools.diagnosis.explain.context import PATIENCE, PodContext
from dra_driver.tools.diagnosis.explain.devices import PublishedDevices
from dra_driver.tools.diagnosis.explain.domain_status import consider_template_owner
from dra_driver.tools.diagnosis.explain.domains import (
    check_agent_features,
    check_artifacts,
    check_domains,
    check_index,
)
from dra_driver.tools.diagnosis.explain.evidence import (
    FAILED_PREPARE,
    check_node,
    check_setup,
    latest_setup_event,
    read_node,
)
from dra_driver.tools.diagnosis.explain.findings import RETRY_HINT, Cause, Finding
from dra_driver.tools.diagnosis.explain.health import check_device_health
from dra_driver.tools.diagnosis.requests import classic_requests


async def explain_scheduled(context: PodContext, claims: Sequence[PodClaim]) -> Finding:
    agents = await Agents.find(context.reader, context.node)
    for claim in claims:
        if claim.results:
            devices = first_few(
                f"{result['device']} ({result['driver']})" for result in claim.results
            )
            context.add_step("allocation", f"{claim.pod_claim_name} has {devices}")
    if agent := agents.pod_on(context.node):
        context.add_step(
            "agent", f"{full_name(agent)} is {'' if has_condition(agent, 'Ready') else 'not '}ready"
        )
        if has_condition(agent, "Ready"):
            context.rule_out("an agent that is not ready")
    if context.ended and not is_being_deleted(context.pod):
        return (
            _check_admission(context)
            or check_request_names(context, claims)
            or await check_containers(context, claims, agents)
            or _explain_failure(context)
        )
    node = await read_node(context)
    if finding := await check_node(context, node):
        return finding
    slices = await context.reader.slices(context.node)
    node_devices = None if slices is None else PublishedDevices(slices)
    if is_being_deleted(context.pod):
        return _explain_deletion(context, claims, agents, node_devices)
    if not _is_prepared(context):
        return await _explain_unprepared(context, claims, agents, node_devices)
    runtime = node_info(node, "containerRuntimeVersion")
    if claims and runtime.startswith("containerd://1."):
        warning = f"{runtime} gives a claim's devices only with enable_cdi: see `doctor`"
        context.add_step("runtime", warning)
    return (
        await check_domains(context, claims, prepared=True)
        or await check_device_health(context, claims, agents, node_devices, node)
        or await check_agent_features(context, claims, node_devices)
        or check_request_names(context, claims)
        or await check_containers(context, claims, agents)
        or check_unused_claims(context, claims)
        or await _check_started(context)
        or await _check_readiness(context)
        or _healthy_finding(context, claims)
    )


def _is_prepared(context: PodContext) -> bool:
    """Return whether the pod's claims are prepared.

    The kubelet does that before it creates the pod's sandbox.
    """
    if sandbox := condition(context.pod, "PodReadyToStartContainers"):
        return bool(sandbox["status"] == "True")
    return any(
        (status.get("state") or {}).get("waiting", {}).get("reason") not in STARTING_REASONS
        for status in container_statuses(context.pod)
    )


def _check_agent(
    context: PodContext,
    claims: Sequence[PodClaim],
    agents: Agents,
    devices: PublishedDevices | None,
) -> Finding | None:
    if not any(claim.has_our_devices for claim in claims):
        return None
    has_published = devices is None or bool(devices.driver_devices_on(context.node))
    return agents.check_agent(context.node, has_published=has_published)


async def _explain_unprepared(
    context: PodContext,
    claims: Sequence[PodClaim],
    agents: Agents,
    devices: PublishedDevices | None,
) -> Finding:
    for claim in claims:
        consumers = status_of(claim.claim or {}).get("reservedFor") or []
        if claim.allocation is None or all(
            consumer["uid"] != context.pod["metadata"]["uid"] for consumer in consumers
        ):
            return Finding(
                Cause.SCHEDULER_SKIPPED,
                f"it is bound to {context.node}, but no scheduler has given it "
                f'claim "{claim.pod_claim_name}"',
                "choose the node with a nodeSelector: nodeName skips the scheduler",
            )
    reason, message = await latest_setup_event(context)
    if finding := check_setup(context, reason, message):
        return finding
    error = message if reason == FAILED_PREPARE else ""
    unregistered = DRIVER in error and "not registered" in error
    finding = _check_agent(
        context, claims, agents, PublishedDevices([]) if unregistered else devices
    )
    if finding := finding or await check_domains(context, claims, prepared=False):
        return finding
    if unregistered and not agents.pod_on(context.node):
        problem = f"the kubelet on {context.node} found no agent to prepare its claims: {error}"
        return Finding(Cause.NO_AGENT, problem, f"have the agent there checked; {RETRY_HINT}")
    if finding := check_artifacts(context, error) or await check_index(context, claims, error):
        return finding
    if error:
        doctor = f"if that lasts, run {agents.command_on(context.node, 'doctor')}"
        fix = doctor if unregistered else "correct what that error names"
        problem = f"the last try to prepare its claims on {context.node} failed: {error}"
        return Finding(Cause.PREPARE_FAILED, problem, f"{fix}; {RETRY_HINT}")
    return _starting_finding(context, reason, message)


def _starting_finding(context: PodContext, reason: str, message: str) -> Finding:
    if reason == "Pulling":
        return Finding(
            Cause.WAITING, f"the kubelet on {context.node} says: {message}", may_last=True
        )
    problem = f"the kubelet on {context.node} has not started its containers yet"
    return Finding(Cause.WAITING, problem, "if that lasts, read the kubelet's log")


def _check_admission(context: PodContext) -> Finding | None:
    reason = context.status.get("reason", "")
    if reason != "UnexpectedAdmissionError" and not reason.startswith("OutOf"):
        return None
    detail = excerpt(context.status.get("message") or reason)
    return Finding(
        Cause.ADMISSION,
        f"the kubelet on {context.node} turned it away: {detail}",
        "that is final, so delete the pod; after a reboot it means that the agent started too late",
    )


def _explain_failure(context: PodContext) -> Finding:
    detail = excerpt(
        context.status.get("message") or context.status.get("reason") or "no reason is given"
    )
    return Finding(Cause.CONTAINER, f"it has failed: {detail}", "see `kubectl describe pod`")


def _explain_deletion(
    context: PodContext,
    claims: Sequence[PodClaim],
    agents: Agents,
    devices: PublishedDevices | None,
) -> Finding:
    if finding := _check_agent(context, claims, agents, devices):
        problem = f"it can't be deleted until its claims are unprepared, and {finding.problem}"
        force = f"`kubectl delete pod {kubectl_arguments(context.pod)} --force`"
        return Finding(
            finding.cause, problem, f"{finding.fix}; if the driver is gone for good, run {force}"
        )
    metadata = context.pod["metadata"]
    problem = "it is being deleted"
    if finalizers := first_few(metadata.get("finalizers") or []):
        problem += f", and has the finalizers {finalizers}"
    # This time is the end of the pod's grace period.
    if seconds_since(metadata["deletionTimestamp"]) > PATIENCE:
        fix = "ask what set them" if finalizers else "read the kubelet's log"
        return Finding(Cause.UNKNOWN, f"{problem}, long after its grace period", fix)
    return Finding(Cause.WAITING, problem, may_last=True)


async def _check_started(context: PodContext) -> Finding | None:
    if context.status.get("phase") == "Running":
        return None
    for status in context.status.get("initContainerStatuses") or []:
        if "running" in (status.get("state") or {}):
            problem = f'its init container "{status["name"]}" still runs'
            return Finding(Cause.WAITING, problem, "if that lasts, read its log", may_last=True)
    event = await latest_setup_event(context)
    return check_setup(context, *event) or _starting_finding(context, *event)


async def _check_readiness(context: PodContext) -> Finding | None:
    ready = condition(context.pod, "Ready")
    if ready.get("status") != "False":
        return None
    probe = await context.reader.latest_event_message(context.pod, "Unhealthy")
    detail = excerpt(probe or ready.get("message") or "no reason is given")
    problem = f"it runs on {context.node}, and is not ready: {detail}"
    fix = f"read `kubectl logs {kubectl_arguments(context.pod)}`"
    if context.is_overdue:
        finding = Finding(Cause.NOT_READY, problem, fix)
    else:
        finding = Finding(Cause.WAITING, problem, f"if that lasts, {fix}")
    return await consider_template_owner(context, finding, [detail])


def _healthy_finding(context: PodContext, claims: Sequence[PodClaim]) -> Finding:
    allocated = [result["device"] for claim in claims for result in claim.results]
    allocated += [f"{amount} {name}" for name, amount in classic_requests(context.pod).items()]
    if allocated:
        return Finding(Cause.HEALTHY, f"it runs on {context.node} with {first_few(allocated)}")
    if context.pod["spec"].get("resourceClaims"):
        return Finding(Cause.HEALTHY, f"it runs on {context.node}, so its claims were prepared")
    return Finding(Cause.HEALTHY, f"it runs on {context.node}, and asks for no device")
