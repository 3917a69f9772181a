"""Hears Xid events through a child process, and keeps each fault until its GPU is reset.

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

from pydantic import BaseModel, ValidationError

from dra_driver.kinds.nvidia.gpu import xid_reporter
from dra_driver.kinds.nvidia.gpu.options import Options
from dra_driver.kinds.nvidia.gpu.units import Gpu, Hardware, Unit, units_of
from dra_driver.sdk import Host
from dra_driver.sdk.runtime import Notes, files

log = logging.getLogger(__name__)

_APPLICATION_XIDS = ("13", "31", "43", "45", "68", "109")  # a program's errors, not the GPU's
_START_TIMEOUT = 60.0
_EXIT_TIMEOUT = 2.0
_RETRY_DELAY = 1.0


def is_fault(options: Options, xid: int) -> bool:
    names = {"all", str(xid)}
    if not names.isdisjoint(options.enable_healthchecks):
        return True
    return names.isdisjoint([*options.disable_healthchecks, *_APPLICATION_XIDS])


def checks_health(options: Options) -> bool:
    return "all" not in options.disable_healthchecks or bool(options.enable_healthchecks)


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


class _Fault(BaseModel):
    xids: list[int] = []  # empty: the record could not be read
    epoch: str  # the boot and the driver under which it was met
    energy: int | None = None
    went_down: bool = False  # since then it was gone, lost or waiting for a reset


class Faults:
    """NVML has no event for a reset, so one is inferred: from a new boot or driver, an energy
    counter that started again, or a unit that answers well after it was gone, lost or waiting
    for a reset.
    """

    def __init__(self, directory: Path, notes: Notes, host: Host) -> None:
        self._directory, self._notes, self._host = directory, notes, host

    def review(self, hardware: Hardware, heard: deque[Xid], options: Options) -> dict[str, str]:
        """Clear what was reset and record what was heard. Returns each unit's problem, by UUID."""
        epoch = f"{self._host.read('/proc/sys/kernel/random/boot_id')} {hardware.driver}"
        units = {unit.name(): unit for unit in units_of(hardware)}
        with self._notes.locked("GPU faults"):
            for name in files.names_in(self._directory):
                if not name.endswith(files.TEMPORARY):
                    self._clear_if_reset(name, units.get(name), epoch)
            while heard:
                for unit in units.values():
                    if _concerns(heard[0], unit):
                        self._record(unit, heard[0].xid, epoch)
                heard.popleft()  # only now, so that an event outlasts a failure to write
            found = {unit.uuid: self._problem(unit, epoch, options) for unit in units.values()}
        return {
            unit.uuid: problem
            for unit in units.values()
            if (problem := found[unit.gpu.uuid] or found[unit.uuid])
        }

    def _clear_if_reset(self, name: str, unit: Unit | None, epoch: str) -> None:
        if (fault := self._load(name, epoch)) is None:
            return
        restarted = unit is not None and _energy_counter_restarted(unit, fault)
        same_epoch = _is_same_epoch(fault.epoch, epoch)
        if same_epoch and (unit is None or _is_down(unit)):
            self._save(name, fault.model_copy(update={"went_down": True}))
        elif not same_epoch or fault.went_down or restarted:
            log.info("%s has been reset since its last Xid", name)
            self._notes.remove(self._directory / name)
        elif unit and (fault.energy is None or not fault.xids):
            # The counter or the record could not be read: start from what is known now.
            self._save(name, fault.model_copy(update={"energy": fault.energy or unit.gpu.energy}))

    def _record(self, unit: Unit, xid: int, epoch: str) -> None:
        new = _Fault(epoch=epoch, energy=unit.gpu.energy, went_down=_is_down(unit))
        fault = self._load(unit.name(), epoch) or new
        self._save(unit.name(), fault.model_copy(update={"xids": sorted({*fault.xids, xid})}))

    def _problem(self, unit: Unit, epoch: str, options: Options) -> str | None:
        fault, what = self._load(unit.name(), epoch), "MIG instance" if unit.mig else "GPU"
        xids = [str(xid) for xid in fault.xids if is_fault(options, xid)] if fault else []
        problems = [unit.gpu.error or (unit.mig.error if unit.mig else None)]
        if fault and not fault.xids:
            problems.append(f"the record of an Xid on {what} {unit.index} is lost: reset the GPU")
        if xids:
            problems.append(f"Xid {', '.join(xids)} on {what} {unit.index}: reset the GPU")
        elif unit.gpu.needs and checks_health(options):
            problems.append(f"the driver says that GPU {unit.gpu.index} needs {unit.gpu.needs}")
        return "; ".join(filter(None, problems)) or None

    def _load(self, name: str, epoch: str) -> _Fault | None:
        stored = self._notes.read(self._directory / name)
        try:
            return None if stored is None else _Fault.model_validate_json(stored)
        except ValidationError:
            return _Fault(epoch=epoch)

    def _save(self, name: str, fault: _Fault) -> None:
        self._notes.write(self._directory / name, fault.model_dump_json().encode())


def _is_same_epoch(recorded: str, current: str) -> bool:
    """A boot id or driver version that could not be read is no sign of a change."""
    pairs = zip(recorded.split(" ", 1), current.split(" ", 1), strict=False)
    return all(old == new or "None" in (old, new) for old, new in pairs)


def _is_down(unit: Unit) -> bool:
    return bool(unit.gpu.error or unit.gpu.needs)


def _energy_counter_restarted(unit: Unit, fault: _Fault) -> bool:
    energy = unit.gpu.energy
    return energy is not None and fault.energy is not None and energy < fault.energy


def _concerns(event: Xid, unit: Unit) -> bool:
    if unit.gpu.uuid != event.gpu:
        return False
    if event.gpu_instance is None or unit.gpu.migs is None:
        return unit.mig is None
    return (
        unit.mig is not None
        and event.gpu_instance == unit.mig.gpu_instance
        and event.compute_instance in (None, unit.mig.compute_instance)
    )
