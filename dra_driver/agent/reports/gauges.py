"""The agent's present state as Prometheus gauges, read at each scrape."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, get_args

from prometheus_client.core import GaugeMetricFamily

from dra_driver.agent.reports.components import Components
from dra_driver.domains.artifacts.cache import Item, State
from dra_driver.model.devices import Route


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
    yield from _artifact_gauges(components.domains.artifacts.cache.items())
    yield _gauge("registered", "1 if the kubelet has the name.", registered, "route", "name")
    yield _gauge("slices_published", "1 if the slices are current.", published, "driver")
    yield _gauge(
        "leader", "1 if this agent publishes and cleans up.", {(): components.instance.leads}
    )
    yield _gauge(
        "config_rejected", "1 if the last reload failed.", {(): components.config_rejected}
    )


def _artifact_gauges(items: Sequence[Item]) -> Iterator[GaugeMetricFamily]:
    by_state = {state: [item for item in items if item.state == state] for state in get_args(State)}
    counts = {state: len(members) for state, members in by_state.items()}
    sizes = {state: sum(item.reserved for item in members) for state, members in by_state.items()}
    yield _gauge("artifacts", "Artifacts on this node.", counts, "state")
    yield _gauge("artifact_bytes", "What they count for against the limits.", sizes, "state")


def _gauge(
    name: str, text: str, values: Mapping[Any, int | None], *labels: str
) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"dra_driver_{name}", text, labels=labels)
    for key, value in values.items():
        if value is not None:
            family.add_metric(key if isinstance(key, tuple) else [str(key)], value)
    return family
