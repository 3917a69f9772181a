"""The agent's present state as Prometheus gauges, read at each scrape."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from prometheus_client.core import GaugeMetricFamily

from dra_driver.inventory.scanner import Findings
from dra_driver.model.devices import Route


@dataclass(frozen=True)
class Condition:
    findings: list[Findings]
    claims: Mapping[str, int]  # by driver
    domains: int
    registered: Mapping[tuple[Route, str], bool]  # only the names that should be
    published: Mapping[str, bool]  # by driver, for those whose slices are this agent's job
    leads: bool
    config_rejected: bool


def gauges(now: Condition) -> Iterator[GaugeMetricFamily]:
    devices = {
        (found.key, health): sum(bool(device.problem) == ill for device in found.offer.devices)
        for found in now.findings
        for health, ill in (("healthy", False), ("unhealthy", True))
    }
    ready = {found.key: found.offer.ready for found in now.findings}
    yield _gauge("devices", "Devices found. A shared one counts once.", devices, "kind", "health")
    yield _gauge("kind_ready", "0 if the kind is stopped, as by its own config.", ready, "kind")
    yield _gauge("claims", "Claims that are prepared on this node.", now.claims, "driver")
    yield _gauge("domains", "Domains that this node watches.", {(): now.domains})
    yield _gauge("registered", "1 if the kubelet has the name.", now.registered, "route", "name")
    yield _gauge("slices_published", "1 if the slices are current.", now.published, "driver")
    yield _gauge("leader", "1 if this agent publishes and cleans up.", {(): now.leads})
    yield _gauge("config_rejected", "1 if the last reload was refused.", {(): now.config_rejected})


def _gauge(name: str, text: str, values: Mapping[Any, int], *labels: str) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"dra_driver_{name}", text, labels=labels)
    for key, value in values.items():
        family.add_metric(key if isinstance(key, tuple) else [str(key)], value)
    return family
