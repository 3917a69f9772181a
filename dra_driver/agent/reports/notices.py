"""What is wrong with this node, in the words of an Event."""

from collections import defaultdict
from collections.abc import Iterator

from dra_driver.agent.reports.parts import Parts
from dra_driver.cluster.events import Notice
from dra_driver.inventory.scanner import Findings
from dra_driver.model.wording import first_few

_MOST_NAMES = 8


def notices(parts: Parts) -> Iterator[Notice]:
    for driver in parts.drivers.values():
        yield from driver.notices()
    for found in parts.inventory.findings:
        yield from _ill_health(found)


def _ill_health(found: Findings) -> Iterator[Notice]:
    """One notice for each cause, however many devices it reaches."""
    by_problem = defaultdict(list)
    for device in found.offer.devices:
        if device.problem:
            by_problem[device.problem].append(device.name)
    for problem, names in by_problem.items():
        devices = first_few(names, _MOST_NAMES)
        yield Notice("DeviceUnhealthy", f"{found.key} {devices}: {problem}")
