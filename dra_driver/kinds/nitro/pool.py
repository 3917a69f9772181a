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
    listed = _cpus(host, POOL)
    if listed is None and host.exists(POOL):
        raise DriverError(f"{POOL} can't be read: run the agent as root")
    pool, source = (_offline(host), "the offline list") if listed is None else (listed, POOL)
    cores = _whole_cores(host, pool, kernel_checked=listed is not None)
    note = f"the pool is {as_ranges(pool) or 'empty'}, by {source}"
    if unused := pool.difference(*cores):
        note += f"; left out {as_ranges(unused)}: enclaves take whole cores, and never CPU 0's"
    return Pool({core: _numa_node(host, core[0]) for core in cores}, note)


def _offline(host: Host) -> frozenset[int]:
    """The kernel's list also has the CPUs that could be plugged in, and are not."""
    offline = _cpus(host, f"{_CPUS}/offline") or frozenset()
    return offline & (_cpus(host, f"{_CPUS}/present") or offline)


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


def _cpus(host: Host, path: str) -> frozenset[int] | None:
    text = host.read(path)
    return None if text is None else parse_cpus(text, path)


def _siblings(host: Host, cpu: int) -> frozenset[int] | None:
    """None or empty for most offline CPUs, whose topology the kernel removes."""
    return _cpus(host, f"{_CPUS}/cpu{cpu}/topology/thread_siblings_list")


def _guess_core(cpu: int, first_core: frozenset[int]) -> frozenset[int]:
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
    if linked:
        return linked[0]
    for node in numbers(f"{_NODES}/node[0-9]*"):
        if cpu in (_cpus(host, f"{_NODES}/node{node}/cpulist") or ()):
            return node
    return 0
