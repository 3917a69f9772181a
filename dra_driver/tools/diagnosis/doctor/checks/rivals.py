"""Whether another plugin has one of our names."""

import asyncio
from contextlib import suppress
from pathlib import Path

from dra_driver.agent.classic.holders import ClassicHolders
from dra_driver.agent.classic.plugin import listener, rival_of
from dra_driver.agent.kubelet.rpc import RpcError, call
from dra_driver.agent.kubelet.wire import registration_pb2 as wire
from dra_driver.kinds.dpu.kind import DPU
from dra_driver.model.devices import ClassicResource, Route
from dra_driver.model.errors import first_few
from dra_driver.tools.diagnosis.doctor.context import CheckContext
from dra_driver.tools.diagnosis.doctor.node_view import NodeView
from dra_driver.tools.diagnosis.doctor.verdicts import Verdict, broken, ok

_FIX = "remove that plugin's DaemonSet from the node: the agent then takes over by itself"
_DPU_FIX = (
    "keep the DPU operator's daemon, which sets the DPU up. Its device plugin has no switch, so "
    'turn kinds.dpu off on this node, or see "Taking over from the operator" in docs/kinds/dpu.md'
)
_DEADLINE = 5.0


async def check(context: CheckContext) -> list[Verdict]:
    if context.node_view:
        found = await _classic(context.node_view) + await _dra(context.node_view)
        names = _drivers(context.node_view) | {
            resource.name for _, resource in context.node_view.classic
        }
        return found or [ok(f"no other plugin has {first_few(names) or 'a name of ours'}")]
    found = [
        broken(
            f"another plugin serves {said.name}, and the agent stands by",
            how_to_take_over(said.name),
            node,
        )
        for node, said in context.reports
        if said.trouble and said.trouble.cause == "displaced"
    ]
    return found + context.reports.gaps or [ok("no agent stands by for another plugin")]


def how_to_take_over(resource: str) -> str:
    return _DPU_FIX if resource == DPU else _FIX


async def _classic(node: NodeView) -> list[Verdict]:
    agent, found = node.config.agent, []
    holders = ClassicHolders(agent.kubelet_dir, agent.classic_dir)
    for resource in _contested(node):
        serving = listener(agent.classic_dir / resource.socket) == "ours"
        if rival := rival_of(resource, agent.classic_dir, serving=serving):
            message = f"another plugin serves {resource.name} on {rival}"
            found.append(broken(message, how_to_take_over(resource.name)))
        elif serving:
            # A plugin on an unknown socket shows only in the ids that the kubelet has for the name.
            ids = await holders.registered(resource.name)
            if ids and ids.isdisjoint(resource.ids):
                message = (
                    f"another plugin has registered {resource.name}, with ids {first_few(ids)}"
                )
                found.append(broken(message, f"{_FIX}, once it is restarted"))
    return found


def _contested(node: NodeView) -> list[ClassicResource]:
    """An exclusive kind waits for the plugin that it replaces even if it serves only claims."""
    waiting = (found for found in node.statuses if found.withheld and found.withheld.rival)
    gated = (
        found for found in node.statuses if found.settings.one_route and found.offered_on(Route.DRA)
    )
    unserved = [resource for found in (*waiting, *gated) for resource in found.offer.classic]
    return [resource for _, resource in node.classic] + unserved


async def _dra(node: NodeView) -> list[Verdict]:
    service = wire.DESCRIPTOR.services_by_name["Registration"]
    drivers = _drivers(node)

    async def ask(path: Path) -> Verdict | None:
        with suppress(RpcError):
            info = await call(path, service, "GetInfo", wire.InfoRequest(), _DEADLINE)
            if info.type == "DRAPlugin" and info.name in drivers:
                return broken(f"another plugin registers the driver {info.name} on {path}", _FIX)
        return None

    sockets = sorted((node.config.agent.kubelet_dir / "plugins_registry").glob("[!.]*"))
    others = (path for path in sockets if listener(path) == "other")
    return list(filter(None, await asyncio.gather(*map(ask, others))))


def _drivers(node: NodeView) -> set[str]:
    return {found.kind.driver for found in node.statuses if found.settings.serves(Route.DRA)}
