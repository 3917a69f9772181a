"""AWS Nitro Enclaves: one kind for the right to run an enclave, and one for its CPUs.

The CPUs that are set aside for enclaves are offered as whole cores. Only the list of those CPUs is
essential. Their topology and NUMA nodes are not.
"""

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, groupby
from typing import Annotated, ClassVar

from pydantic import Field

from dra_driver.sdk import (
    DRIVER,
    HOST_DEV,
    HOST_SYS,
    ClassicResource,
    Device,
    DeviceNode,
    DeviceType,
    DriverError,
    Edits,
    ExclusiveSettings,
    Grant,
    Host,
    Integer,
    Kind,
    KindDescription,
    Node,
    Offer,
    Roster,
    Seen,
    as_variable,
    classic_ids,
    quoted,
)
from dra_driver.sdk.hardware import log_failed_reading, read_optional

ENCLAVES = "aws.ec2.nitro/nitro_enclaves"
ENCLAVES_SOCKET = "nitro_enclaves.sock"
CPUS = "aws.ec2.nitro/nitro_enclaves_cpus"
CPUS_SOCKET = "nitro_enclaves_cpus.sock"

_NODE = "/dev/nitro_enclaves"
_NO_NODE = f"no {_NODE}: turn enclaves on for the instance, and load its module"
_MAX_ENCLAVES = 4  # on one instance

POOL = "/sys/module/nitro_enclaves/parameters/ne_cpus"
_CPU_DIRECTORY = "/sys/devices/system/cpu"
_NUMA_DIRECTORY = "/sys/devices/system/node"
_MAX_CPUS = 8192  # the kernel's own limit
_NUMBER = "([0-9]{1,5})"
_PART = re.compile(f"{_NUMBER}(?:-{_NUMBER}(?::{_NUMBER}/{_NUMBER})?)?")

ENCLAVE_DESCRIPTION = KindDescription(
    device_types=[
        DeviceType(
            {"kind": "nitro-enclave"},
            device_class=f"nitro-enclave.{DRIVER}",
            classic_name=ENCLAVES,
            log_patterns=["/dev/nitro_"],
        )
    ],
    # /sys is for the CPU kind, which its variable can turn on without the chart knowing.
    host_paths=[HOST_DEV, HOST_SYS],
    classic_sockets=[ENCLAVES_SOCKET],
)

CPU_DESCRIPTION = KindDescription(
    device_types=[
        DeviceType(
            {"kind": "nitro-core"},
            device_class=f"nitro-core.{DRIVER}",
            classic_name=CPUS,
            map_classic_name=False,  # the classic name counts threads, and a device is a whole core
        )
    ],
    host_paths=[HOST_SYS],
    classic_sockets=[CPUS_SOCKET],
)


class NitroEnclaveSettings(ExclusiveSettings):
    variables: ClassVar[Mapping[str, str]] = {"MAX_ENCLAVES_PER_NODE": "count"}

    count: Annotated[Integer, Field(ge=1, le=_MAX_ENCLAVES)] = _MAX_ENCLAVES
    """How many enclaves the node runs at once."""


class NitroEnclaveKind(Kind):
    """Each device is the right to run one enclave. All of them give the same node."""

    description = ENCLAVE_DESCRIPTION
    settings_schema = NitroEnclaveSettings
    edits_only = True

    def __init__(self, settings: NitroEnclaveSettings, node: Node) -> None:
        self._count, self._host = settings.count, node.host
        self._roster = Roster(node, "nitro-enclaves", Seen, ENCLAVES)

    def scan(self) -> Offer:
        usable = self._host.character_device(_NODE) is not None
        note = "" if usable else _NO_NODE
        present = {
            f"nitro-enclave-{number}": Seen(ids=(f"nitro_enclaves_{number}",))
            for number in range(self._count if usable else 0)
        }
        gone = self._roster.update(present)
        problems = dict.fromkeys(gone, note or f"the count is now {self._count}")
        every = present | gone
        return Offer(
            tuple(
                Device(name, "nitro-enclave", problem=problems.get(name), shares=(_NODE,))
                for name in every
            ),
            # No CDI name: as with AWS's plugin, a classic pod sees the host's owner and mode.
            (ClassicResource(ENCLAVES, ENCLAVES_SOCKET, classic_ids(every)),),
            note,
        )

    def edits(self, device: Device, grant: Grant) -> Edits:
        return Edits(nodes=(DeviceNode(_NODE),))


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


@dataclass(frozen=True)
class EnclaveCpus:
    cores: dict[tuple[int, ...], int | None]  # each core's CPUs, to its NUMA node if known
    note: str


def read_pool(host: Host) -> EnclaveCpus:
    listed = _essential_cpus(host, POOL)
    pool, source = (_offline(host), "the offline list") if listed is None else (listed, POOL)
    cores = _whole_cores(host, pool, kernel_checked=listed is not None)
    note = f"the pool is {as_ranges(pool) or 'empty'}, by {source}"
    if unused := pool.difference(*cores):
        note += f"; left out {as_ranges(unused)}: enclaves take whole cores, and never CPU 0's"
    return EnclaveCpus({core: _numa_node(host, core[0]) for core in cores}, note)


