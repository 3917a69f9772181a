"""The lines of /readyz."""

from dra_driver.agent.reports.parts import Parts
from dra_driver.inventory.scanner import Findings
from dra_driver.kubelet.classic import ClassicPlugin
from dra_driver.model.trouble import Trouble
from dra_driver.probes import Check


def checks(parts: Parts) -> list[Check]:
    """A node with no hardware is ready: it must not hold up a roll-out."""
    unserved = parts.inventory.catalog.classic.keys() - parts.classic.plugins.keys()
    return [
        *(Check(key, "not scanned yet", ok=False) for key in parts.inventory.unscanned),
        *(_kind_check(found) for found in parts.inventory.findings),
        *(driver.check() for driver in parts.drivers.values()),
        *(_classic_check(plugin) for plugin in parts.classic.plugins.values()),
        *(Check(name, "not served yet", ok=False) for name in unserved if parts.instance.leads),
    ]


def _kind_check(found: Findings) -> Check:
    detail = found.offer.note or "scanned"
    if found.withheld:
        detail = f"withheld from the {found.settings.serve} route: {found.withheld.reason}"
    return Check(found.key, detail, found.offer.ready, found.trouble)


def _classic_check(plugin: ClassicPlugin) -> Check:
    if plugin.standing_by:
        detail = "standing by while another plugin serves it"
        return Check(plugin.name, detail, trouble=Trouble("displaced", detail))
    detail = "registered" if plugin.registered else "not registered with the kubelet"
    return Check(plugin.name, detail, plugin.registered)
