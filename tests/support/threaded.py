"""The agent and the controller in threads of the test's process, which spares each a Python start.

Each has its own event loop and log, and is reached through its real sockets. A `ThreadedRig` still
starts a process for what only a process can do faithfully: see `_fits_a_thread`. A test that kills
its program or looks at its process says so with `@pytest.mark.apart`.
"""

import asyncio
import contextvars
import io
import logging
import signal
import threading
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from pathlib import Path

import pynvml
from prometheus_client.metrics import MetricWrapperBase

from dra_driver.agent import process as agent
from dra_driver.agent.config import from_flags, load_config
from dra_driver.controller import process as controller
from dra_driver.infra import metrics
from dra_driver.testing.node import COMMAND, Process, wait_for
from tests.support import scripted_kind
from tests.support.extra_kinds import kinds_of
from tests.support.rig import Rig

log = logging.getLogger(__name__)

_DRIVER_LOG = logging.getLogger("dra_driver")
_THREAD = "program"
_NEEDS_PROCESS = "this needs a real process: mark the test with @pytest.mark.apart"
_NVML_KINDS = ("nvidiaGpu", "computeDomain")
_LINE = logging.Formatter("%(asctime)s %(levelname)-7s %(message)s", "%H:%M:%S")

_program = contextvars.ContextVar("program", default=None)  # whose code is running


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self):
        super().__init__()
        self.signal_handlers = {}
        self.context = contextvars.copy_context()

    def add_signal_handler(self, number, callback, *arguments):
        self.signal_handlers[number] = partial(callback, *arguments)

    def run_in_executor(self, executor, work, *arguments):
        return super().run_in_executor(executor, self.context.copy().run, work, *arguments)

    def default_exception_handler(self, context):
        # grpcio wakes all the loops of a process through one socket, and only one gets the byte.
        if "PollerCompletionQueue._handle_events" not in context["message"]:
            self.context.copy().run(super().default_exception_handler, context)


class Threaded(Process):
    def __init__(self, serve):
        self._status = None
        self._handler = logging.StreamHandler(io.StringIO())
        self._handler.setFormatter(_LINE)
        self._handler.addFilter(lambda _: _program.get() is self)
        logging.root.addHandler(self._handler)
        started = Future()
        run = partial(self._run, serve, started)
        self._thread = threading.Thread(target=run, name=_THREAD, daemon=True)
        self._thread.start()
        self._task = started.result()
        self._loop = self._task.get_loop()

    @property
    def process(self):
        raise AssertionError(_NEEDS_PROCESS)

    @property
    def log(self):
        return self._handler.stream.getvalue()

    @property
    def running(self):
        return self._thread.is_alive()

    def reload(self):
        self._send(signal.SIGHUP)

    def stop(self, how=signal.SIGTERM):
        assert how != signal.SIGKILL, _NEEDS_PROCESS
        self._send(how)
        self._join()
        return self._status

    def close(self):
        with suppress(RuntimeError):  # its loop has closed
            self._loop.call_soon_threadsafe(self._task.cancel)
        self._join()
        logging.root.removeHandler(self._handler)

    def _run(self, serve, started):
        async def main():
            started.set_result(asyncio.current_task())
            await serve()

        _program.set(self)
        try:
            with suppress(asyncio.CancelledError), asyncio.Runner(loop_factory=_Loop) as runner:
                runner.run(main())
            self._status = 0
        except Exception:
            self._status = 1
            log.exception("the program ended")

    def _send(self, number):
        handlers = self._loop.signal_handlers
        wait_for(f"a handler for {number.name}", lambda: number in handlers or not self.running)
        if self.running:
            self._loop.call_soon_threadsafe(handlers[number], context=self._loop.context.copy())

    def _join(self):
        self._thread.join(30)
        assert not self.running, f"the program would not stop:\n{self.log}"


class ThreadedRig(Rig):
    def close(self):
        for process in self.processes:
            process.close()
        _DRIVER_LOG.setLevel(logging.NOTSET)
        if not _programs_running():  # A last scan would lend this node's library to the next test.
            wait_for("NVML to be unloaded", lambda: not pynvml.nvmlLib, seconds=10)
        super().close()

    def start(self, *arguments, environ=None):
        environ = environ or {}
        if not self._fits_a_thread(*arguments, environ=environ):
            return super().start(*arguments, environ=environ)
        name, *flags = arguments
        pairs = (flag.removeprefix("--").partition("=") for flag in flags)
        given = {flag.replace("-", "_"): value for flag, _, value in pairs}
        if name == "run":
            _zero_metrics()
            file = Path(given.pop("config"))
            load = partial(self._load_config, file, given, environ)
            serve = partial(agent.serve, load(), load, environ)
        else:
            config = from_flags(controller.ControllerConfig, given)
            serve = partial(controller.serve, config, environ)
        _DRIVER_LOG.setLevel(logging.INFO)
        self.processes.append(Threaded(serve))
        return self.processes[-1]

    def http(self, path):
        if path == "/metrics" and isinstance(self.agent, Threaded):  # threads share the counters
            assert _programs_running() <= 1, _NEEDS_PROCESS
        return super().http(path)

    def _fits_a_thread(self, name, *flags, environ):
        if environ.keys() - {"POD_UID", "PYTHONPATH"} or any(
            flag.startswith("--log-") for flag in flags
        ):
            return False
        if name != "run":
            return (
                name == "controller" and self.program == COMMAND and not environ.get("PYTHONPATH")
            )
        if self.agent and self.agent.running:
            return False  # A second agent queues for the lead in a thread that only its exit ends.
        uses_nvml = any(kind in self.config_file.read_text() for kind in _NVML_KINDS)
        if uses_nvml and (pynvml.nvmlLib or _programs_running()):
            return False  # A process has room for one node's library.
        return self.program in (COMMAND, scripted_kind.PROGRAM)

    def _load_config(self, file, flags, environ):
        with kinds_of(self.program, environ):
            return load_config(file, flags, environ)


def _programs_running():
    return sum(thread.name == _THREAD for thread in threading.enumerate())


def _zero_metrics():
    for metric in vars(metrics).values():
        if isinstance(metric, MetricWrapperBase):
            (metric.clear if metric._labelnames else metric.reset)()
