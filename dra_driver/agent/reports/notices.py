"""What is wrong with this node, in the words of an Event."""

from collections import defaultdict
from collections.abc import Iterator

from dra_driver.agent.inventory.scanner import KindStatus
from dra_driver.agent.reports.components import Components
from dra_driver.infra.cluster.events import Notice
from dra_driver.model.wording import first_few

_MAX_NAMES = 8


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
        yield Notice("DeviceUnhealthy", f"{status.key} {devices}: {problem}")
