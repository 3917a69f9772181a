"""Tells from the controller's Deployment and pods why it does not run."""

from collections.abc import Sequence
from dataclasses import dataclass

from dra_driver.model.names import Json
from dra_driver.tools.diagnosis.agent_pods import CHART_LABEL, COMPONENT_LABEL
from dra_driver.tools.diagnosis.api_objects import condition, has_condition, kubectl_arguments
from dra_driver.tools.diagnosis.pod_states import not_ready_reason

INSTALL_FIX = "set `controller.enabled: true` in the chart's values, and run `helm upgrade`"


@dataclass(frozen=True)
class ControllerProblem:
    problem: str
    fix: str


def controller_labels(chart: str) -> str:
    """Only the chart's name, which the agents also have, tells ours from other projects'."""
    return f"{CHART_LABEL}={chart},{COMPONENT_LABEL}=controller"


def controller_problem(
    deployments: Sequence[Json], pods: Sequence[Json]
) -> ControllerProblem | None:
    if any(has_condition(pod, "Ready") for pod in pods):
        return None
    if pods:
        problem = f"no controller is ready ({not_ready_reason(pods[0])})"
        fix = f"mend that; `kubectl describe pod {kubectl_arguments(pods[0])}` has more"
        return ControllerProblem(problem, fix)
    if not deployments:
        return ControllerProblem("no controller is installed", INSTALL_FIX)
    arguments = kubectl_arguments(deployments[0])
    if deployments[0]["spec"].get("replicas") == 0:
        fix = f"run `kubectl scale deployment {arguments} --replicas=1`"
        return ControllerProblem("the controller is scaled to 0 replicas", fix)
    refusal = condition(deployments[0], "ReplicaFailure").get("message", "none was made yet")
    fix = f"mend that; `kubectl describe deployment {arguments}` has more"
    return ControllerProblem(f"the controller has no pod ({refusal})", fix)
