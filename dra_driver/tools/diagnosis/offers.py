"""What `devices` shows: each device with its routes and health, and each kind's word on itself."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from dra_driver.agent.inventory.scanner import KindStatus
from dra_driver.model.devices import Route, Version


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


def offers(node: str, statuses: list[KindStatus], *, dra: bool) -> Offers:
    """`dra` is False only for a cluster that is known to lack it."""
    devices = {status.key: list(_devices(status, dra=dra)) for status in statuses}
    kinds = [_summary(status, devices[status.key], dra=dra) for status in statuses]
    return Offers(node, [device for some in devices.values() for device in some], kinds)


def _devices(status: KindStatus, *, dra: bool) -> Iterator[OfferedDevice]:
    resources = status.offer.classic if status.offered_on(Route.CLASSIC) else ()
    counts = {resource.name: Counter(resource.ids.values()) for resource in resources}
    for device in status.offer.devices:
        classic = {name: ids[device.name] for name, ids in counts.items() if device.name in ids}
        routes = []
        if dra and device.claimable and status.offered_on(Route.DRA):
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


def _summary(status: KindStatus, devices: list[OfferedDevice], *, dra: bool) -> KindSummary:
    withheld = status.offer.withheld
    notes = [status.offer.note or ("" if devices or withheld else "no devices were found")]
    if status.withheld:
        notes.append(f"withheld from the {status.settings.serve} route: {status.withheld.reason}")
    elif devices and not dra and not any(device.routes for device in devices):
        notes.append("it needs DRA, which the cluster does not serve")
    offered = sum(1 for device in devices if device.healthy and device.routes)
    return KindSummary(status.key, len(devices), offered, "; ".join(filter(None, notes)), withheld)
