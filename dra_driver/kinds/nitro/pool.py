"""The CPUs that are set aside for enclaves, as whole cores."""

import glob
from dataclasses import dataclass

from dra_driver.kinds.nitro.cpu_list import as_ranges, parse_cpus
from dra_driver.model.errors import DriverError
from dra_driver.model.host import Host

POOL = "/sys/module/nitro_enclaves/parameters/ne_cpus"
_CPUS = "/sys/devices/system/cpu"
_NODES = "/sys/devices/system/node"


@dataclass(frozen=True)
class Pool:
    cores: dict[tuple[int, ...], int]  # each core's CPUs, to its NUMA node
    note: str


def read_pool(host: Host) -> Pool:
    pool, vouched = _cpus(host, POOL), True
    if pool is None:
        if host.exists(POOL):
            raise DriverError(f"{POOL} can't be read: run the agent as root")
        # The offline list also has the CPUs that could be plugged in, and are not.
        pool, vouched = _cpus(host, f"{_CPUS}/offline") or frozenset(), False
        pool &= _cpus(host, f"{_CPUS}/present") or pool
    first_core = _siblings(host, 0) or frozenset([0])
    usable = pool - first_core
    known = {cpu: _siblings(host, cpu) for cpu in usable}
    whole, rest = [], set(usable)
    # The kernel's word first: a guess that overlaps it would put one CPU in two devices.
    for cpu in sorted(usable, key=lambda cpu: (not known[cpu], cpu)):
        if (core := known[cpu] or _like(first_core, cpu)) <= rest:
            whole.append(core)
            rest -= core
    if vouched and rest and not any(known[cpu] for cpu in rest):
        # The kernel takes only whole cores, so our guess was wrong, and together these are whole.
        whole.append(frozenset(rest))
    notes = [
        f"the pool is {as_ranges(pool) or 'empty'}, by {POOL if vouched else 'the offline list'}"
    ]
    if unused := pool.difference(*whole):
        notes.append(f"left out {as_ranges(unused)}: enclaves take whole cores, and never CPU 0's")
    ordered = sorted(tuple(sorted(core)) for core in whole)
    return Pool({core: _numa_node(host, core[0]) for core in ordered}, "; ".join(notes))


def _cpus(host: Host, path: str) -> frozenset[int] | None:
    text = host.read(path)
    return None if text is None else parse_cpus(text, path)


def _siblings(host: Host, cpu: int) -> frozenset[int] | None:
    """None or empty for most offline CPUs, whose topology the kernel removes."""
    return _cpus(host, f"{_CPUS}/cpu{cpu}/topology/thread_siblings_list")


def _like(first_core: frozenset[int], cpu: int) -> frozenset[int]:
    """The CPU's core, if all are numbered as CPU 0's is: as in `0-1`, or as in `0,8`."""
    stride = min(first_core - {0}, default=1)
    first = cpu - cpu % (stride * len(first_core)) + cpu % stride
    return frozenset(first + stride * thread for thread in range(len(first_core)))


def _numa_node(host: Host, cpu: int) -> int:
    """The links outlast a CPU's going offline, and a node's `cpulist` doesn't. With no NUMA, 0."""

    def numbers(pattern: str) -> list[int]:
        found = glob.glob(pattern.lstrip("/"), root_dir=host.root)
        return [int(path.rpartition("/node")[2].partition("/")[0]) for path in found]

    linked = numbers(f"{_CPUS}/cpu{cpu}/node[0-9]*") or numbers(f"{_NODES}/node[0-9]*/cpu{cpu}")
    listing = (
        node
        for node in numbers(f"{_NODES}/node[0-9]*")
        if cpu in (_cpus(host, f"{_NODES}/node{node}/cpulist") or ())
    )
    return linked[0] if linked else next(listing, 0)
