"""Runs one kind's scans and checks what they return, so that its failure or hang is its own."""

import asyncio
import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TypeVar

from dra_driver.infra.signals import Signal, ticks
from dra_driver.infra.tasks import Tasks
from dra_driver.infra.threads import may_hang
from dra_driver.kinds.registry import KindConfig
from dra_driver.model.devices import (
    CdiSpec,
    ClassicCdi,
    ClassicResource,
    Device,
    Offer,
    Route,
    Trouble,
)
from dra_driver.model.edits import Edits
from dra_driver.model.errors import DriverError, describe, quoted
from dra_driver.model.names import is_file_name, is_text
from dra_driver.sdk.interface import Grant, Kind, Node
from dra_driver.sdk.settings import KindSettings, is_classic_name

T = TypeVar("T")
log = logging.getLogger(__name__)

_TIMEOUT = 10.0
_MAX_WITHHELD_SHOWN = 3
_KUBELETS_FILES = ("kubelet.sock", "kubelet_internal_checkpoint")
_CDI_KIND = re.compile(r"[A-Za-z][-.\w]*/[A-Za-z][-.\w]*", re.ASCII)


@dataclass(frozen=True)
class Withheld:
    """Why an exclusive kind is offered on neither route."""

    reason: str
    emptied: tuple[ClassicResource, ...] = ()  # served with no ids meanwhile
    rival: str | None = None  # one of its classic names, for which another plugin answers


@dataclass(frozen=True)
class KindStatus:
    """An offer, with the instance that made it and so can give its edits."""

    key: str
    kind: Kind
    settings: KindSettings
    offer: Offer
    withheld: Withheld | None = None
    failed: bool = False  # the offer is the last good one, and its note has the error
    error: Exception | None = field(default=None, compare=False)  # unless the scan timed out

    def offered_on(self, route: Route) -> bool:
        return self.settings.serves(route) and not self.withheld

    @property
    def trouble(self) -> Trouble | None:
        offer = self.offer
        if self.failed or not offer.ready or any(device.problem for device in offer.devices):
            codes = {device.problem_code for device in offer.devices if device.problem_code}
            return Trouble("unhealthy", _summary(offer), problem_codes=tuple(sorted(codes)))
        if not offer.devices:
            return Trouble("absent", _summary(offer))
        if self.withheld:
            return Trouble("withheld", self.withheld.reason, self.withheld.rival)
        kept_back = any(device.name in offer.withheld for device in offer.devices)
        return Trouble("withheld", _summary(offer)) if kept_back else None


class Unstarted(Kind):
    """Stands in for a kind of which there is no instance."""

    settings_schema = KindSettings

    def __init__(self, kind: type[Kind]) -> None:
        vars(self).update(driver=kind.driver, classic_names=kind.classic_names)

    def scan(self) -> Offer:
        return Offer()

    def edits(self, device: Device, grant: Grant) -> Edits:
        return Edits()


class Scanner:
    def __init__(
        self,
        key: str,
        config: KindConfig,
        make_node: Callable[[str, Callable[[], None]], Node],
        changed: Callable[[], None],
        earlier: KindStatus | None = None,
    ) -> None:
        self.key, self.config = key, config
        self.status = earlier  # across a reload, the old offer stands until the first scan
        self.wake = Signal()
        self._changed = changed
        loop = asyncio.get_running_loop()

        def rescan() -> None:
            if not loop.is_closed():
                loop.call_soon_threadsafe(self.wake.notify)

        self._node = make_node(config.kind.driver, rescan)
        self._kind: Kind | None = None

    def start_kind(self) -> Kind:
        """Return the kind's instance. Until there is one, each call tries to make it."""
        if self._kind is None:
            with _no_exit():
                self._kind = self.config.kind(self.config.settings, self._node)
        return self._kind

    async def run(self) -> None:
        async with Tasks() as tasks:
            async for _ in ticks(self.wake):
                if kind := self._started():
                    tasks.start(f"watch for {self.key}'s changes", self._watch)
                    await asyncio.sleep(0)  # so that the watch misses nothing that the scan sees
                    await self._scan(kind)

    async def scan_once(self) -> None:
        if kind := self._started():
            await self._scan(kind, give_up=True)

    def _started(self) -> Kind | None:
        try:
            return self.start_kind()
        except Exception as error:
            self._failed(f"can't start: {describe(error)}", error)
            return None

    async def _watch(self) -> None:
        with _no_exit():
            await self.start_kind().watch()

    async def _scan(self, kind: Kind, *, give_up: bool = False) -> None:
        """A scan that times out has failed. Unless it is given up, its late answer still counts."""

        def find() -> Offer:
            with _no_exit():
                return checked(kind.scan())

        scan = may_hang(find)
        try:
            if not (await asyncio.wait([scan], timeout=_TIMEOUT))[0]:
                self._failed(f"scan failed: no answer from the hardware in {_TIMEOUT:.0f} s")
                if give_up:
                    return
            self._report(KindStatus(self.key, kind, self.config.settings, await scan))
        except Exception as error:
            self._failed(f"scan failed: {describe(error)}", error)
        finally:
            scan.cancel()  # or one that fails as the agent stops is logged with a traceback

    def _failed(self, note: str, error: Exception | None = None) -> None:
        """Devices that can't be judged are unhealthy. They don't vanish: pods may hold them."""
        note, settings = note.encode(errors="replace").decode(), self.config.settings
        kind = self._kind or Unstarted(self.config.kind)
        last = self.status or KindStatus(self.key, kind, settings, Offer())
        if isinstance(last.kind, Unstarted) and self._kind:
            last = replace(last, kind=self._kind)
        if note != last.offer.note:
            bug = None if isinstance(error, DriverError) else error
            log.error("%s: %s", self.key, note, exc_info=bug)
        devices = tuple(replace(one, problem=note, problem_code=None) for one in last.offer.devices)
        offer = replace(last.offer, devices=devices, note=note)
        status = replace(last, settings=settings, offer=offer, failed=True, error=error)
        self._report(status, quiet=True)

    def _report(self, status: KindStatus, *, quiet: bool = False) -> None:
        before, self.status = self.status, status
        if status == before:
            return
        offer = status.offer
        if not quiet and (before is None or _summary(before.offer) != _summary(offer)):
            well = offer.devices and not any(device.problem for device in offer.devices)
            log.log(logging.INFO if well else logging.WARNING, "%s: %s", self.key, _summary(offer))
        self._changed()


