from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import count

from dra_driver.kinds.nitro.cpu_list import as_ranges
from dra_driver.kinds.nitro.description import CPU_DESCRIPTION, CPUS, CPUS_SOCKET
from dra_driver.kinds.nitro.pool import read_pool
from dra_driver.model.devices import ClassicResource, Device, Offer
from dra_driver.model.edits import Edits
from dra_driver.model.names import as_variable
from dra_driver.sdk.interface import Grant, Kind, Node
from dra_driver.sdk.roster import Roster, Seen, classic_ids
from dra_driver.sdk.settings import ExclusiveSettings


class Core(Seen):
    cpus: tuple[int, ...]  # in the order of `ids`
    numa_node: int | None


class NitroCpuKind(Kind):
    """A device is a whole core, and a classic id is one of its threads."""

    description = CPU_DESCRIPTION
    settings_schema = ExclusiveSettings
    edits_only = True

    def __init__(self, settings: ExclusiveSettings, node: Node) -> None:
        self._host = node.host
        self._roster = Roster(node, "nitro-cores", Core, CPUS)
        self._cores: dict[str, Core] = {}

    def scan(self) -> Offer:
        pool = read_pool(self._host)
        present = self._numbered(
            {
                f"nitro-core-{cpus[0]}": Core(cpus=cpus, numa_node=numa_node)
                for cpus, numa_node in pool.cores.items()
            }
        )
        gone = self._roster.update(present)
        every = present | gone
        self._cores |= every
        ids = dict(sorted(classic_ids(every).items(), key=lambda item: (len(item[0]), item[0])))
        return Offer(
            tuple(_device(name, core, name in gone) for name, core in every.items()),
            (ClassicResource(CPUS, CPUS_SOCKET, ids, has_preference=True),),
            pool.note,
        )

    def edits(self, device: Device, grant: Grant) -> Edits:
        own = {as_variable(device.name): _listed(self._cores[device.name].cpus)}
        return Edits(env=own if grant.claim else {})

    def variables(self, grant: Grant) -> Mapping[str, str]:
        cpus = [
            cpu
            for core in (self._cores[device.name] for device in grant.devices)
            for cpu_id, cpu in zip(core.ids, core.cpus, strict=True)
            if grant.claim or cpu_id in grant.ids
        ]
        return {"NITRO_ENCLAVES_CPUS": str(len(cpus)), "NITRO_ENCLAVES_CPU_IDS": _listed(cpus)}

    def prefer(
        self,
        resource: ClassicResource,
        available: Sequence[str],
        required: Sequence[str],
        size: int,
    ) -> Sequence[str]:
        """Finish the required cores, then take whole ones from the NUMA node that fits best."""
        needed, free = set(required), {*available, *required}
        cores = [self._cores[name] for name in dict.fromkeys(resource.ids.values())]
        whole = [core for core in cores if free.issuperset(core.ids)]
        begun = {core.numa_node for core in cores if needed.intersection(core.ids)}
        room = Counter(core.numa_node for core in whole for _ in core.ids)

        def rank(core: Core) -> tuple[object, ...]:
            """Lowest first, and False is below True."""
            threads = room[core.numa_node]
            return (
                needed.isdisjoint(core.ids),
                core not in whole,
                core.numa_node not in begun,
                threads < size,
                abs(threads - size),
                core.numa_node or 0,
                core.cpus,
            )

        best = (cpu_id for core in sorted(cores, key=rank) for cpu_id in core.ids if cpu_id in free)
        return list(dict.fromkeys([*required, *best, *available]))[:size]

    def _numbered(self, cores: dict[str, Core]) -> dict[str, Core]:
        """Ids count from 0. When the pool changes, a held one still means the CPU that it did."""
        kept = self._keeping_their_ids(cores).values()
        ids = {
            cpu: cpu_id for core in kept for cpu, cpu_id in zip(core.cpus, core.ids, strict=True)
        }
        taken = set(ids.values())
        spare = (name for n in count() if (name := f"nitro_enclaves_cpus_{n}") not in taken)
        new = sorted(cpu for core in cores.values() for cpu in core.cpus if cpu not in ids)
        ids |= zip(new, spare, strict=False)
        return {
            name: core.model_copy(update={"ids": tuple(ids[cpu] for cpu in core.cpus)})
            for name, core in cores.items()
        }

    def _keeping_their_ids(self, cores: dict[str, Core]) -> dict[str, Core]:
        """Of the last scan's cores: the held ones, or all while there is nothing to renumber."""
        earlier = self._roster.recall()
        nothing_new = all(
            name in earlier and earlier[name].cpus == core.cpus for name, core in cores.items()
        )
        gone = earlier.keys() - cores.keys()
        if nothing_new and not gone:
            return earlier
        held = self._roster.held(earlier)
        return earlier if nothing_new and gone <= held.keys() else held


def _device(name: str, core: Core, gone: bool) -> Device:
    attributes = {"threads": len(core.cpus), "firstCpu": core.cpus[0]}
    if core.numa_node is not None:
        attributes["numaNode"] = core.numa_node
    return Device(
        name=name,
        kind="nitro-core",
        attributes=attributes,
        problem=f"CPUs {as_ranges(core.cpus)} have left the enclave pool" if gone else None,
        numa_node=core.numa_node,
    )


def _listed(cpus: Sequence[int]) -> str:
    return ",".join(map(str, sorted(cpus)))
