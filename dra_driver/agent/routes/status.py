"""What the gate would decide, for the commands that look at a node and change nothing."""

from dra_driver.agent.classic.holders import ClassicHolders
from dra_driver.agent.inventory.scanner import KindStatus, Withheld
from dra_driver.agent.routes.records import RouteRecords
from dra_driver.infra.storage.state import DriverState
from dra_driver.model.devices import Route


async def why_withheld(
    found: KindStatus, state: DriverState, holders: ClassicHolders
) -> Withheld | None:
    """Return why a kind that keeps to one route is not offered on it, if the other holds it."""
    if not found.settings.one_route:
        return None
    if found.settings.serves(Route.CLASSIC):
        key = state.kind_key(found.key)
        claims = [state.holds.note(key, uid) or uid for uid in state.holds.holders(key)]
        return Withheld(f"claims still hold it: {', '.join(claims)}") if claims else None
    record = RouteRecords(state).load(found.key)
    if record.open_to_claims:
        return None
    names = {*record.classic, *(resource.name for resource in found.offer.classic)}
    held = await holders.listed(names) or await holders.checkpointed(names)
    pods = sorted({holder.pod for holder in held})
    return Withheld(f"classic pods still hold it: {', '.join(pods)}") if pods else None
