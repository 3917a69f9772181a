"""The helper's main loop. It does one thing at a time, and may be killed at any moment."""

import logging
import os
import select
import socket
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pyroute2 import NetlinkError

from dra_driver.agent.claims.records import Records
from dra_driver.domains.directories import DomainDirectories
from dra_driver.infra import files
from dra_driver.infra.state import DriverState
from dra_driver.kinds.tap.helper_files import HelperFiles, HelperStatus
from dra_driver.model.errors import DriverError, InputError, describe
from dra_driver.model.host import Host
from dra_driver.tap_helper.egress import EgressChains
from dra_driver.tap_helper.following import Follower
from dra_driver.tap_helper.peers import TunnelPeers
from dra_driver.tap_helper.requests import OK, received
from dra_driver.tap_helper.self_test import self_test
from dra_driver.tap_helper.taps import TapMaker, recorded_plan

log = logging.getLogger(__name__)

_UPKEEP_INTERVAL = 5.0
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
        state, host = DriverState(options.kubelet_dir), options.host
        self._files, self._records = HelperFiles(state), Records(state.claims)
        netns_dir = host.path(options.netns_dir)
        egress = Follower(EgressChains(self._files), self._files, netns_dir)
        peers = Follower(TunnelPeers(DomainDirectories(state)), self._files, netns_dir)
        self._followers = egress, peers
        self._maker = TapMaker(self._records, egress, peers, netns_dir, host.path("/proc/sys/net"))
        self._hook = self._files.hook(options.hook_dir and str(host.path(options.hook_dir)))
        self._hook_dir = options.hook_dir
        try:
            self._hook_program = options.hook_source.read_bytes()
        except OSError as error:
            raise InputError([f"--hook: {describe(error)}: the agent's image has it"]) from None
        self._listener = socket.socket(socket.AF_UNIX)
        self._status: HelperStatus | None = None

    def run(self) -> None:
        """A second helper waits here until the first has gone, and then takes over."""
        locks = self._files.locks
        if not locks.attempt("tap helper"):
            log.info("another tap helper runs on this node: ready to take over")
            locks.queue_for("tap helper")
        for follower in self._followers:
            follower.resume(partial(recorded_plan, self._records))
        while True:
            self._upkeep()
            next_upkeep = time.monotonic() + _UPKEEP_INTERVAL
            while (left := next_upkeep - time.monotonic()) > 0:
                self._answer_hook(min([left, *(f.part.interval for f in self._followers if f)]))
                for follower in self._followers:
                    follower.follow(between=partial(self._answer_hook, 0))

    def _upkeep(self) -> None:
        """Put back whatever has gone missing, and look again at any fault."""
        if self._hook_dir:
            files.replace(self._files.hook_dir_note, self._hook_dir.encode(), durable=True)
        files.replace(self._hook, self._hook_program, durable=True, mode=0o700)
        if self._status != HelperStatus() and (status := self_test(self._hook)) != self._status:
            self._status = status
            for fault in filter(None, status.model_dump().values()):
                log.warning("%s", fault)
        assert self._status
        files.replace(self._files.status_file, self._status.model_dump_json().encode())
        if not (self._listener.getsockname() and self._files.socket.exists()):
            self._listen()
        for follower in self._followers:
            follower.forget_ended()

    def _listen(self) -> None:
        self._listener.close()
        self._listener = socket.socket(socket.AF_UNIX)
        self._files.socket.unlink(missing_ok=True)
        self._listener.bind(str(self._files.socket))
        os.chmod(self._files.socket, 0o600)
        self._listener.listen(socket.SOMAXCONN)
        log.info("ready to make taps, and following %d", len(self._maker.egress))

    def _answer_hook(self, timeout: float) -> None:
        if not select.select([self._listener], [], [], timeout)[0]:
            return
        connection, _ = self._listener.accept()
        with connection:
            connection.settimeout(_HOOK_TIMEOUT)
            answer = self._answer(connection)
            with suppress(OSError):  # the runtime has given up on the container
                connection.sendall(answer)

    def _answer(self, connection: socket.socket) -> bytes:
        claim = "a claim"
        try:
            with received(connection) as request:
                if request:
                    claim = f"claim {request.tap.claim_uid}"
                    plan = self._maker.make(request)
                    log.info("made tap %s with subnet %s for %s", plan.name, plan.subnet, claim)
        except Exception as error:
            bug = None if isinstance(error, DriverError | OSError | NetlinkError) else error
            log.warning("can't make the tap of %s: %s", claim, describe(error), exc_info=bug)
            return describe(error).encode()
        return OK
