"""The node agents that the chart runs, and what they have reported."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from dra_driver.cluster.resources import PODS
from dra_driver.diagnosis.agent_pods import AGENT_LABELS, kinds_on
from dra_driver.diagnosis.api_objects import (
    container_statuses,
    full_name,
    has_condition,
    is_being_deleted,
    last_seen,
    status_of,
)
from dra_driver.diagnosis.explain.findings import Cause, Finding
from dra_driver.diagnosis.explain.reader import Reader
from dra_driver.kinds.known import KnownKind, known_kinds
from dra_driver.model.errors import InputError
from dra_driver.model.names import Json
from dra_driver.model.wording import excerpt


def kind_settings(pod: Json) -> Mapping[str, Json] | None:
    """The kinds that are on in an agent's pod or pod template. None if this release can't tell."""
    try:
        kinds = kinds_on(pod)
    except InputError:
        return None  # the agent may be of a newer release
    return {key: kind.settings.model_dump(by_alias=True) for key, kind in kinds.items()}


@dataclass(frozen=True)
class Agents:
    pods: Mapping[str, Json] | None  # by node; None if they are hidden
    reports: Mapping[str, Sequence[str]]  # of ill health, by node, latest first

    @classmethod
    async def find(cls, reader: Reader, node: str = "") -> "Agents":
        fields = f"spec.nodeName={node}" if node else ""
        pods = await reader.items(PODS, fields=fields, labels=AGENT_LABELS)
        events = await reader.node_events("DeviceUnhealthy")
        reports = defaultdict(list)
        for event in sorted(events, key=last_seen, reverse=True):
            reports[event["involvedObject"]["name"]].append(event.get("message", ""))
        staying = [pod for pod in pods or [] if not is_being_deleted(pod)]
        staying.sort(
            key=lambda pod: has_condition(pod, "Ready")
        )  # of two on a node, the ready one counts
        by_node = {pod["spec"].get("nodeName", ""): pod for pod in staying}
        return cls(None if pods is None else by_node, reports)

    def on(self, node: str) -> Json | None:
        return (self.pods or {}).get(node)

    def settings(self, node: str) -> Mapping[str, Json] | None:
        return kind_settings(agent) if (agent := self.on(node)) else None

    def kinds(self, node: str) -> list[KnownKind]:
        return known_kinds(self.settings(node) or {})

    def route(self, node: str, kinds: Iterable[KnownKind]) -> str | None:
        """The `serve` of these kinds, or "off". None if the node's config can't be seen."""
        if (settings := self.settings(node)) is None:
            return None
        return next((settings[kind.key]["serve"] for kind in kinds if kind.is_on(settings)), "off")

    def ill_health(self, node: str, kinds: Sequence[KnownKind]) -> str:
        """An Event outlives its fault, so this explains ill health and does not prove it."""
        if self.route(node, kinds) == "off":
            return ""
        for report in self.reports.get(node, ()):  # "<key> <devices>: <problem>"
            key, _, devices = report.partition(":")[0].partition(" ")
            if any(kind.key == key and kind.device in devices for kind in kinds):
                return excerpt(report)
        return ""

    async def live_details(self, reader: Reader, node: str, names: set[str]) -> str:
        """What the node's agent says in these checks at this moment, if it can be reached."""
        agent = self.on(node)
        checks = await reader.agent_checks(agent) if agent and names else []
        return excerpt("; ".join(check.detail for check in checks if check.name in names))

    def command_on(self, node: str, command: str) -> str:
        """How to run one of the commands that need the node."""
        if agent := self.on(node):
            return f"`kubectl exec {_for_kubectl(agent)} -- dra-driver {command}`"
        return f"`dra-driver {command}` in the agent on {node}"

    def trouble(self, node: str, *, has_published: bool) -> Finding | None:
        """A node that `has_published` devices may have an agent that the chart did not start."""
        agent = self.on(node)
        if self.pods is None or (agent is None and has_published and not self.pods):
            return None
        if agent is None:
            return Finding(
                Cause.NO_AGENT,
                f"no dra-driver agent runs on {node}",
                "install the chart, with a pool that selects the node and tolerates its taints",
            )
        if has_condition(agent, "Ready"):
            return None
        return Finding(
            Cause.AGENT_NOT_READY,
            f"the agent on {node}, pod {full_name(agent)}, is not ready: {_why_unready(agent)}",
            f"see `kubectl describe pod {_for_kubectl(agent)}`, and its log",
        )


def _for_kubectl(pod: Json) -> str:
    return "-n {namespace} {name}".format_map(pod["metadata"])


def _why_unready(agent: Json) -> str:
    for status in container_statuses(agent):
        for state in (status.get("state", {}), status.get("lastState", {})):
            if (ended := state.get("terminated")) and not status.get("started"):
                return excerpt(ended.get("message") or f"it exited with status {ended['exitCode']}")
        if waiting := status.get("state", {}).get("waiting"):
            return excerpt(waiting.get("message") or waiting.get("reason", "it waits"))
    running = status_of(agent).get("phase") == "Running"
    return "its readiness probe fails" if running else "it has not started"
