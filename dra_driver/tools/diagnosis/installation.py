"""What the chart's pods tell from afar: the agents' config, and why a pod of ours does not run."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING

from dra_driver.kube.objects.core import ContainerStatus, Node, StateDetail
from dra_driver.kube.objects.meta import ApiObject, condition
from dra_driver.kube.objects.workloads import Pod, PodTemplate, Workload
from dra_driver.model.errors import InputError, excerpt
from dra_driver.model.names import DRIVER, Json
from dra_driver.tools.diagnosis.known_kinds import KnownKind, known_kinds

if TYPE_CHECKING:
    from dra_driver.kinds.registry import KindConfig

CHART_LABEL = "app.kubernetes.io/name"
COMPONENT_LABEL = "app.kubernetes.io/component"
POOL_LABEL = f"{DRIVER}/pool"
# Not the chart's name, which is the alias where the chart is a dependency that has one.
AGENT_LABELS = f"{POOL_LABEL},{COMPONENT_LABEL}=agent"

NODE_DOWN_FIX = "start the node, or its kubelet and container runtime"
INSTALL_CONTROLLER_FIX = (
    "set `controller.enabled: true` in the chart's values, and run `helm upgrade`"
)

_CONFIG_ANNOTATION = f"{DRIVER}/config"
_QUOTED_LINES = 3


@dataclass(frozen=True)
class PoolConfig:
    """The config of a pool's agents, as the chart writes it into their pods."""

    environ: Mapping[str, str]
    kinds: Mapping[str, "KindConfig"]  # those that are on
    wakes_pods: bool
    fault: str | None = None  # why this release can't read the kinds, as those of a newer one

    @cached_property
    def settings(self) -> Mapping[str, Json]:
        """Those of each kind that is on, by its key."""
        return {key: kind.settings.model_dump(by_alias=True) for key, kind in self.kinds.items()}

    @cached_property
    def known_kinds(self) -> Sequence[KnownKind]:
        """The device types of every kind, and those that this config adds."""
        return known_kinds(self.settings)


def config_of(agent: Pod | PodTemplate) -> PoolConfig:
    variables = agent.spec.containers[0].env
    environ = tuple((one.name, one.value) for one in variables if one.value is not None)
    return _parse_config(agent.metadata.annotation(_CONFIG_ANNOTATION) or "", environ)


@cache  # A pool's pods all have the same.
def _parse_config(text: str, variables: tuple[tuple[str, str], ...]) -> PoolConfig:
    # These take a third of a command's time, and many questions need no config.
    from dra_driver.agent.config import DriverConfig, kinds_of
    from dra_driver.infra.schema import validate
    from dra_driver.infra.yaml_file import parse_yaml

    environ, wakes_pods = dict(variables), False
    try:
        document = parse_yaml(text.encode())
        with suppress(InputError):
            wakes_pods = validate(DriverConfig, document).wake_pods
        return PoolConfig(environ, kinds_of(document, environ), wakes_pods)
    except InputError as error:
        return PoolConfig(environ, {}, wakes_pods, str(error))


def node_of(agent: Pod) -> str:
    """A DaemonSet ties each pod to its node by affinity, before it is scheduled."""
    required = agent.spec.affinity.node_affinity.required
    terms = (required.node_selector_terms if required else None) or ()
    named = (name for term in terms for field in term.match_fields for name in field.values)
    return agent.spec.node_name or next(named, "")


def http_port(agent: Pod) -> int | None:
    ports = agent.spec.containers[0].ports
    return next((port.container_port for port in ports if port.name == "http"), None)


def is_down(node: Node) -> bool:
    """A node that has never reported its state is not known to be down."""
    return condition(node.status.conditions, "Ready").status not in ("", "True")


def kubectl_arguments(subject: ApiObject) -> str:
    return f"-n {subject.namespace} {subject.name}"


def last_termination(status: ContainerStatus) -> StateDetail | None:
    """Return how the container last ended, even if it is running between two crashes.

    That is None if it has never ended, or has become ready since.
    """
    return status.state.terminated or (None if status.ready else status.last_state.terminated)


def not_ready_reason(pod: Pod) -> str:
    """For the chart's pods, whose termination message is the end of their log."""
    for status in pod.container_statuses:
        if (ended := last_termination(status)) and not status.started:
            log = " ".join(ended.message.splitlines()[-_QUOTED_LINES:])
            exited = f"it exited with status {ended.exit_code}"
            return f"{exited}: {excerpt(log)}" if log else exited
        if waiting := status.state.waiting:
            return excerpt(": ".join(filter(None, (waiting.reason, waiting.message))))
    if pod.status.phase == "Running":
        return "its readiness probe has not passed"
    unscheduled = condition(pod.status.conditions, "PodScheduled").message
    return excerpt(unscheduled or pod.status.phase or "Pending")


def controller_selectors(pools: Iterable[Workload]) -> list[tuple[str, str]]:
    """Return the namespace and the label selector of the controller of each chart that has a pool.

    Only the chart's name, which the agents also have, tells ours from other projects'.
    """
    charts = {(pool.namespace, pool.metadata.label(CHART_LABEL) or "") for pool in pools}
    return [
        (namespace, f"{CHART_LABEL}={chart},{COMPONENT_LABEL}=controller")
        for namespace, chart in sorted(charts)
    ]


@dataclass(frozen=True)
class Controller:
    deployments: list[Workload]  # They matter only if there is no pod.
    pods: list[Pod]


def controller_problem(controller: Controller) -> tuple[str, str] | None:
    """Return why the controller does not run and the fix, or None if it runs."""
    live = [pod for pod in controller.pods if not pod.is_being_deleted]
    if any(pod.is_ready for pod in live):
        return None
    if live:
        fix = f"mend that; `kubectl describe pod {kubectl_arguments(live[0])}` has more"
        return f"no controller is ready ({not_ready_reason(live[0])})", fix
    if not controller.deployments:
        return "no controller is installed", INSTALL_CONTROLLER_FIX
    deployment = controller.deployments[0]
    arguments = kubectl_arguments(deployment)
    if deployment.spec.replicas == 0:
        fix = f"run `kubectl scale deployment {arguments} --replicas=2`"
        return "the controller is scaled to 0 replicas", fix
    refusal = condition(deployment.status.conditions, "ReplicaFailure").message
    fix = f"mend that; `kubectl describe deployment {arguments}` has more"
    return f"the controller has no pod ({refusal or 'none was made yet'})", fix
