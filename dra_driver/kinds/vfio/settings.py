"""Which PCI functions `vfio` offers."""

import re
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from dra_driver.sdk import ClassicName, ExclusiveSettings, Schema
from dra_driver.sdk.hardware import is_pci_address
from dra_driver.sdk.settings import EntryName, hex_id, lowercase

MAX_ENTRIES = 256


def _address(given: object) -> str:
    """`lspci` leaves out the domain where it is 0000."""
    text = lowercase(given)
    if isinstance(text, str) and re.fullmatch(r"\w\w:\w\w\.\d", text):
        text = f"0000:{text}"
    if not (isinstance(text, str) and is_pci_address(text)):
        raise ValueError('should be a PCI address as lspci -D prints it, in quotes: "0000:3b:00.0"')
    return text


PciId = Annotated[str, BeforeValidator(hex_id("lspci -n", "8086"))]


class VfioEntry(Schema):
    name: EntryName
    """The devices' `name` attribute. Several entries may have the same name."""
    vendor: PciId | None = None
    """Four hex digits, in quotes. It goes with `device`."""
    device: PciId | None = None
    """Four hex digits, in quotes."""
    addresses: Annotated[
        tuple[Annotated[str, BeforeValidator(_address)], ...], Field(max_length=1024)
    ] = ()
    """PCI addresses. With `vendor` and `device` too, a function must match all three."""
    classic_name: ClassicName | None = None
    """The extended resource. The classic route needs it."""
    bind: bool = False
    """Move a device to its VFIO driver for each claim, and back afterwards. Needs `serve: dra`."""
    iommufd: bool = False
    """Give iommufd's nodes too, where the node has them. This lifts the locked-memory limit."""
    allow_without_reset: bool = False
    """Offer a function that can't be reset, although a tenant may find the last one's data."""
    allow_without_erase: bool = False
    """Offer a storage controller, although each tenant can read what is on its disks."""

    @model_validator(mode="after")
    def _names_a_device(self) -> Self:
        if bool(self.vendor) != bool(self.device) or not (self.vendor or self.addresses):
            raise ValueError("names no device: give it both vendor and device, or addresses")
        return self

    def matches(self, address: str, vendor: str, device: str) -> bool:
        has_ids = not self.vendor or (self.vendor, self.device) == (vendor, device)
        return has_ids and (not self.addresses or address in self.addresses)


class VfioSettings(ExclusiveSettings):
    devices: Annotated[tuple[VfioEntry, ...], Field(max_length=MAX_ENTRIES)] = ()
    """The PCI functions to offer. A function belongs to the first entry that matches it."""

    @model_validator(mode="after")
    def _entries_fit(self) -> Self:
        first: dict[str, VfioEntry] = {}
        names: dict[str | None, str] = {}
        for entry in self.devices:
            name, resource = entry.name, entry.classic_name
            if self.serve == "classic" and entry.bind:
                raise ValueError(
                    f"entry {name} has bind: true, and the classic route never says when a pod "
                    "has finished with a device: set serve: dra"
                )
            if self.serve == "classic" and not resource:
                raise ValueError(f"entry {name} has no classicName: add one, or set serve: dra")
            if first.setdefault(name, entry).classic_name != resource:
                raise ValueError(f"the entries named {name} differ in classicName: rename one")
            if resource and names.setdefault(resource, name) != name:
                raise ValueError(
                    f"entries {names[resource]} and {name} both have the classicName {resource}: "
                    "give them the same name too"
                )
        return self
