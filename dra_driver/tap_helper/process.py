"""The helper's main loop. It makes taps in one thread, and may be killed at any moment."""

import logging
import os
import resource
import select
import socket
import sys
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pyroute2 import NetlinkError

from dra_driver.infra import files
from dra_driver.infra.state import DriverState
from dra_driver.kinds.tap.helper_files import HelperFiles, HelperStatus, TapId
from dra_driver.kinds.tap.plan import TapPlan
from dra_driver.model.errors import DriverError, InputError, describe
from dra_driver.model.host import Host
from dra_driver.tap_helper.requests import OK, received
from dra_driver.tap_helper.running import RunningTaps
from dra_driver.tap_helper.self_test import self_test
from dra_driver.tap_helper.supervisor import Supervisor
from dra_driver.tap_helper.taps import TapMaker, recorded
from dra_driver.tap_helper.tunnels import Tunnels

log = logging.getLogger(__name__)

_UPKEEP_INTERVAL = 5.0
_LONGEST_WAIT_FOR_A_THREAD = 0.0002  # Guests' queries wait for one while another makes a tap.
_HOOK_TIMEOUT = 2.0  # for it to send its request, which it does at once


@dataclass(frozen=True)
class HelperOptions:
    kubelet_dir: Path
    host: Host
    hook_source: Path
    hook_dir: str | None
    netns_dir: str


class Helper:
    def __init__(self, options: HelperOptions) -> None:
        self._files, host = HelperFiles(DriverState(options.kubelet_dir)), options.host
        netns_dir, sysctls = host.path(options.netns_dir), host.path("/proc/sys/net")
        self._supervisor = Supervisor(self._files.empty)
        self._running = RunningTaps(self._files, netns_dir, self._supervisor)
        self._tunnels = Tunnels(self._files, netns_dir)
        self._maker = TapMaker(self._files, self._running, self._tunnels, netns_dir, sysctls)
        self._hook = self._files.hook(options.hook_dir and str(host.path(options.hook_dir)))
        self._hook_dir = options.hook_dir
        try:
            self._hook_program = options.hook_source.read_bytes()
        except OSError as error:
            raise InputError([f"--hook: {describe(error)}: the agent's image has it"]) from None
        by_priority = self._files.socket, self._files.member_socket
        self._listeners = {path: socket.socket(socket.AF_UNIX) for path in by_priority}
        self._tested: HelperStatus | None = None
        self._status: HelperStatus | None = None

    def run(self) -> None:
        """A second helper waits here until the first has gone, and then takes over."""
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)  # Each tap needs seven.
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        sys.setswitchinterval(_LONGEST_WAIT_FOR_A_THREAD)
        self._supervisor.start()
        locks = self._files.locks
        if not locks.attempt("tap helper"):
            log.info("another tap helper runs on this node: ready to take over")
            locks.queue_for("tap helper")
        self._running.resume()
        self._tunnels.resume(self._plan_of)
        try:
            while True:
                self._upkeep()
                self._serve_until(time.monotonic() + _UPKEEP_INTERVAL)
        finally:
            self._tunnels.finish()
            self._running.finish()

    def _serve_until(self, end: float) -> None:
        while (now := time.monotonic()) < end:
            parts = (part for part in (self._running, self._tunnels) if part)
            self._answer_hook(max(0, min([end, *(one.updates.next_round for one in parts)]) - now))
            self._running.follow()
            self._tunnels.follow()

    def _upkeep(self) -> None:
        """Put back whatever has gone missing, and look again at any fault."""
        # A child that starts while the hook is written holds it open, and so it can't be run.
        responder_fault = self._supervisor.fault()
        if self._hook_dir:
            files.replace(self._files.hook_dir_note, self._hook_dir.encode(), durable=True)
        files.replace(self._hook, self._hook_program, durable=True, mode=0o700)
        self._tested = self_test(self._hook, self._tested)
        status = self._tested.model_copy(update={"responder_fault": responder_fault})
        if status != self._status:
            self._status = status
            for fault in filter(None, status.model_dump(exclude={"version"}).values()):
                log.warning("%s", fault)
        files.replace(self._files.status_file, status.model_dump_json().encode())
        if not all(one.getsockname() and path.exists() for path, one in self._listeners.items()):
            for path in reversed(self._listeners):  # The first tells the agent that all is ready.
                self._listen(path)
            log.info("ready to make taps, and following %d", len(self._running))
        self._tunnels.upkeep()
        self._running.upkeep()

    def _plan_of(self, tap: TapId) -> TapPlan | None:
        prepared = recorded(self._files, tap)
        return prepared.plan if prepared else None

    def _listen(self, path: Path) -> None:
        self._listeners[path].close()
        listener = self._listeners[path] = socket.socket(socket.AF_UNIX)
        path.unlink(missing_ok=True)
        listener.bind(str(path))
        os.chmod(path, 0o600)
        listener.listen(socket.SOMAXCONN)

    def _answer_hook(self, timeout: float) -> None:
        if listener := _first_ready(self._listeners.values(), timeout):
            with self._tunnels.giving_way():
                self._serve(listener)

    def _serve(self, listener: socket.socket) -> None:
        def let_a_plain_tap_pass() -> None:
            plain = self._listeners[self._files.socket]
            if listener is not plain and _first_ready([plain], 0):
                self._serve(plain)

        with listener.accept()[0] as connection:
            connection.settimeout(_HOOK_TIMEOUT)
            answer = self._answer(connection, let_a_plain_tap_pass)
            with suppress(OSError):  # the runtime has given up on the container
                connection.sendall(answer)

    def _answer(self, connection: socket.socket, between_steps: Callable[[], None]) -> bytes:
        claim = "a claim"
        try:
            with received(connection) as request:
                if request:
                    claim = str(request.tap)
                    plan = self._maker.make(request, between_steps)
                    log.info("made tap %s with subnet %s for %s", plan.name, plan.subnet, claim)
        except Exception as error:
            bug = None if isinstance(error, DriverError | OSError | NetlinkError) else error
            log.warning("can't make the tap of %s: %s", claim, describe(error), exc_info=bug)
            return describe(error).encode()
        return OK


def _first_ready(listeners: Collection[socket.socket], timeout: float) -> socket.socket | None:
    waiting = select.poll()
    for listener in listeners:
        waiting.register(listener, select.POLLIN)
    ready = dict(waiting.poll(timeout * 1000))
    return next((listener for listener in listeners if listener.fileno() in ready), None)
