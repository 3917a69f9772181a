"""The agent as a process: start, SIGHUP and SIGTERM."""

import asyncio
import ctypes
import os
import signal
import sys
from collections.abc import Callable, Mapping

from dra_driver.agent.agent import running_agent
from dra_driver.agent.config import Config
from dra_driver.infra.logs import configure_logs

_M_MMAP_THRESHOLD = -3  # from glibc's malloc.h
_LARGE_ALLOCATION = 128 * 1024
# A Prepare needs Python's lock back after each system call. By default, a background thread that is
# computing keeps it for 5 ms each time.
_SWITCH_INTERVAL = 0.001


def run_agent(load: Callable[[], Config], environ: Mapping[str, str]) -> None:
    """Run until SIGTERM or SIGINT. Prepared claims stay as they are, for the next agent."""

    def load_and_set_up_logs() -> Config:
        config = load()
        configure_logs(config.agent.log_format, config.agent.log_level)
        return config

    config = load_and_set_up_logs()
    os.umask(0o022)  # containers of any user read the files that we mount
    sys.setswitchinterval(_SWITCH_INTERVAL)
    _keep_large_allocations_off_the_heap()
    asyncio.run(serve(config, load_and_set_up_logs, environ))


def _keep_large_allocations_off_the_heap() -> None:
    """Have malloc return a large Domain's buffers to the kernel as soon as they are freed.

    Unless its threshold is set, glibc raises it to the largest block freed so far. Such blocks then
    come from the heap, which can't shrink past the small allocations between them.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):  # musl has none, and needs none
        mallopt(_M_MMAP_THRESHOLD, _LARGE_ALLOCATION)


async def serve(config: Config, load: Callable[[], Config], environ: Mapping[str, str]) -> None:
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)
    async with running_agent(config, environ) as agent:
        loop.add_signal_handler(signal.SIGHUP, agent.reload, load)
        await stop.wait()
