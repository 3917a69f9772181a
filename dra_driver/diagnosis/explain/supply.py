"""All that the cluster has to offer an unscheduled pod, read at one time."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dra_driver.cluster.resources import CLAIMS, PODS, SLICES
from dra_driver.diagnosis.api_objects import full_name, has_ended, name_of
from dra_driver.diagnosis.explain.agents import Agents
from dra_driver.diagnosis.explain.case import Case
from dra_driver.diagnosis.explain.claims import classes_by_name
from dra_driver.diagnosis.explain.devices import Devices, PublishedDevice
from dra_driver.diagnosis.explain.findings import Cause, Finding
from dra_driver.diagnosis.explain.nodes import allocatable
from dra_driver.diagnosis.explain.requests import classic_requests
from dra_driver.kinds.known import KnownKind
from dra_driver.model.names import Json

ClassicHolds = Mapping[tuple[str, str], Mapping[str, int]]  # by node and resource, then by pod


@dataclass(frozen=True)
class Supply:
    classes: Mapping[str, Json] | None
    devices: Devices | None
    classic_holds: ClassicHolds
    agents: Agents
    has_dra: bool
    version: str

    @classmethod
    async def read(cls, case: Case, nodes: Sequence[Json]) -> "Supply":
        reader, has_dra = case.reader, await case.reader.has_dra()
        classes, slices, claims, classic_holds, agents = await asyncio.gather(
            classes_by_name(case),
            reader.items(SLICES),
            reader.everywhere(CLAIMS, case.namespace),
            _classic_holds(case, nodes),
            Agents.find(reader),
        )
        devices = None if slices is None else Devices(slices, claims)
        return cls(classes, devices, classic_holds, agents, has_dra, reader.version)

    def ours_on(self, node: str) -> list[PublishedDevice]:
        return self.devices.ours_on(node) if self.devices else []

    def agent_trouble(self, node: str) -> Finding | None:
        return self.agents.trouble(node, has_published=bool(self.ours_on(node)))

    def unhealthy(self, node: str, problem: str, kinds: Sequence[KnownKind]) -> Finding:
        report = self.agents.ill_health(node, kinds)
        asked = self.agents.command_on(node, "devices") if kinds else "its device plugin's log"
        return Finding(
            Cause.UNHEALTHY,
            problem + (f" ({report})" if report else ""),
            f"mend the device, and it is offered again by itself; {asked} says what is wrong",
        )

    def not_offered(self, node: str, what: str, kinds: Sequence[KnownKind]) -> Finding:
        if not kinds:
            fix = "check the name, and the plugin or driver that should offer it"
        elif self.agents.route(node, kinds) == "off":
            setting = f"kinds.{kinds[0].key}.{kinds[0].switch}".removesuffix(".")
            fix = f"turn on {setting} in the config of that node's pool"
        else:
            fix = f"{self.agents.command_on(node, 'devices')} says why"
        checks = {name for kind in kinds for name in (kind.key, *kind.classic_names)}
        return Finding(Cause.NOT_OFFERED, f"{node} offers no {what}", fix, (node, checks))


async def _classic_holds(case: Case, nodes: Sequence[Json]) -> ClassicHolds:
    """Only pods' specs say who holds a classic resource, so this list is spared where it can be."""
    wanted = classic_requests(case.pod)
    offering = [node for node in nodes if any(allocatable(node)[name] for name in wanted)]
    holds: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)
    if offering:
        fields = f"spec.nodeName={name_of(offering[0])}" if len(offering) == 1 else ""
        for pod in await case.reader.everywhere(PODS, case.namespace, fields=fields):
            if (node := pod["spec"].get("nodeName")) and not has_ended(pod):
                for name, amount in classic_requests(pod).items():
                    holds[node, name][f"pod {full_name(pod)}"] = amount
    return holds
