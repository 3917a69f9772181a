"""What `devices` shows: each device with its routes and health, and each kind's word on itself."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from dra_driver.agent.classic.plugin import rival_of
from dra_driver.agent.config import DriverConfig
from dra_driver.agent.inventory.catalog import Catalog
from dra_driver.agent.inventory.scanner import KindStatus
from dra_driver.model.devices import ClassicResource, Route, Version


@dataclass(frozen=True)
class OfferedDevice:
    name: str
    kind: str  # the attribute, on which DeviceClasses select
    driver: str
    routes: list[Route]
    classic: dict[str, int]  # how many ids it has under each classic name
    shared: bool
    healthy: bool
    problem: str | None
    attributes: Mapping[str, str | int | bool]


@dataclass(frozen=True)
class KindSummary:
    name: str  # its key in the config
    devices: int
    offered: int  # those that are healthy, and on some route
    note: str
    withheld: Mapping[str, str]  # why, by device


@dataclass(frozen=True)
class Offers:
    node: str
    devices: list[OfferedDevice]
    kinds: list[KindSummary]


def offers(config: DriverConfig, statuses: list[KindStatus], *, dra: bool) -> Offers:
    """`dra` is False only for a cluster that is known to lack it."""
    catalog, devices, kinds = Catalog(statuses), [], []
    for status in statuses:
        served, notes = [], []
        for entry in catalog.classic.values():
            if entry.key == status.key and not entry.emptied:
                if rival := _rival(entry.resource, config.classic_dir):
                    notes.append(
                        f"standing by for {entry.resource.name}: another plugin answers on {rival}"
                    )
                else:
                    served.append(entry.resource)
        own = list(_devices(status, catalog if dra else Catalog(), served))
        devices += own
        kinds.append(_summary(status, own, notes, dra=dra))
    return Offers(config.node_name, devices, kinds)


def _rival(resource: ClassicResource, directory: Path) -> Path | None:
    with suppress(PermissionError):
        return rival_of(resource, directory)
    return None


def _devices(
    status: KindStatus, catalog: Catalog, served: list[ClassicResource]
) -> Iterator[OfferedDevice]:
    counts = {resource.name: Counter(resource.ids.values()) for resource in served}
    for device in status.offer.devices:
        entry, routes = catalog.find(status.kind.driver, device.name), []
        classic = {name: ids[device.name] for name, ids in counts.items() if device.name in ids}
        if device.name in status.offer.withheld:
            classic = {}
        if entry and entry.key == status.key and entry.published:
            routes.append(Route.DRA)
        if classic:
            routes.append(Route.CLASSIC)
        yield OfferedDevice(
            name=device.name,
            kind=device.kind,
            driver=status.kind.driver,
            routes=routes,
            classic=classic,
            shared=device.shared is not None,
            healthy=not device.problem,
            problem=device.problem,
            attributes={
                key: str(value) if isinstance(value, Version) else value
                for key, value in device.attributes.items()
            },
        )


def _summary(
    status: KindStatus, devices: list[OfferedDevice], rivals: list[str], *, dra: bool
) -> KindSummary:
    withheld = status.offer.withheld
    notes = [status.offer.note or ("" if devices or withheld else "no devices were found"), *rivals]
    if status.withheld:
        notes.append(f"withheld from the {status.settings.serve} route: {status.withheld.reason}")
    elif devices and not (dra or rivals or withheld or any(device.routes for device in devices)):
        notes.append("it needs DRA, which the cluster does not serve")
    offered = sum(1 for device in devices if device.healthy and device.routes)
    return KindSummary(status.key, len(devices), offered, "; ".join(filter(None, notes)), withheld)
