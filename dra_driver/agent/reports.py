"""What the agent says of itself: the lines of /readyz, its gauges, and Events on its Node."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args

from prometheus_client.core import GaugeMetricFamily

from dra_driver.agent.classic.plugin import ClassicPlugin, ClassicShim
from dra_driver.agent.dra.driver import Driver
from dra_driver.agent.dra.slices import fewer_slots_note
from dra_driver.agent.events import Notice
from dra_driver.agent.free_slots import FreeSlots
from dra_driver.agent.instance import Instance
from dra_driver.agent.inventory.inventory import Inventory
from dra_driver.agent.inventory.scanner import KindStatus
from dra_driver.domains.artifacts.cache import MANIFEST, Item, State
from dra_driver.domains.held import HeldDomains
from dra_driver.model.checks import Check
from dra_driver.model.devices import Route, Trouble
from dra_driver.model.errors import first_few
from dra_driver.model.reasons import DEVICES_ANNOTATION, KIND_ANNOTATION, Reason

_SEE_MORE = "the agent's log and `doctor` say more"
_MAX_NAMES = 8


@dataclass
class Components:
    inventory: Inventory
    drivers: Mapping[str, Driver]
    classic: ClassicShim
    domains: HeldDomains
    instance: Instance
    free_slots: FreeSlots
    config_rejected: bool = False  # at the last reload


def checks(components: Components) -> list[Check]:
    """A node with no hardware is ready: it must not hold up a roll-out."""
    unserved = components.inventory.catalog.classic.keys() - components.classic.plugins.keys()
    return [
        *(Check(key, "not scanned yet", ok=False) for key in components.inventory.unscanned),
        *(_kind_check(status, components) for status in components.inventory.statuses),
        *(driver.check() for driver in components.drivers.values()),
        *(_classic_check(plugin) for plugin in components.classic.plugins.values()),
        *(
            Check(name, "not served yet", ok=False)
            for name in unserved
            if components.instance.leads
        ),
    ]


def _kind_check(status: KindStatus, components: Components) -> Check:
    detail = status.offer.note or "scanned"
    public = _public_summary(status)
    if status.offer.withheld and status.trouble:
        detail = status.trouble.message
    if status.withheld:
        detail = f"withheld from the {status.settings.serve} route: {status.withheld.reason}"
    driver = components.drivers.get(status.kind.driver)
    limited = driver.devices_with_fewer_slots if driver else []
    healthy = (device.name for device in status.offer.devices if not device.problem)
    if names := [name for name in healthy if name in limited]:
        detail += f"; {fewer_slots_note(names)}"
        public += f"; {fewer_slots_note(names)}"
    reason = Reason.FEWER_SLOTS if names else None
    return Check(
        status.key, detail, status.offer.ready, status.trouble, public=public, reason=reason
    )


def _public_summary(status: KindStatus) -> str:
    """Fixed words, or a built-in kind's note on its hardware and config.

    Errors, devices' problems, reasons for withholding and other packages' notes may name anything.
    A built-in kind that only gives edits keeps nothing of any claim, so its errors are safe too.
    """
    if status.withheld:
        return f"withheld from the {status.settings.serve} route: {_SEE_MORE}"
    is_built_in = type(status.kind).__module__.startswith("dra_driver.kinds.")
    if status.failed and not (is_built_in and status.kind.edits_only):
        return f"failed: {_SEE_MORE}"
    if is_built_in and status.offer.note:
        return status.offer.note
    return f"{status.trouble.cause}: {_SEE_MORE}" if status.trouble else "scanned"


def _classic_check(plugin: ClassicPlugin) -> Check:
    if plugin.standing_by:
        detail = "standing by while another plugin serves it"
        return Check(plugin.name, detail, trouble=Trouble("displaced", detail))
    detail = "registered" if plugin.registered else "not registered with the kubelet"
    return Check(plugin.name, detail, plugin.registered)


def gauges(components: Components) -> Iterator[GaugeMetricFamily]:
    statuses, drivers = components.inventory.statuses, components.drivers.values()
    devices = {
        (status.key, health): sum(bool(device.problem) == ill for device in status.offer.devices)
        for status in statuses
        for health, ill in (("healthy", False), ("unhealthy", True))
    }
    ready = {status.key: status.offer.ready for status in statuses}
    claims = {driver.name: driver.claims_held for driver in drivers}
    registered = {(Route.DRA, driver.name): driver.registered for driver in drivers} | {
        (Route.CLASSIC, name): plugin.registered
        for name, plugin in components.classic.plugins.items()
        if not plugin.standing_by
    }
    published = {driver.name: driver.published for driver in drivers}
    yield _gauge("devices", "Devices found. A shared one counts once.", devices, "kind", "health")
    yield _gauge("kind_ready", "0 if the kind is stopped, as by its own config.", ready, "kind")
    yield _gauge("claims", "Claims that are prepared on this node.", claims, "driver")
    yield _gauge("domains", "Domains that this node watches.", {(): components.domains.watched})
    yield from _artifact_gauges(components.domains.artifacts.space.items())
    yield _gauge("registered", "1 if the kubelet has the name.", registered, "route", "name")
    yield _gauge("slices_published", "1 if the slices are current.", published, "driver")
    yield _gauge(
        "leader", "1 if this agent publishes and cleans up.", {(): components.instance.leads}
    )
    yield _gauge(
        "config_rejected", "1 if the last reload failed.", {(): components.config_rejected}
    )


async def slow_gauges(components: Components) -> list[GaugeMetricFamily]:
    free, text = await components.free_slots.count(), "Further uses that devices have room for."
    return [_gauge("free_slots", text, free, "kind", "route", "resource")]


def _artifact_gauges(items: Sequence[Item]) -> Iterator[GaugeMetricFamily]:
    items = [item for item in items if item.key.form != MANIFEST]
    by_state = {state: [item for item in items if item.state == state] for state in get_args(State)}
    counts = {state: len(members) for state, members in by_state.items()}
    sizes = {
        state: sum(item.bytes_on_disk for item in members) for state, members in by_state.items()
    }
    yield _gauge("artifacts", "Artifacts on this node.", counts, "state")
    yield _gauge("artifact_bytes", "What they take on the disk.", sizes, "state")


def _gauge(
    name: str, text: str, values: Mapping[Any, int | None], *labels: str
) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"dra_driver_{name}", text, labels=labels)
    for key, value in values.items():
        if value is not None:
            family.add_metric(key if isinstance(key, tuple) else [str(key)], value)
    return family


def notices(components: Components) -> Iterator[Notice]:
    for driver in components.drivers.values():
        yield from driver.notices()
    for status in components.inventory.statuses:
        yield from _ill_health(status)


def _ill_health(status: KindStatus) -> Iterator[Notice]:
    """One notice for each cause, however many devices it reaches."""
    by_problem = defaultdict(list)
    for device in status.offer.devices:
        if device.problem:
            by_problem[device.problem].append(device.name)
    for problem, names in by_problem.items():
        devices = first_few(names, _MAX_NAMES)
        first = ",".join(sorted(names)[:_MAX_NAMES])
        annotations = {KIND_ANNOTATION: status.key, DEVICES_ANNOTATION: first}
        yield Notice(Reason.DEVICE_UNHEALTHY, f"{status.key} {devices}: {problem}", annotations)
