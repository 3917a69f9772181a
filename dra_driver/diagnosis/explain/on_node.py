"""What has become of a pod since its node was chosen."""

from collections.abc import Sequence
from contextlib import suppress

from dra_driver.cluster.resources import NODES, SLICES
from dra_driver.diagnosis.api_objects import (
    condition,
    container_statuses,
    full_name,
    has_condition,
    is_being_deleted,
    node_info,
    status_of,
)
from dra_driver.diagnosis.explain.agents import Agents
from dra_driver.diagnosis.explain.case import Case
from dra_driver.diagnosis.explain.claims import PodClaim
from dra_driver.diagnosis.explain.containers import STARTING, container_trouble, unused_claim
from dra_driver.diagnosis.explain.devices import Devices
from dra_driver.diagnosis.explain.domains import domain_trouble
from dra_driver.diagnosis.explain.findings import Cause, Finding
from dra_driver.diagnosis.explain.health import ill_health
from dra_driver.diagnosis.explain.reader import HiddenError
from dra_driver.diagnosis.explain.requests import classic_requests
from dra_driver.model.names import DRIVER, Json
from dra_driver.model.wording import excerpt, first_few

_RETRY = "the kubelet tries again within 90 s"


async def on_its_node(case: Case, claims: Sequence[PodClaim]) -> Finding:
    agents = await Agents.find(case.reader, case.node)
    for claim in claims:
        if claim.results:
            devices = first_few(f"{one['device']} ({one['driver']})" for one in claim.results)
            case.note("allocation", f"{claim.alias} has {devices}")
    if agent := agents.on(case.node):
        case.note(
            "agent", f"{full_name(agent)} is {'' if has_condition(agent, 'Ready') else 'not '}ready"
        )
    if case.ended:
        return _rejection(case) or await container_trouble(case, claims, agents) or _failure(case)
    slices = await case.reader.items(SLICES, fields=f"spec.nodeName={case.node}")
    devices_here = None if slices is None else Devices(slices)
    if is_being_deleted(case.pod):
        return _deletion(case, claims, agents, devices_here)
    if not _is_prepared(case):
        return await _unprepared(case, claims, agents, devices_here)
    node = await _own_node(case)
    runtime = node_info(node, "containerRuntimeVersion")
    if claims and runtime.startswith("containerd://1."):
        caution = f"{runtime} gives a claim's devices only with enable_cdi: see `doctor`"
        case.note("runtime", caution)
    return (
        await ill_health(case, claims, agents, devices_here, node)
        or await container_trouble(case, claims, agents)
        or unused_claim(case, claims)
        or await domain_trouble(case, claims, prepared=True)
        or _no_fault(case, claims)
    )


async def _own_node(case: Case) -> Json:
    with suppress(HiddenError):
        return await case.reader.get(NODES, "", case.node) or {}
    return {}


def _is_prepared(case: Case) -> bool:
    """The kubelet prepares claims before it makes the pod's sandbox."""
    if sandbox := condition(case.pod, "PodReadyToStartContainers"):
        return bool(sandbox["status"] == "True")
    return any(
        (status.get("state") or {}).get("waiting", {}).get("reason") not in STARTING
        for status in container_statuses(case.pod)
    )


def _agent_trouble(
    case: Case, claims: Sequence[PodClaim], agents: Agents, devices: Devices | None
) -> Finding | None:
    if not any(claim.has_our_devices for claim in claims):
        return None
    has_published = devices is None or bool(devices.ours_on(case.node))
    return agents.trouble(case.node, has_published=has_published)


async def _unprepared(
    case: Case, claims: Sequence[PodClaim], agents: Agents, devices: Devices | None
) -> Finding:
    for claim in claims:
        users = status_of(claim.claim or {}).get("reservedFor") or []
        if claim.allocation is None or all(u["uid"] != case.pod["metadata"]["uid"] for u in users):
            return Finding(
                Cause.SCHEDULER_SKIPPED,
                f'it is bound to {case.node}, but no scheduler has given it claim "{claim.alias}"',
                "choose the node with a nodeSelector: nodeName skips the scheduler",
            )
    # The status stays as it was while an image is pulled, which comes after a Prepare that worked.
    error = excerpt(await case.reader.warning(case.pod, "FailedPrepareDynamicResources", "Pulling"))
    unregistered = DRIVER in error and "not registered" in error
    found = _agent_trouble(case, claims, agents, Devices([]) if unregistered else devices)
    if found := found or await domain_trouble(case, claims, prepared=False):
        return found
    if unregistered and not agents.on(case.node):
        problem = f"the kubelet on {case.node} found no agent to prepare its claims: {error}"
        return Finding(Cause.NO_AGENT, problem, f"have the agent there checked; {_RETRY}")
    if error:
        doctor = f"if that lasts, run {agents.command_on(case.node, 'doctor')}"
        fix = doctor if unregistered else "do as that says"
        problem = f"the last try to prepare its claims on {case.node} failed: {error}"
        return Finding(Cause.PREPARE_FAILED, problem, f"{fix}; {_RETRY}")
    problem = f"the kubelet on {case.node} is setting it up"
    return Finding(Cause.WAITING, problem, "if that lasts, see `kubectl describe pod`")


def _rejection(case: Case) -> Finding | None:
    reason = case.status.get("reason", "")
    if reason != "UnexpectedAdmissionError" and not reason.startswith("OutOf"):
        return None
    why = excerpt(case.status.get("message") or reason)
    return Finding(
        Cause.ADMISSION,
        f"the kubelet on {case.node} turned it away: {why}",
        "that is final, so delete the pod; after a reboot it means that the agent started too late",
    )


def _failure(case: Case) -> Finding:
    why = excerpt(case.status.get("message") or case.status.get("reason") or "no reason is given")
    return Finding(Cause.CONTAINER, f"it has failed: {why}", "see `kubectl describe pod`")


def _deletion(
    case: Case, claims: Sequence[PodClaim], agents: Agents, devices: Devices | None
) -> Finding:
    if trouble := _agent_trouble(case, claims, agents, devices):
        problem = f"it can't be deleted until its claims are unprepared, and {trouble.problem}"
        return Finding(trouble.cause, problem, trouble.fix)
    return Finding(Cause.WAITING, "it is being deleted")


def _no_fault(case: Case, claims: Sequence[PodClaim]) -> Finding:
    if case.status.get("phase") != "Running":
        return Finding(Cause.WAITING, f"its containers are starting on {case.node}")
    held = [result["device"] for claim in claims for result in claim.results]
    held += [f"{amount} {name}" for name, amount in classic_requests(case.pod).items()]
    if held:
        return Finding(Cause.HEALTHY, f"it runs on {case.node} with {first_few(held)}")
    if case.pod["spec"].get("resourceClaims"):
        return Finding(Cause.HEALTHY, f"it runs on {case.node}, so its claims were prepared")
    return Finding(Cause.HEALTHY, f"it runs on {case.node}, and asks for no device")
