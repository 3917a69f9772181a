"""The agent as a process: start, SIGHUP and SIGTERM."""

import asyncio
import ctypes
import logging
import os
import signal
import sys
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from functools import partial

from pydantic.alias_generators import to_camel

from dra_driver.agent.agent import Agent
from dra_driver.agent.config import FIXED_AT_START, Config
from dra_driver.agent.dra.registration import socket_paths
from dra_driver.agent.kubelet.rpc import check_length
from dra_driver.agent.reports import checks, gauges
from dra_driver.infra.locks import Instance
from dra_driver.infra.logs import configure_logs
from dra_driver.infra.probes import KEY_VARIABLE, serving_probes
from dra_driver.infra.state import DriverState
from dra_driver.infra.tasks import running
from dra_driver.kube.connection import connect
from dra_driver.model.errors import DriverError, InputError

log = logging.getLogger(__name__)

_M_MMAP_THRESHOLD = -3  # from glibc's malloc.h
_LARGE_ALLOCATION = 128 * 1024
# A Prepare needs Python's lock back after each system call. By default, a background thread that is
# computing keeps it for 5 ms each time.
_SWITCH_INTERVAL = 0.001


def run_agent(load: Callable[[], Config], environ: Mapping[str, str]) -> None:
    """Run until SIGTERM or SIGINT. Prepared claims stay as they are, for the next agent."""
    config = load()
    configure_logs(config.agent.log_format, config.agent.log_level)
    os.umask(0o022)  # containers of any user read the files that we mount
    sys.setswitchinterval(_SWITCH_INTERVAL)
    _keep_large_allocations_off_the_heap()
    asyncio.run(_serve(config, load, environ))


def _keep_large_allocations_off_the_heap() -> None:
    """Have malloc return a large Domain's buffers to the kernel as soon as they are freed.

    Unless its threshold is set, glibc raises it to the largest block freed so far. Such blocks then
    come from the heap, which can't shrink past the small allocations between them.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):  # musl has none, and needs none
        mallopt(_M_MMAP_THRESHOLD, _LARGE_ALLOCATION)


async def _serve(config: Config, load: Callable[[], Config], environ: Mapping[str, str]) -> None:
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    async with AsyncExitStack() as stack:
        api = await stack.enter_async_context(connect(config.agent.kubeconfig, environ))
        if api is None:
            log.warning("no kubeconfig and no service account: serving classic resources only")
        instance = _claim_instance(config, with_dra=api is not None)
        stack.callback(instance.close)
        agent = Agent(config, environ, api, instance)
        loop.add_signal_handler(signal.SIGHUP, _reload, agent, config, load)
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, stop.set)
        reports = partial(checks, agent.components), partial(gauges, agent.components)
        key = environ.get(KEY_VARIABLE, "")
        await stack.enter_async_context(serving_probes(config.agent.http_address, *reports, key))
        log.info("starting on node %s with %s", config.agent.node_name, ", ".join(config.kinds))
        async with running("run the agent", agent.run):
            await stop.wait()
            log.info("stopping once the calls under way are answered")
            await agent.finish_calls()
        instance.resign()  # at once: the classic route is down until the next agent leads
    log.info("stopped")


def _claim_instance(config: Config, *, with_dra: bool) -> Instance:
    kubelet_dir = config.agent.kubelet_dir
    try:
        for driver in {kind.kind.driver for kind in config.kinds.values() if with_dra}:
            for path in socket_paths(kubelet_dir, driver, 0):
                check_length(path)
    except DriverError as error:
        raise InputError([str(error)]) from None
    try:
        return Instance(DriverState(kubelet_dir).locks)
    except OSError as error:
        raise DriverError(
            f"can't keep state in {error.filename} ({error.strerror}): "
            "run as root, or name a writable --kubelet-dir"
        ) from None


def _reload(agent: Agent, first: Config, load: Callable[[], Config]) -> None:
    try:
        config = load()
    except InputError as error:
        agent.components.config_rejected = True
        log.error("keeping the old config, because the new one is bad: %s", error)
        return
    configure_logs(config.agent.log_format, config.agent.log_level)
    for name in FIXED_AT_START:
        if getattr(config.agent, name) != getattr(first.agent, name):
            log.warning("%s changes only at a restart", to_camel(name))
    agent.configure(config)
    log.info("reloaded the config, with %s", ", ".join(config.kinds))
