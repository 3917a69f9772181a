"""One look at the node through the agent's own parts, which leaves the node as it is."""

import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from dra_driver.agent.config import Config
from dra_driver.agent.inventory.scanner import KindStatus
from dra_driver.agent.offering import Offering
from dra_driver.kube.api import Api
from dra_driver.kube.credentials import Credentials
from dra_driver.kube.transport import ApiError, Transport
from dra_driver.model.errors import DriverError


async def survey(
    config: Config, environ: Mapping[str, str], api: Api | None = None
) -> list[KindStatus]:
    """With no `api`, the kinds see what they would with an API server that is down."""
    async with _offering(config, environ, api) as offering:
        assert offering.own
        with suppress(ApiError):  # a kind that needs the Node's labels falls back on its notes
            await offering.own.list()
        return await offering.look()


async def start_failures(config: Config, environ: Mapping[str, str]) -> dict[str, str]:
    """Return why any kind would fail to start, by its key. No hardware is scanned."""
    async with _offering(config, environ, None) as offering:
        return offering.inventory.start_failures()


@asynccontextmanager
async def _offering(
    config: Config, environ: Mapping[str, str], api: Api | None
) -> AsyncIterator[Offering]:
    agent, agents_log = config.agent, logging.getLogger("dra_driver.agent")
    async with AsyncExitStack() as stack:
        stack.callback(agents_log.setLevel, agents_log.level)
        agents_log.setLevel(logging.CRITICAL)  # the command prints the same facts in its own way
        if api is None:
            unreachable = Transport(_no_credentials)
            stack.push_async_callback(unreachable.close)
            api = Api(unreachable)
        offering = Offering(agent, environ, api)
        offering.inventory.configure(config.kinds, agent.rescan_interval)
        yield offering


def _no_credentials() -> Credentials:
    raise DriverError("none were given")
