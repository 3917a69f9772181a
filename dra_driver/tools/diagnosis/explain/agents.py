"""Finds the node agents that the chart runs, and the problems that they have reported."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from dra_driver.model.errors import excerpt
from dra_driver.model.names import Json
from dra_driver.model.times import last_seen
from dra_driver.tools.diagnosis.agent_pods import kind_settings, known_kinds_on
from dra_driver.tools.diagnosis.api_objects import (
    full_name,
    has_condition,
    kubectl_arguments,
)
from dra_driver.tools.diagnosis.explain.findings import Cause, Finding
from dra_driver.tools.diagnosis.known_kinds import KnownKind
from dra_driver.tools.diagnosis.pod_states import not_ready_reason
from dra_driver.tools.diagnosis.untyped_reader import ClusterReader


@dataclass(frozen=True)
class Agents:
    pods: Mapping[str, Json] | None  # By node. None if the user may not list them.
    # The messages of DeviceUnhealthy Events by node, latest first.
    unhealthy_messages: Mapping[str, Sequence[str]]

    @classmethod
    async def find(cls, reader: ClusterReader, node: str = "") -> "Agents":
        pods = await reader.agents(node)
        events = await reader.node_events("DeviceUnhealthy")
        unhealthy_messages = defaultdict(list)
        for event in sorted(events, key=last_seen, reverse=True):
            unhealthy_messages[event["involvedObject"]["name"]].append(event.get("message", ""))
        return cls(pods, unhealthy_messages)

    def pod_on(self, node: str) -> Json | None:
        return (self.pods or {}).get(node)

    def settings(self, node: str) -> Mapping[str, Json] | None:
        return kind_settings(agent) if (agent := self.pod_on(node)) else None

    def kinds(self, node: str) -> Sequence[KnownKind]:
        return known_kinds_on(self.pod_on(node))

    def route(self, node: str, kinds: Iterable[KnownKind]) -> str | None:
        """Return the `serve` setting of these kinds on the node, or "off" if none is enabled.

        Return None if the node's config can't be read.
        """
        if (settings := self.settings(node)) is None:
            return None
        return next((settings[kind.key]["serve"] for kind in kinds if kind.is_on(settings)), "off")

    def unhealthy_message(self, node: str, kinds: Sequence[KnownKind]) -> str:
        """Return the latest DeviceUnhealthy message for these kinds on the node, or "".

        An Event remains after the device recovers, so it can explain why a device is unhealthy but
        does not prove that it is.
        """
        if self.route(node, kinds) == "off":
            return ""
        for message in self.unhealthy_messages.get(node, ()):
            # The format is "<key> <devices>: <problem>".
            key, _, devices = message.partition(":")[0].partition(" ")
            if any(kind.key == key and kind.device_type.device_name in devices for kind in kinds):
                return excerpt(message)
        return ""

    async def fetch_check_details(self, reader: ClusterReader, node: str, names: set[str]) -> str:
        """Ask the node's agent for the details of these checks. Return "" if it is unreachable."""
        agent = self.pod_on(node)
        checks = await reader.agent_checks(agent) if agent and names else []
        return excerpt("; ".join(check.detail for check in checks if check.name in names))

    def command_on(self, node: str, command: str) -> str:
        """Return text that tells the user how to run a `dra-driver` command on the node."""
        if agent := self.pod_on(node):
            return f"`kubectl exec {kubectl_arguments(agent)} -- dra-driver {command}`"
        return f"`dra-driver {command}` in the agent on {node}"

    def check_agent(self, node: str, *, has_published: bool) -> Finding | None:
        """Return a finding if the node's agent is missing or not ready.

        A node that has published devices may have an agent that the chart did not start.
        """
        agent = self.pod_on(node)
        if self.pods is None or (agent is None and has_published and not self.pods):
            return None
        if agent is None:
            return Finding(
                Cause.NO_AGENT,
                f"no dra-driver agent runs on {node}",
                "install the chart, or change its nodeSelector and tolerations to include the node",
            )
        if has_condition(agent, "Ready"):
            return None
        return Finding(
            Cause.AGENT_NOT_READY,
            f"the agent on {node}, pod {full_name(agent)}, is not ready: {not_ready_reason(agent)}",
            f"see `kubectl describe pod {kubectl_arguments(agent)}`, and its log",
        )