def _offline(host: Host) -> frozenset[int]:
    """The kernel's list also has the CPUs that could be plugged in, and are not."""
    offline = _essential_cpus(host, f"{_CPU_DIRECTORY}/offline") or frozenset()
    return offline & (_optional_cpus(host, f"{_CPU_DIRECTORY}/present") or offline)


def _whole_cores(
    host: Host, pool: frozenset[int], *, kernel_checked: bool
) -> list[tuple[int, ...]]:
    first_core = _siblings(host, 0) or frozenset([0])
    usable = pool - first_core
    known = {cpu: _siblings(host, cpu) for cpu in usable}
    whole, rest = [], set(usable)
    # The kernel's word first: a guess that overlaps it would put one CPU in two devices.
    for cpu in sorted(usable, key=lambda cpu: (not known[cpu], cpu)):
        if (core := known[cpu] or _guess_core(cpu, first_core)) <= rest:
            whole.append(core)
            rest -= core
    if kernel_checked and rest and not any(known[cpu] for cpu in rest):
        # The kernel takes only whole cores, so our guess was wrong, and together these are whole.
        whole.append(frozenset(rest))
    return sorted(tuple(sorted(core)) for core in whole)


def _essential_cpus(host: Host, path: str) -> frozenset[int] | None:
    """None if there is no such file."""
    try:
        return parse_cpus(host.path(path).read_text(errors="replace").strip(), path)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise DriverError(
            f"{path} can't be read ({error.strerror}): run the agent as root, with the host's /sys"
        ) from None


def _optional_cpus(host: Host, path: str) -> frozenset[int]:
    """Empty if the file is absent, unreadable or malformed."""
    try:
        return parse_cpus(read_optional(host.path(path)) or "", path)
    except DriverError:
        log_failed_reading(str(host.path(path)), "it is not a list of CPUs")
        return frozenset()


def _siblings(host: Host, cpu: int) -> frozenset[int]:
    """Empty for most offline CPUs, whose topology the kernel removes. The list has two names."""
    topology = f"{_CPU_DIRECTORY}/cpu{cpu}/topology"
    siblings = _optional_cpus(host, f"{topology}/thread_siblings_list")
    return siblings or _optional_cpus(host, f"{topology}/core_cpus_list")


def _guess_core(cpu: int, first_core: frozenset[int]) -> frozenset[int]:
    """The CPU's core, if all are numbered as CPU 0's is: as in `0-1`, or as in `0,8`."""
    stride = min(first_core - {0}, default=1)
    first = cpu - cpu % (stride * len(first_core)) + cpu % stride
    return frozenset(first + stride * thread for thread in range(len(first_core)))


def _numa_node(host: Host, cpu: int) -> int | None:
    """The links outlast a CPU's going offline, and a node's `cpulist` doesn't. With no NUMA, 0."""
    if linked := _nodes_in(host, f"{_CPU_DIRECTORY}/cpu{cpu}"):
        return linked[0]
    if (nodes := _nodes_in(host, _NUMA_DIRECTORY)) is None:
        return None
    if len(nodes) <= 1:
        return next(iter(nodes), 0)
    for node in nodes:
        directory = f"{_NUMA_DIRECTORY}/node{node}"
        listed = _optional_cpus(host, f"{directory}/cpulist")
        if cpu in listed or host.exists(f"{directory}/cpu{cpu}"):
            return node
    return None


def _nodes_in(host: Host, directory: str) -> list[int] | None:
    """The numbers of its `node<n>` entries, or None if it can't be listed."""
    try:
        names = os.listdir(host.path(directory))
    except FileNotFoundError:
        return []
    except OSError as error:
        log_failed_reading(str(host.path(directory)), error.strerror)
        return None
    return sorted(int(name[4:]) for name in names if re.fullmatch("node[0-9]+", name))


def parse_cpus(text: str, source: str) -> frozenset[int]:
    """All of the list or none of it: one bad part is an error that names the `source`."""
    cpus: set[int] = set()
    for part in filter(None, re.split(r"[,\s]+", text)):
        if (named := _cpus_of(part)) is None:
            raise DriverError(
                f"{source} holds {quoted(text)}, in which {quoted(part)} is not a CPU or a rising "
                "range of CPUs: write a list such as 2-3,6-7"
            )
        cpus.update(named)
    return frozenset(cpus)


def _cpus_of(part: str) -> list[int] | None:
    if not (match := _PART.fullmatch(part)):
        return None
    first, last = int(match[1]), int(match[2] or match[1])
    used, group = int(match[3] or 1), int(match[4] or 1)  # of each `group` CPUs, the first `used`
    if not (first <= last < _MAX_CPUS and used <= group and group):
        return None
    return [cpu for cpu in range(first, last + 1) if (cpu - first) % group < used]


def as_ranges(cpus: Iterable[int]) -> str:
    runs = groupby(enumerate(sorted(cpus)), key=lambda pair: pair[1] - pair[0])
    spans = ([cpu for _, cpu in run] for _, run in runs)
    return ",".join(f"{span[0]}-{span[-1]}" if span[1:] else f"{span[0]}" for span in spans)
