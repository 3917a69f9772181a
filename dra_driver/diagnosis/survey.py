"""One scan of each kind, as the agent would make it, that leaves the node as it is."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from dra_driver.cluster.api import Api
from dra_driver.cluster.credentials import Credentials
from dra_driver.cluster.own_node import OwnNode
from dra_driver.cluster.transport import ApiError, Transport
from dra_driver.concurrency.threads import may_hang
from dra_driver.config.loading import Config
from dra_driver.domains.directories import DomainDirectories
from dra_driver.domains.held import HeldDomains
from dra_driver.inventory.scanner import Findings, Withheld
from dra_driver.kinds.interface import Node
from dra_driver.kubelet.classic_holders import ClassicHolders
from dra_driver.model.devices import Offer, Route
from dra_driver.model.errors import DriverError, describe
from dra_driver.model.host import Host
from dra_driver.storage.state import DriverState

_PATIENCE = 15.0


async def survey(
    config: Config, environ: Mapping[str, str], api: Api | None = None
) -> list[Findings]:
    """With no `api`, the kinds see what they would with an API server that is down."""
    if api:
        return await _survey(config, environ, api)
    unreachable = Transport(_no_credentials)
    try:
        return await _survey(config, environ, Api(unreachable))
    finally:
        await unreachable.close()


def _no_credentials() -> Credentials:
    raise DriverError("none were given")


async def _survey(config: Config, environ: Mapping[str, str], api: Api) -> list[Findings]:
    agent, loop = config.agent, asyncio.get_running_loop()
    holders = ClassicHolders(agent.kubelet_dir, agent.classic_dir)
    directories = DomainDirectories(DriverState(agent.kubelet_dir))
    own = OwnNode(api, agent.node_name)
    with suppress(ApiError):  # a kind that needs the Node's labels falls back on its notes
        await own.read_once()

    def classic_ids_held(resource: str) -> set[str]:
        return asyncio.run_coroutine_threadsafe(holders.ids(resource), loop).result()

    async def scan(key: str) -> Findings:
        settings, kind_class = config.kinds[key].settings, config.kinds[key].kind
        node = Node(
            name=agent.node_name,
            host=Host(agent.host_root),
            environ=environ,
            state=DriverState(agent.kubelet_dir, kind_class.driver, drafts=True),
            classic_dir=agent.classic_dir,
            domains=HeldDomains(api, directories, leads=lambda: False),
            api=api,
            own=own,
            rescan=lambda: None,
            classic_ids_held=classic_ids_held,
        )
        kind = kind_class(settings, node)
        try:
            offer = await asyncio.wait_for(may_hang(kind.scan), _PATIENCE)
            found = Findings(key, kind, settings, offer)
            return replace(found, withheld=await _withheld(found, node.state, holders))
        except TimeoutError:
            reason = f"no answer from the hardware in {_PATIENCE:.0f} s"
        except Exception as error:
            reason = describe(error)
        return Findings(key, kind, settings, Offer(note=f"scan failed: {reason}", ready=False))

    return await asyncio.gather(*map(scan, config.kinds))


async def _withheld(
    found: Findings, state: DriverState, holders: ClassicHolders
) -> Withheld | None:
    """Whether the other route still holds a kind that keeps to one."""
    if not found.settings.one_route:
        return None
    if found.settings.serves(Route.CLASSIC):
        key = state.kind_key(found.key)
        claims = [state.holds.note(key, uid) or uid for uid in state.holds.holders(key)]
        return Withheld(f"claims still hold it: {', '.join(claims)}") if claims else None
    record = state.routes.load(found.key)
    if record.open_to_claims:
        return None
    names = {*record.classic, *(resource.name for resource in found.offer.classic)}
    held = await holders.listed(names) or await holders.checkpointed(names)
    pods = sorted({holder.pod for holder in held})
    return Withheld(f"classic pods still hold it: {', '.join(pods)}") if pods else None
