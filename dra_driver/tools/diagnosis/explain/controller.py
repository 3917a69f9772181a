"""Explains why the controller has not done something for a Domain."""

from dra_driver.kube.untyped import DAEMON_SETS, DEPLOYMENTS, PODS
from dra_driver.model.names import Json
from dra_driver.tools.diagnosis.agent_pods import AGENT_LABELS, CHART_LABEL
from dra_driver.tools.diagnosis.api_objects import is_being_deleted
from dra_driver.tools.diagnosis.controller import controller_labels, controller_problem
from dra_driver.tools.diagnosis.explain.findings import Cause, Finding
from dra_driver.tools.diagnosis.untyped_reader import ClusterReader


async def explain_controller_delay(
    reader: ClusterReader, symptom: str, *, overdue: bool
) -> Finding:
    found = await _read_controller(reader)
    if found and (fault := controller_problem(*found)):
        return Finding(Cause.NO_CONTROLLER, f"{symptom}, because {fault.problem}", fault.fix)
    if not overdue:
        return Finding(Cause.WAITING, symptom)
    if found:
        problem = f"{symptom}, although the controller is ready"
        return Finding(Cause.UNKNOWN, problem, "read the controller's log")
    problem = f"{symptom}, most likely because the controller does not run"
    return Finding(
        Cause.NO_CONTROLLER, problem, "have an admin run `kubectl dra doctor`, which checks that"
    )


async def _read_controller(reader: ClusterReader) -> tuple[list[Json], list[Json]] | None:
    """Return its Deployments and pods, or None if the user can't see the chart's objects."""
    pools = await reader.items(DAEMON_SETS, labels=AGENT_LABELS) or []
    charts = {
        (pool["metadata"]["namespace"], pool["metadata"]["labels"].get(CHART_LABEL, ""))
        for pool in pools
    }
    all_deployments, all_pods = [], []
    for namespace, chart in sorted(charts):
        deployments = await reader.items(DEPLOYMENTS, namespace, labels=controller_labels(chart))
        pods = await reader.items(PODS, namespace, labels=controller_labels(chart))
        if deployments is None or pods is None:
            return None
        all_deployments += deployments
        all_pods += [pod for pod in pods if not is_being_deleted(pod)]
    return (all_deployments, all_pods) if charts else None
