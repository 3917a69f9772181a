"""Every kind's status at one moment, indexed for the two routes."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from dra_driver.agent.inventory.scanner import KindStatus
from dra_driver.model.devices import ClassicResource, Device, Route, device_of_slot
from dra_driver.sdk.interface import Kind

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Entry:
    key: str  # the kind's
    kind: Kind
    device: Device
    published: bool  # False: new claims can't have it, but those that hold it are kept up
    one_route: bool = False


@dataclass(frozen=True)
class ClassicEntry:
    key: str  # the kind's
    kind: Kind
    resource: ClassicResource
    devices: Mapping[str, Device]  # by name
    emptied: bool = False  # served only to make the kubelet write its checkpoint


class Catalog:
    """Never changes once made, so threads may read it. Of two kinds, the first keeps a name."""

    def __init__(self, statuses: Iterable[KindStatus] = ()) -> None:
        self.classic: dict[str, ClassicEntry] = {}
        self.withheld: dict[str, str] = {}  # why, by device
        self._entries: dict[str, dict[str, Entry]] = {}  # by driver, then by device
        self._kinds: dict[str, Kind] = {}
        for status in statuses:
            self._kinds[status.key] = status.kind
            self.withheld |= status.offer.withheld
            self._add_devices(status)
            if status.offered_on(Route.CLASSIC):
                self._add_classic(status, status.offer.classic)
            elif status.withheld:
                self._add_classic(status, status.withheld.emptied)

    def find(self, driver: str, name: str) -> Entry | None:
        """The device that an allocated name stands for, in either form of a shared device."""
        entries = self._entries.get(driver, {})
        if name in entries:
            return entries[name]
        whole = entries.get(device_of_slot(name) or "")
        return whole if whole and whole.device.shared else None

    def kinds(self, driver: str) -> dict[str, Kind]:
        return {key: kind for key, kind in self._kinds.items() if kind.driver == driver}

    def published(self, driver: str) -> list[Device]:
        entries = self._entries.get(driver, {}).values()
        return [entry.device for entry in entries if entry.published]

    def _add_devices(self, status: KindStatus) -> None:
        driver, published = status.kind.driver, status.offered_on(Route.DRA)
        entries = self._entries.setdefault(driver, {})
        for device in status.offer.devices:
            rival = self.find(driver, device.name)
            if not rival and device.shared:
                slots = (e for name, e in entries.items() if device_of_slot(name) == device.name)
                rival = next(slots, None)
            if rival:
                log.error("%s: %s has the name %s: rename it", status.key, rival.key, device.name)
            else:
                offered, one_route = published and device.claimable, status.settings.one_route
                entries[device.name] = Entry(status.key, status.kind, device, offered, one_route)

    def _add_classic(self, status: KindStatus, resources: Iterable[ClassicResource]) -> None:
        devices = {device.name: device for device in status.offer.devices}
        emptied = status.withheld is not None
        for resource in resources:
            if resource.name in self.classic:
                log.error("%s: another kind serves %s: rename it", status.key, resource.name)
            elif any(resource.socket == other.resource.socket for other in self.classic.values()):
                log.error("%s: %s has another's socket: rename it", status.key, resource.name)
            else:
                own = {name: devices[name] for name in dict.fromkeys(resource.ids.values())}
                entry = ClassicEntry(status.key, status.kind, resource, own, emptied)
                self.classic[resource.name] = entry
