"""A program that prints the Xid events of some GPUs as JSON lines, until its input ends.

Once it listens it names the GPUs that it can't listen to. Usage: LIBRARY INDEX=UUID...
"""

import ctypes
import json
import select
import sys
from collections.abc import Mapping
from pathlib import Path

from dra_driver.kinds.nvidia.nvml import UNSUPPORTED, Handle, Nvml, nvml_session
from dra_driver.model.errors import describe

_WAIT_MS = 250
_NO_INSTANCE = 0xFFFFFFFF


def _say(**fields: object) -> None:
    print(json.dumps(fields), flush=True)


def _report(nvml: Nvml, gpus: Mapping[int, str]) -> None:
    events, errors = None, {}
    heard: dict[int | None, str] = {}  # by handle: a GPU that is lost can't be asked for its UUID
    for index, uuid in gpus.items():
        try:
            events = events or nvml.nvmlEventSetCreate()
            # By index, because NVML opens every GPU that it passes in a search by UUID.
            handle = nvml.nvmlDeviceGetHandleByIndex(index)
            nvml.nvmlDeviceRegisterEvents(handle, nvml.nvmlEventTypeXidCriticalError, events)
            heard[_address(handle)] = uuid
        except nvml.NVMLError as error:
            errors[uuid] = error

    def pass_on(milliseconds: int) -> bool:
        try:
            event = nvml.nvmlEventSetWait(events, milliseconds)
        except nvml.NVMLError_Timeout:
            return False
        numbers = event.gpuInstanceId, event.computeInstanceId
        gpu_instance, compute_instance = (None if n == _NO_INSTANCE else n for n in numbers)
        gpu = heard.get(_address(event.device)) or nvml.nvmlDeviceGetUUID(event.device)
        _say(
            xid=event.eventData,
            gpu=gpu,
            gpu_instance=gpu_instance,
            compute_instance=compute_instance,
        )
        return True

    try:
        if heard:
            pass_on(0)  # if waiting fails, say so before anyone relies on it
    except UNSUPPORTED as error:
        errors |= dict.fromkeys(heard.values(), error)
        heard.clear()
    _say(
        unheard={uuid: str(error) for uuid, error in errors.items()},
        may_recover=not all(isinstance(error, UNSUPPORTED) for error in errors.values()),
    )
    while not select.select([sys.stdin], [], [], 0 if heard else None)[0]:
        pass_on(_WAIT_MS)
    while heard and pass_on(0):
        pass


def _address(handle: Handle) -> int | None:
    return ctypes.cast(handle, ctypes.c_void_p).value


def main(library: str, *pairs: str) -> None:
    gpus = {int(index): uuid for index, uuid in (pair.split("=") for pair in pairs)}
    try:
        with nvml_session(Path(library), attach=False) as nvml:
            _report(nvml, gpus)
    except Exception as error:
        _say(error=describe(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
