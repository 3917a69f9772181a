"""Moves functions to vfio-pci and back. Either move may be cut short anywhere, and made again."""

from collections.abc import Iterable
from pathlib import Path

from pydantic import BaseModel

from dra_driver.kinds.vfio.functions import BUS, VFIO_DRIVER, Function, has_driver
from dra_driver.model.errors import ClaimError
from dra_driver.sdk.interface import Change


class Original(BaseModel):
    """How a function was before its claim. This is kept in the claim's record."""

    ids: tuple[str, str]  # after a reboot, other hardware may have its address
    driver: str | None
    driver_override: str


def record_of(functions: Iterable[Function]) -> Change:
    return {
        function.address: Original(
            ids=function.ids, driver=function.driver, driver_override=function.driver_override
        ).model_dump_json()
        for function in functions
    }


def move_to_vfio(function: Function) -> None:
    """The override comes first, so that nothing can give the function back to its host driver."""
    if function.driver == VFIO_DRIVER:
        return
    _write(function.path / "driver_override", VFIO_DRIVER)
    if function.driver:
        _write(function.path / "driver/unbind", function.address)
    _write(function.host.path(f"{BUS}/drivers_probe"), function.address)
    if function.driver != VFIO_DRIVER:
        raise ClaimError(f"{VFIO_DRIVER} did not take {function.address}: see the node's dmesg")


def restore(function: Function, original: Original) -> None:
    """The unbind waits for as long as a process has the device open."""
    if not function.path.exists() or function.ids != original.ids or original.driver == VFIO_DRIVER:
        return
    if function.driver == VFIO_DRIVER:
        _write(function.path / "driver/unbind", function.address)
    if function.driver_override == VFIO_DRIVER:
        _write(function.path / "driver_override", original.driver_override)
    # Not drivers_probe, which would pick vfio-pci again if that module was given the device's ids.
    if original.driver and not function.driver and has_driver(function.host, original.driver):
        _write(function.host.path(f"{BUS}/drivers/{original.driver}/bind"), function.address)


def write_attribute(path: Path, text: str) -> None:
    path.write_text(f"{text}\n")


def _write(path: Path, text: str) -> None:
    try:
        write_attribute(path, text)
    except OSError as error:
        raise ClaimError(
            f"can't write {text or 'a blank'} to {path}: {error.strerror}: see the node's dmesg"
        ) from None
