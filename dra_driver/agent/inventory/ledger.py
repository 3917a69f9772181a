"""Keeps hardware to one device, whatever the kind, entry or route. Nothing here does I/O.

Of two devices that overlap, one is offered and the other is withheld. A device is also withheld
while its hardware may still be held through a listing that has been closed.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from string import digits

from dra_driver.agent.inventory.scanner import KindStatus
from dra_driver.model.devices import ClassicResource, Device, Route
from dra_driver.sdk.settings import EntrySettings


@dataclass(frozen=True)
class Listing:
    """One way in which pods get a device. It is stored, so a new field needs a default."""

    key: str  # the kind's
    driver: str
    device: str
    shared: bool
    one_route: bool
    hardware: tuple[str, ...]
    shares: tuple[str, ...]
    resource: str | None = None  # None: through claims
    sockets: tuple[str, ...] = ()  # the resource's own, and then its rivals'
    ids: tuple[str, ...] = ()  # a shared device's are without their numbers

    @classmethod
    def for_claims(cls, key: str, driver: str, device: Device, *, one_route: bool) -> "Listing":
        """A device is hardware in itself, even if its kind says nothing of what is behind it."""
        itself, alone = (f"device/{key}/{device.name}",), device.held_alone and not device.shared
        hardware = (*device.hardware, *(itself if alone else ()))
        shares = (*device.shares, *(() if alone else itself))
        return cls(key, driver, device.name, device.shared is not None, one_route, hardware, shares)

    def as_classic(self, resource: str, sockets: Iterable[str], ids: Iterable[str]) -> "Listing":
        kept = tuple(sorted(set(map(self._stem, ids))))
        return replace(self, resource=resource, sockets=tuple(sockets), ids=kept)

    def has_id(self, device_id: str) -> bool:
        return self._stem(device_id) in self.ids

    @property
    def slot(self) -> object:
        """The scheduler or the kubelet counts the holders of equal slots together."""
        return self.driver, self.device, self.shared, self.resource

    def _stem(self, device_id: str) -> str:
        return device_id.rstrip(digits) if self.shared else device_id


class Ledger:
    """Every listing that is open, or that was and has not been proved free since."""

    def __init__(self) -> None:
        self.open: set[Listing] = set()
        self.closed: dict[Listing, float] = {}  # each with the time at which it was closed
        self.by_slot: dict[object, Listing] = {}  # those that the settings ask for
        self.examined: set[Listing] = set()  # the closed ones that were not found to be free
        self.blocking: dict[Listing, str] = {}  # closed ones, each with a kind that it holds up
        # By kind: the classic names, and their sockets, that it served before there was a ledger.
        self.earlier_names: dict[str, Mapping[str, str]] = {}
        # By kind and by name: the resources to serve empty, so that the kubelet's checkpoint is
        # written again without the ended pods that hold the kind up.
        self.emptied: dict[str, dict[str, ClassicResource]] = {}
        self._shown: set[str] = set()

    def add_closed(self, listings: Iterable[Listing]) -> None:
        """Take in listings that another agent had."""
        self.closed = dict.fromkeys(set(listings) - self.open, 0.0) | self.closed

    def apply(self, statuses: Sequence[KindStatus], too_early: Collection[str]) -> list[KindStatus]:
        """Return the statuses with what is withheld, and take the rest to be open from now on.

        A kind is left out, rather than offered and then changed, if it is new here and either
        waits for a closed listing to be examined, or has a new listing and is `too_early`.
        """
        listings = {status.key: _listings(status) for status in statuses}
        every = [one for by_name in listings.values() for some in by_name.values() for one in some]
        self.by_slot = {listing.slot: listing for listing in every}
        reasons, gated = _overlaps(statuses, listings), {s.key for s in statuses if s.withheld}
        wanted = {one for one in every if not (one.key in gated or one.device in reasons[one.key])}
        self.add_closed(self._under_earlier_names(wanted))
        known = self.open | self.closed.keys()

        self.blocking = {}
        waiting = {listing.key for listing in wanted - known if listing.key in too_early}
        for listing, reason, closed in sorted(_blocked(wanted, known - wanted), key=itemgetter(1)):
            reasons[listing.key].setdefault(listing.device, reason)
            self.blocking[closed] = listing.key
            if closed not in self.examined:
                waiting.add(listing.key)

        self._shown = shown = {key for key in listings if key in self._shown or key not in waiting}
        self.open = {
            one for one in wanted if one.key in shown and one.device not in reasons[one.key]
        }
        now = time.monotonic()
        self.closed = {listing: self.closed.get(listing, now) for listing in known - self.open}
        self.examined &= self.closed.keys()
        return [_with(status, reasons[status.key]) for status in statuses if status.key in shown]

    def _under_earlier_names(self, wanted: Iterable[Listing]) -> Iterator[Listing]:
        exclusive = [listing for listing in wanted if listing.resource and not listing.shared]
        for listing in exclusive:
            for name, socket in self.earlier_names.get(listing.key, {}).items():
                if name != listing.resource:
                    yield replace(listing, resource=name, sockets=(socket,))
        for listing in exclusive:
            self.earlier_names.pop(listing.key, None)


def yields(settings: object) -> bool:
    """An entry of a list, as in `hostDevices`, yields to a kind that was made for the hardware."""
    return isinstance(settings, EntrySettings)


def emptied(resource: str, sockets: Sequence[str]) -> ClassicResource:
    return ClassicResource(resource, sockets[0], ids={}, rival_sockets=tuple(sockets[1:]))


class _Index:
    """Finds overlaps in a time that does not grow with the number of devices."""

    def __init__(self, listings: Iterable[Listing] = ()) -> None:
        # Each is by an identity, and by whether the listing must have that to itself.
        self._at: dict[tuple[str, bool], list[Listing]] = defaultdict(list)
        self._below: dict[tuple[str, bool], list[Listing]] = defaultdict(list)
        for listing in listings:
            self.add(listing)

    def add(self, listing: Listing) -> None:
        for identity, alone in _uses(listing):
            self._at[identity, alone].append(listing)
            for above in _above(identity):
                self._below[above, alone].append(listing)

    def overlapping(self, listing: Listing) -> Iterator[tuple[Listing, str]]:
        """Yield each other listing with an identity of this one that they can't both have."""
        for identity, alone in _uses(listing):
            for other_alone in (True, False) if alone else (True,):
                places = ((place, other_alone) for place in (identity, *_above(identity)))
                found = [other for place in places for other in self._at.get(place, ())]
                for other in (*found, *self._below.get((identity, other_alone), ())):
                    yield other, identity


