"""The lines of /readyz."""

from dra_driver.agent.classic.plugin import ClassicPlugin
from dra_driver.agent.dra.slot_limits import fewer_slots_note
from dra_driver.agent.inventory.scanner import KindStatus
from dra_driver.agent.reports.components import Components
from dra_driver.infra.probes import Check
from dra_driver.model.trouble import Trouble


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
    if status.withheld:
        detail = f"withheld from the {status.settings.serve} route: {status.withheld.reason}"
    driver = components.drivers.get(status.kind.driver)
    limited = driver.devices_with_fewer_slots if driver else []
    healthy = (device.name for device in status.offer.devices if not device.problem)
    if names := [name for name in healthy if name in limited]:
        detail += f"; {fewer_slots_note(names)}"
    return Check(status.key, detail, status.offer.ready, status.trouble)


def _classic_check(plugin: ClassicPlugin) -> Check:
    if plugin.standing_by:
        detail = "standing by while another plugin serves it"
        return Check(plugin.name, detail, trouble=Trouble("displaced", detail))
    detail = "registered" if plugin.registered else "not registered with the kubelet"
    return Check(plugin.name, detail, plugin.registered)
