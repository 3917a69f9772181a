"""The agent as a process: start, SIGHUP and SIGTERM."""

import asyncio
import os
import signal
from collections.abc import Callable, Mapping

from dra_driver.agent.agent import running_agent
from dra_driver.agent.config import Config
from dra_driver.infra.logs import configure_logs


def run_agent(load: Callable[[], Config], environ: Mapping[str, str]) -> None:
    """Run until SIGTERM or SIGINT. Prepared claims stay as they are, for the next agent."""

    def load_and_set_up_logs() -> Config:
        config = load()
        configure_logs(config.agent.log_format, config.agent.log_level)
        return config

    config = load_and_set_up_logs()
    os.umask(0o022)  # containers of any user read the files that we mount
    asyncio.run(serve(config, load_and_set_up_logs, environ))


async def serve(config: Config, load: Callable[[], Config], environ: Mapping[str, str]) -> None:
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)
    async with running_agent(config, environ) as agent:
        loop.add_signal_handler(signal.SIGHUP, agent.reload, load)
        await stop.wait()