def _uses(listing: Listing) -> list[tuple[str, bool]]:
    return [(one, True) for one in listing.hardware] + [(one, False) for one in listing.shares]


def _above(identity: str) -> list[str]:
    steps = identity.split("/")
    return ["/".join(steps[:count]) for count in range(2, len(steps))]


def _listings(status: KindStatus) -> dict[str, list[Listing]]:
    """By device name: those that the settings ask for, whether or not the kind is withheld."""
    settings, offer = status.settings, status.offer
    found: dict[str, list[Listing]] = defaultdict(list)
    plain = {
        device.name: Listing.for_claims(
            status.key, status.kind.driver, device, one_route=settings.one_route
        )
        for device in offer.devices
    }
    for device in offer.devices:
        if device.claimable and settings.serves(Route.DRA):
            found[device.name].append(plain[device.name])
    for resource in offer.classic if settings.serves(Route.CLASSIC) else ():
        ids = defaultdict(list)
        for device_id, name in resource.ids.items():
            ids[name].append(device_id)
        sockets = resource.socket, *resource.rival_sockets
        for name, own in ids.items():
            found[name].append(plain[name].as_classic(resource.name, sockets, own))
    return {name: found[name] for name in plain if name in found and name not in offer.withheld}


def _overlaps(
    statuses: Sequence[KindStatus], listings: Mapping[str, Mapping[str, list[Listing]]]
) -> dict[str, dict[str, str]]:
    """Return why each device that overlaps an earlier one is withheld, by kind and by name."""
    index = _Index()
    reasons: dict[str, dict[str, str]] = {}
    for status in sorted(statuses, key=lambda status: yields(status.settings)):
        lost = reasons[status.key] = {}
        # A kind lists a device that has gone for its holder's sake, and knows what took its place.
        ailing = {device.name for device in status.offer.devices if device.problem}
        for name, (listing, *_) in listings[status.key].items():
            for first, identity in index.overlapping(listing):
                if first.key != status.key or ailing.isdisjoint((name, first.device)):
                    lost[name] = (
                        f"kinds.{first.key} offers {_shown(identity)} too, through its device "
                        f"{first.device}: list the hardware only once"
                    )
                    break
            else:
                index.add(listing)
    return reasons


def _blocked(
    wanted: Iterable[Listing], closed: Iterable[Listing]
) -> Iterator[tuple[Listing, str, Listing]]:
    """Yield each wanted listing that has to wait, why, and for which closed one."""
    index = _Index(closed)
    for listing in wanted:
        for earlier, identity in index.overlapping(listing):
            if not _kept_apart(earlier, listing):
                yield listing, _still_held(earlier, identity), earlier


def _kept_apart(closed: Listing, listing: Listing) -> bool:
    """Whether the scheduler, the kubelet or the route gate already sees to it."""
    gated = closed.key == listing.key and closed.one_route and listing.one_route
    other_route = (closed.resource is None) != (listing.resource is None)
    return closed.slot == listing.slot or (gated and other_route)


def _still_held(closed: Listing, identity: str) -> str:
    what = "it" if identity.startswith("device/") else _shown(identity)
    route = f"the classic resource {closed.resource}" if closed.resource else "a claim"
    hint = ", and before Kubernetes 1.32 another has started here" if closed.resource else ""
    return (
        f"{what} may still be held as {closed.device} of kinds.{closed.key}, through {route}: "
        f"it is offered once that pod has ended{hint}"
    )


def _shown(identity: str) -> str:
    return identity.removeprefix("pci/")


def _with(status: KindStatus, reasons: Mapping[str, str]) -> KindStatus:
    withheld = {**status.offer.withheld, **dict(sorted(reasons.items()))}
    return replace(status, offer=replace(status.offer, withheld=withheld)) if reasons else status
