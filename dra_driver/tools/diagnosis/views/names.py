"""The driver names and classic resource names that belong to this project's kinds."""

from collections.abc import Iterable
from functools import cache

from dra_driver.kinds.registry import load_all_kinds
from dra_driver.model.names import Json
from dra_driver.tools.diagnosis.agent_pods import known_kinds_on

_MIG_PREFIX = "nvidia.com/mig-"  # The rest of the name is a profile, which the hardware decides.


@cache
def our_drivers() -> frozenset[str]:
    return frozenset(kind.driver for kind in load_all_kinds().values())


class ClassicNames:
    """The built-in names, and those that the config of these agents or pod templates adds."""

    def __init__(self, agents: Iterable[Json]) -> None:
        self._kinds = {
            name: kind.attributes["kind"]
            for agent in (None, *agents)
            for kind in known_kinds_on(agent)
            for name in kind.classic_names
        }

    def kind_of(self, resource: str) -> str | None:
        """Return the `kind` attribute of the resource's devices, or None if it is not ours."""
        return self._kinds.get(resource, "mig" if resource.startswith(_MIG_PREFIX) else None)
