"""One scan of each kind, as the agent would make it, that leaves the node as it is."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from dra_driver.agent.classic.holders import ClassicHolders
from dra_driver.agent.config.loading import Config
from dra_driver.agent.inventory.scanner import KindStatus
from dra_driver.agent.routes.status import why_withheld
from dra_driver.domains.node.directories import DomainDirectories
from dra_driver.domains.node.held import HeldDomains
from dra_driver.infra.cluster.api import Api
from dra_driver.infra.cluster.credentials import Credentials
from dra_driver.infra.cluster.own_node import OwnNode
from dra_driver.infra.cluster.transport import ApiError, Transport
from dra_driver.infra.concurrency.threads import may_hang
from dra_driver.infra.storage.state import DriverState
from dra_driver.model.devices import Device, Offer
from dra_driver.model.errors import DriverError, describe
from dra_driver.model.host import Host
from dra_driver.sdk.interface import Node

_TIMEOUT = 15.0


async def survey(
    config: Config, environ: Mapping[str, str], api: Api | None = None
) -> list[KindStatus]:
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


async def _survey(config: Config, environ: Mapping[str, str], api: Api) -> list[KindStatus]:
    agent, loop = config.agent, asyncio.get_running_loop()
    holders = ClassicHolders(agent.kubelet_dir, agent.classic_dir)
    directories = DomainDirectories(DriverState(agent.kubelet_dir))
    own = OwnNode(api, agent.node_name)
    with suppress(ApiError):  # a kind that needs the Node's labels falls back on its notes
        await own.read_once()

    def classic_ids_held(resource: str) -> set[str]:
        return asyncio.run_coroutine_threadsafe(holders.ids(resource), loop).result()

    async def scan_others(key: str) -> dict[str, tuple[Device, ...]]:
        return {other: (await task).offer.devices for other, task in scans.items() if other != key}

    def devices_of_other_kinds(key: str) -> Mapping[str, Sequence[Device]]:
        return asyncio.run_coroutine_threadsafe(scan_others(key), loop).result()

    async def scan(key: str) -> KindStatus:
        settings, kind_class = config.kinds[key].settings, config.kinds[key].kind
        node = Node(
            name=agent.node_name,
            host=Host(agent.host_root),
            environ=environ,
            state=DriverState(agent.kubelet_dir, kind_class.driver, drafts=True),
            classic_dir=agent.classic_dir,
            domains=HeldDomains(api, directories),
            api=api,
            own=own,
            rescan=lambda: None,
            classic_ids_held=classic_ids_held,
            devices_of_other_kinds=devices_of_other_kinds,
        )
        kind = kind_class(settings, node)
        try:
            offer = await asyncio.wait_for(may_hang(kind.scan), _TIMEOUT)
            found = KindStatus(key, kind, settings, offer)
            return replace(found, withheld=await why_withheld(found, node.state, holders))
        except TimeoutError:
            reason = f"no answer from the hardware in {_TIMEOUT:.0f} s"
        except Exception as error:
            reason = describe(error)
        return KindStatus(key, kind, settings, Offer(note=f"scan failed: {reason}", ready=False))

    scans = {key: asyncio.create_task(scan(key)) for key in config.kinds}
    return await asyncio.gather(*scans.values())
