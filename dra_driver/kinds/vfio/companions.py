"""Functions that share the IOMMU group of another entry's device, such as a GPU's audio.

KubeVirt asks for each function by its own classic name, and the kubelet would give those to
different pods. So only the leader's name gives the group, along with its companions' variables.
A companion's name has ids, so that the pod can be scheduled, but those give nothing.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from dra_driver.kinds.vfio.groups import SeenGroup
from dra_driver.sdk import DriverError, Node


class Companions:
    def __init__(
        self, groups: Mapping[str, SeenGroup], resources: Mapping[str, str | None]
    ) -> None:
        """`groups` are by device name, and `resources` are the entries' classic names."""
        self._groups, self._resources = groups, resources
        # An entry that has devices of its own gets no such ids: a pod could be given either.
        leaders = {seen.entry for seen in groups.values()}
        self._served = {
            name: resource
            for name, resource in resources.items()
            if resource and name not in leaders
        }

    def addresses(self, seen: SeenGroup) -> dict[str, str]:
        """Return those of a group's companions, by classic name."""
        served = self._served
        return {
            served[name]: address for name, address in seen.companions.items() if name in served
        }

    def groups_with(self, resource: str) -> dict[str, SeenGroup]:
        return {key: seen for key, seen in self._groups.items() if resource in self.addresses(seen)}

    def notes(self, *, for_claims: bool) -> Iterator[str]:
        """One for each pair of entries, however many groups they share."""
        pairs = {(name, s.entry): s for s in self._groups.values() for name in s.companions}
        for (name, leader), seen in pairs.items():
            own, leaders = self._resources.get(name), self._resources[leader]
            fact = (
                f"{seen.companions[name]} of entry {name} shares IOMMU group {seen.ids[0]} "
                f"with entry {leader}"
            )
            if for_claims:
                yield f"{fact}, and is no device of its own: ask only for {leader}, which has both"
            elif name in self._served:
                yield f"{fact}: {own} gives no device unless the container asks for {leaders} too"
            else:
                yield (
                    f"{fact}, and is left out of {own}, which has whole groups too: to pass it to "
                    "KubeVirt, list it by address under a name and classicName of its own"
                )

    def still_held(self, node: Node) -> Iterator[tuple[str, str]]:
        """Yield each device that a pod has under a companion's name alone, and why it must wait.

        KubeVirt gives the group for any of its names, and a name may have been a leader's before.
        """
        by_node = {f"/dev/vfio/{s.ids[0]}": key for key, s in self._groups.items() if s.companions}
        holds = node.classic_checkpoint() if by_node else ()
        held = {(hold.resource, hold.device_id) for hold in holds}
        for hold in holds:
            path = f"/dev/vfio/{hold.device_id}"
            if path not in hold.nodes or not (key := by_node.get(path)):
                continue
            if (self._resources[self._groups[key].entry], hold.device_id) not in held:
                with suppress(DriverError, OSError):
                    node.classic_ids_held(hold.resource)  # makes the kubelet forget ended pods
                yield key, f"a pod has {path} as {hold.resource}: it is offered once that has ended"
