"""Hears Xid events through a child process.

A GPU can't be reset while a process has it open, and NVML lets go of GPUs only all at once. So the
agent's own sessions are brief, and a new child takes over whenever the GPUs to listen to change.
The two overlap, and no event falls between them.
"""

import json
import logging
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from dra_driver.kinds.nvidia_gpu import xid_reporter
from dra_driver.kinds.nvidia_gpu.hardware import Gpu

log = logging.getLogger(__name__)

_START_TIMEOUT = 60.0
_EXIT_TIMEOUT = 2.0
_RETRY_DELAY = 1.0


@dataclass(frozen=True)
class Xid:
    xid: int
    gpu: str
    gpu_instance: int | None
    compute_instance: int | None


class _Child:
    def __init__(
        self, arguments: Sequence[str], heard: Callable[[Xid], None], died: Callable[[], None]
    ) -> None:
        self.unheard: dict[str, str] = {}  # why, by UUID
        self.may_recover = False  # whether another child might hear any of those
        self.error: str | None = "NVML gave no answer"
        self._heard, self._died = heard, died
        self._settled, self._dismissed = threading.Event(), threading.Event()
        self._process = subprocess.Popen(
            [sys.executable, "-m", xid_reporter.__name__, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # a signal for the agent's group is not for it
        )
        threading.Thread(target=self._read, daemon=True).start()
        self._settled.wait(_START_TIMEOUT)

    def dismiss(self) -> None:
        """Does not wait. The child reports what it has heard, and ends."""
        self._dismissed.set()
        assert self._process.stdin
        self._process.stdin.close()
        deadline = threading.Timer(_EXIT_TIMEOUT, self._process.kill)
        deadline.daemon = True
        deadline.start()

    def _read(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                match json.loads(line) if line.startswith(b'{"') else {}:  # NVML prints too
                    case {"xid": _} as fields:
                        self._heard(Xid(**fields))
                    case {"unheard": unheard, "may_recover": may_recover}:
                        self.unheard, self.may_recover, self.error = unheard, may_recover, None
                        self._settled.set()
                    case {"error": error}:
                        self.error = error
        was_listening, status = self._settled.is_set(), self._process.wait()
        self.error = self.error or f"the listener ended with status {status}"
        self._settled.set()
        if was_listening and not self._dismissed.wait(_RETRY_DELAY):
            log.warning("listening for Xid events again, because %s", self.error)
            self._died()


class XidListener:
    def __init__(self, is_fault: Callable[[int], bool], wake: Callable[[], None]) -> None:
        self.heard: deque[Xid] = deque()  # for the scan to take from
        self._is_fault, self._wake = is_fault, wake
        self._lock = threading.Lock()
        self._allowed = False
        self._child: _Child | None = None
        self._arguments: list[str] = []  # the child's
        self._logged: set[str] = set()

    def allow(self, allowed: bool) -> None:
        """A scan may outlive its kind, and must not leave a child behind then."""
        self._allowed = allowed
        if not allowed:
            self.stop()

    def stop(self) -> None:
        self._replace_child(None)

    def listen(self, library: Path | None, gpus: Sequence[Gpu]) -> dict[str, str]:
        """Listen to these GPUs and no others. Return each one's problem, by UUID.

        A GPU for which no events can be had is served without them. A wait for events that fails
        is how NVML reports a broken GPU, so that is a problem, as it is for NVIDIA's plugin.
        """
        if not (library and gpus and self._allowed):
            self.stop()
            return {}
        arguments = [str(library), *(f"{gpu.index}={gpu.uuid}" for gpu in gpus)]
        child = self._child
        if child is None or child.error or child.may_recover or arguments != self._arguments:
            child, self._arguments = _Child(arguments, self._on_xid, self._wake), arguments
            self._replace_child(child)
        for uuid in child.unheard.keys() - self._logged:
            self._logged.add(uuid)
            reason = child.unheard[uuid]
            log.warning("%s reports no Xid events (%s), so only probes judge it", uuid, reason)
        problem = f"can't listen for its Xid events: {child.error}"
        return {gpu.uuid: problem for gpu in gpus} if child.error else {}

    def _replace_child(self, child: _Child | None) -> None:
        with self._lock:
            leaving = [self._child] if self._allowed else [self._child, child]
            self._child = child if self._allowed else None
        for process in filter(None, leaving):
            process.dismiss()

    def _on_xid(self, event: Xid) -> None:
        if self._is_fault(event.xid):
            self.heard.append(event)
            self._wake()
        else:
            log.info("ignoring Xid %d on %s", event.xid, event.gpu)
