"""The CPUs that are set aside for enclaves, as whole cores.

Only the list of those CPUs is essential. Their topology and NUMA nodes are not.
"""

import os
import re
from dataclasses import dataclass

from dra_driver.kinds.nitro.cpu_list import as_ranges, parse_cpus
from dra_driver.model.errors import DriverError
from dra_driver.model.host import Host
from dra_driver.sdk.optional_readings import log_failed_reading, read_optional

POOL = "/sys/module/nitro_enclaves/parameters/ne_cpus"
_CPUS = "/sys/devices/system/cpu"
_NODES = "/sys/devices/system/node"


@dataclass(frozen=True)
class Pool:
    cores: dict[tuple[int, ...], int | None]  # each core's CPUs, to its NUMA node if known
    note: str


def read_pool(host: Host) -> Pool:
    listed = _essential_cpus(host, POOL)
    pool, source = (_offline(host), "the offline list") if listed is None else (listed, POOL)
    cores = _whole_cores(host, pool, kernel_checked=listed is not None)
    note = f"the pool is {as_ranges(pool) or 'empty'}, by {source}"
    if unused := pool.difference(*cores):
        note += f"; left out {as_ranges(unused)}: enclaves take whole cores, and never CPU 0's"
    return Pool({core: _numa_node(host, core[0]) for core in cores}, note)


def _offline(host: Host) -> frozenset[int]:
    """The kernel's list also has the CPUs that could be plugged in, and are not."""
    offline = _essential_cpus(host, f"{_CPUS}/offline") or frozenset()
    return offline & (_optional_cpus(host, f"{_CPUS}/present") or offline)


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
    topology = f"{_CPUS}/cpu{cpu}/topology"
    siblings = _optional_cpus(host, f"{topology}/thread_siblings_list")
    return siblings or _optional_cpus(host, f"{topology}/core_cpus_list")


def _guess_core(cpu: int, first_core: frozenset[int]) -> frozenset[int]:
    """The CPU's core, if all are numbered as CPU 0's is: as in `0-1`, or as in `0,8`."""
    stride = min(first_core - {0}, default=1)
    first = cpu - cpu % (stride * len(first_core)) + cpu % stride
    return frozenset(first + stride * thread for thread in range(len(first_core)))


def _numa_node(host: Host, cpu: int) -> int | None:
    """The links outlast a CPU's going offline, and a node's `cpulist` doesn't. With no NUMA, 0."""
    if linked := _nodes_in(host, f"{_CPUS}/cpu{cpu}"):
        return linked[0]
    if (nodes := _nodes_in(host, _NODES)) is None:
        return None
    if len(nodes) <= 1:
        return next(iter(nodes), 0)
    for node in nodes:
        directory = f"{_NODES}/node{node}"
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