@contextmanager
def _no_exit() -> Iterator[None]:
    try:
        yield
    except SystemExit as attempt:
        raise DriverError(f"it called sys.exit({attempt.code!r})") from None


def _summary(offer: Offer) -> str:
    problems = dict.fromkeys(device.problem for device in offer.devices if device.problem)
    healthy = sum(1 for device in offer.devices if not device.problem)
    count = f"{healthy} of {len(offer.devices)} devices healthy" if offer.devices else ""
    reasons = [problem for problem in problems if problem not in offer.note]
    withheld = [f"{name} is withheld: {reason}" for name, reason in offer.withheld.items()]
    if len(withheld) > _MAX_WITHHELD_SHOWN:
        withheld[_MAX_WITHHELD_SHOWN:] = ["`dra-driver devices` lists the other withheld ones"]
    return "; ".join(filter(None, [count, offer.note, *reasons, *withheld])) or "no devices"


def checked(offer: object) -> Offer:
    """Return the offer, or raise DriverError. Each Device has checked itself."""
    if not isinstance(offer, Offer):
        raise DriverError(f"scan should return an Offer, not {quoted(offer)}")
    names = [device.name for device in _list_of(Device, offer.devices, "Offer.devices")]
    resources = _list_of(ClassicResource, offer.classic, "Offer.classic")
    for resource in resources:
        _check_resource(resource, set(names))
    _check_distinct(names, "devices have the name")
    _check_distinct((resource.name for resource in resources), "classic resources have the name")
    _check_distinct((resource.socket for resource in resources), "classic resources use the socket")
    _check_texts(offer.withheld, "Offer.withheld")
    if not (is_text(offer.note) and isinstance(offer.ready, bool)):
        raise DriverError("Offer.note should be a string, and Offer.ready True or False")
    return offer


def _check_resource(resource: ClassicResource, devices: set[str]) -> None:
    name = resource.name
    if not (isinstance(name, str) and is_classic_name(name)):
        raise DriverError(
            f"classic name {quoted(name)} should be like example.com/fuse, "
            "in a domain that is outside kubernetes.io and does not start with requests."
        )
    for socket in (resource.socket, *_list_of(str, resource.rival_sockets, "rival_sockets")):
        if not _is_file(socket) or socket in _KUBELETS_FILES:
            raise DriverError(f"{name}: socket {quoted(socket)} should be a file name of its own")
    _check_texts(resource.ids, f"the ids of {name}")
    for device_id, device in resource.ids.items():
        if device not in devices:
            raise DriverError(
                f"{name}: id {quoted(device_id)} names the device {quoted(device)}, "
                "which the offer lacks: list that device, or drop the id"
            )
    own = _list_of(ClassicCdi, [resource.cdi] if resource.cdi else [], f"the cdi of {name}")
    for spec in (*own, *_list_of(CdiSpec, resource.specs, f"the specs of {name}")):
        if not (
            _is_file(spec.file) and isinstance(spec.kind, str) and _CDI_KIND.fullmatch(spec.kind)
        ):
            raise DriverError(
                f"{name}: CDI kind {quoted(spec.kind)} should be like example.com/fuse, "
                f"and its file {quoted(spec.file)} a name with no directory"
            )


def _is_file(name: object) -> bool:
    return isinstance(name, str) and is_file_name(name)


def _list_of(wanted: type[T], given: object, what: str) -> list[T]:
    if isinstance(given, tuple | list) and all(isinstance(item, wanted) for item in given):
        return list(given)
    raise DriverError(f"{what} should be a tuple of {wanted.__name__}, not {quoted(given)}")


def _check_texts(given: object, what: str) -> None:
    if not (isinstance(given, Mapping) and all(map(is_text, (*given, *given.values())))):
        raise DriverError(f"{what} should map strings to strings")


def _check_distinct(names: Iterable[str], what: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise DriverError(f"{count} {what} {name}: give each its own")
