"""A snapshot of the classes, devices and agents that decide where a pod can be scheduled."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from dra_driver.kube.untyped import CLAIMS, PODS
from dra_driver.model.names import Json
from dra_driver.tools.diagnosis.api_objects import name_of
from dra_driver.tools.diagnosis.explain.agents import Agents
from dra_driver.tools.diagnosis.explain.claims import classes_by_name
from dra_driver.tools.diagnosis.explain.context import PodContext
from dra_driver.tools.diagnosis.explain.devices import (
    PublishedDevice,
    PublishedDevices,
    allocations_of,
)
from dra_driver.tools.diagnosis.explain.findings import Cause, Finding
from dra_driver.tools.diagnosis.explain.nodes import allocatable
from dra_driver.tools.diagnosis.known_kinds import KnownKind
from dra_driver.tools.diagnosis.requests import ClassicUser, classic_requests

# Amounts by node and resource, and then by pod.
ClassicUsage = Mapping[tuple[str, str], Mapping[str, int]]


@dataclass(frozen=True)
class ClusterSnapshot:
    classes: Mapping[str, Json] | None
    devices: PublishedDevices | None
    classic_usage: ClassicUsage
    agents: Agents
    has_dra: bool
    version: str

    @classmethod
    async def read(cls, context: PodContext, nodes: Sequence[Json]) -> "ClusterSnapshot":
        reader = context.reader
        has_dra = await reader.has_dra()
        classes, devices, classic_usage, agents = await asyncio.gather(
            classes_by_name(context),
            reader.once("devices", lambda: _read_devices(context)),
            _read_classic_usage(context, nodes),
            Agents.find(reader),
        )
        return cls(classes, devices, classic_usage, agents, has_dra, reader.version)

    def driver_devices_on(self, node: str) -> list[PublishedDevice]:
        return self.devices.driver_devices_on(node) if self.devices else []

    def check_agent(self, node: str) -> Finding | None:
        return self.agents.check_agent(node, has_published=bool(self.driver_devices_on(node)))

    def unhealthy_finding(self, node: str, problem: str, kinds: Sequence[KnownKind]) -> Finding:
        message = self.agents.unhealthy_message(node, kinds)
        source = self.agents.command_on(node, "devices") if kinds else "its device plugin's log"
        return Finding(
            Cause.UNHEALTHY,
            problem + (f" ({message})" if message else ""),
            f"mend the device, and it is offered again by itself; {source} says what is wrong",
        )

    def not_offered_finding(
        self, node: str, description: str, kinds: Sequence[KnownKind]
    ) -> Finding:
        if not kinds:
            fix = "check the name, and the plugin or driver that should offer it"
        elif self.agents.route(node, kinds) == "off":
            fix = f"turn on {kinds[0].setting} in the config of that node's pool"
        else:
            command = self.agents.command_on(node, "devices")
            fix = f"{command} says why, or else the agent's log does"
        checks = {name for kind in kinds for name in (kind.key, *kind.classic_names)}
        return Finding(Cause.NOT_OFFERED, f"{node} offers no {description}", fix, (node, checks))


async def _read_devices(context: PodContext) -> PublishedDevices | None:
    slices, claims = await asyncio.gather(
        context.reader.slices(),
        context.reader.collect_everywhere(CLAIMS, allocations_of, context.namespace),
    )
    return None if slices is None else PublishedDevices(slices, chain.from_iterable(claims or []))


async def _read_classic_usage(context: PodContext, nodes: Sequence[Json]) -> ClassicUsage:
    """Return which pods use the classic resources that this pod requests.

    Only pod specs show that, so pods are listed only if some node offers such a resource.
    """
    requested = classic_requests(context.pod)
    offering = [node for node in nodes if any(allocatable(node)[name] for name in requested)]
    usage: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)
    if offering:
        fields = f"spec.nodeName={name_of(offering[0])}" if len(offering) == 1 else ""
        users = await context.reader.collect_everywhere(
            PODS, ClassicUser.of, context.namespace, fields=fields
        )
        for user in users or []:
            for name, amount in user.amounts.items():
                usage[user.node, name][f"pod {user.pod}"] = amount
    return usage
