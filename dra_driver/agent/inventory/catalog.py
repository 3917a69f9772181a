"""Every kind's status at one moment, indexed for the two routes."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from dra_driver.agent.inventory.scanner import KindStatus
from dra_driver.model.devices import ClassicResource, Device, Route, device_of_slot
from dra_driver.sdk.interface import Kind


@dataclass(frozen=True)
class KnownDevice:
    """A device that a claim may name."""

    key: str  # the kind's
    kind: Kind
    device: Device
    published: bool  # False: new claims can't have it, but those that hold it are kept up
    one_route: bool = False
    withheld: str | None = None  # why it is not published, if that is for its hardware's sake


@dataclass(frozen=True)
class ServedResource:
    """A classic resource that has a device plugin."""

    key: str  # the kind's
    kind: Kind
    resource: ClassicResource
    devices: Mapping[str, Device]  # by name
    emptied: bool = False  # served only to make the kubelet write its checkpoint
    withheld: Mapping[str, str] = field(default_factory=dict)  # why, by device


class Catalog:
    """Never changes once made, so threads may read it.

    Some names are known only after a scan. Of two kinds that have the same one, the first keeps it.
    """

    def __init__(
        self,
        statuses: Sequence[KindStatus] = (),
        emptied: Mapping[str, Mapping[str, ClassicResource]] | None = None,
    ) -> None:
        """`emptied` has, by kind and by name, more resources whose lists are to be repeated."""
        self.clashes: dict[str, list[str]] = defaultdict(list)  # by kind: the names that it lost
        self.classic: dict[str, ServedResource] = {}
        self.withheld: dict[str, str] = {}  # why, by device
        self._devices: dict[str, dict[str, KnownDevice]] = {}  # by driver, then by name
        self._kinds = {status.key: status.kind for status in statuses}
        for status in statuses:
            self.withheld |= status.offer.withheld
            self._add_devices(status)
            if status.offered_on(Route.CLASSIC):
                self._add_classic(status, status.offer.classic)
            elif status.withheld:
                self._add_classic(status, status.withheld.emptied, emptied=True)
        for status in statuses:
            for name, resource in (emptied or {}).get(status.key, {}).items():
                if name in self.classic:
                    self.classic[name] = replace(self.classic[name], emptied=True)
                else:
                    self._add_classic(status, [resource], emptied=True)

    def find(self, driver: str, name: str) -> KnownDevice | None:
        """The device that an allocated name stands for, in either form of a shared device."""
        known = self._devices.get(driver, {})
        if name in known:
            return known[name]
        whole = known.get(device_of_slot(name) or "")
        return whole if whole and whole.device.shared else None

    def kinds(self, driver: str) -> dict[str, Kind]:
        return {key: kind for key, kind in self._kinds.items() if kind.driver == driver}

    def published(self, driver: str) -> list[Device]:
        return [known.device for known in self._devices.get(driver, {}).values() if known.published]

    def _add_devices(self, status: KindStatus) -> None:
        driver, published = status.kind.driver, status.offered_on(Route.DRA)
        known = self._devices.setdefault(driver, {})
        for device in status.offer.devices:
            rival = self.find(driver, device.name)
            if not rival and device.shared:
                slots = (known[name] for name in known if device_of_slot(name) == device.name)
                rival = next(slots, None)
            if rival:
                clash = f"{rival.key} has the name {device.name}: rename it"
                self.clashes[status.key].append(clash)
                continue
            withheld = status.offer.withheld.get(device.name)
            offered = published and device.claimable and not withheld
            known[device.name] = KnownDevice(
                status.key, status.kind, device, offered, status.settings.one_route, withheld
            )

    def _add_classic(
        self, status: KindStatus, resources: Iterable[ClassicResource], *, emptied: bool = False
    ) -> None:
        """A withheld device is listed as unhealthy, so that its holder's CDI name stays."""
        devices = {device.name: device for device in status.offer.devices}
        for name in devices.keys() & status.offer.withheld.keys():
            problem = devices[name].problem or status.offer.withheld[name]
            devices[name] = replace(devices[name], problem=problem)
        for resource in resources:
            if resource.name in self.classic:
                self.clashes[status.key].append(f"another kind serves {resource.name}: rename it")
            elif any(resource.socket == other.resource.socket for other in self.classic.values()):
                self.clashes[status.key].append(f"{resource.name} has another's socket: rename it")
            else:
                own = {name: devices[name] for name in dict.fromkeys(resource.ids.values())}
                self.classic[resource.name] = ServedResource(
                    status.key, status.kind, resource, own, emptied, status.offer.withheld
                )
