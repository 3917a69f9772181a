"""The Xids that stand against each unit. They are kept on disk, since a restart resets no GPU."""

import logging
from collections import deque
from pathlib import Path

from pydantic import BaseModel, ValidationError

from dra_driver.infra.storage import files
from dra_driver.infra.storage.notes import Notes
from dra_driver.kinds.nvidia_gpu.hardware import Hardware
from dra_driver.kinds.nvidia_gpu.options import Options
from dra_driver.kinds.nvidia_gpu.units import Unit, units_of
from dra_driver.kinds.nvidia_gpu.xids import Xid
from dra_driver.model.host import Host

log = logging.getLogger(__name__)

_APPLICATION_XIDS = ("13", "31", "43", "45", "68", "109")  # a program's errors, not the GPU's


def is_fault(options: Options, xid: int) -> bool:
    names = {"all", str(xid)}
    if not names.isdisjoint(options.enable_healthchecks):
        return True
    return names.isdisjoint([*options.disable_healthchecks, *_APPLICATION_XIDS])


def checks_health(options: Options) -> bool:
    return "all" not in options.disable_healthchecks or bool(options.enable_healthchecks)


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
