"""Pods of each sort and pods that use no device, in turn, on the lab's real kubelets.

One pod is timed from its creation until it is Running. That is the mean of 20 pods, spread evenly
over the kubelet's 1 s polling interval. Many at once are timed until the last one's command runs,
as a median of 3. Their Domain's disk of 4 MiB is then new to both nodes.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from statistics import mean, median

from benchmarks.lab import Seen, Site, pod, tenant, until_the_last_runs, vm_domain
from benchmarks.sizes import Sizes
from benchmarks.table import Line, compared
from benchmarks.turns import in_turns
from tests.cluster.harness.cluster import Object
from tests.cluster.harness.manifests import shipped
from tests.cluster.harness.namespace import Namespace
from tests.support.rig import HYPERLIGHT

_RELIST = 1.0  # the kubelet looks at its containers this often
_PLAIN = "plain"
_VM = "with a Domain, a hypervisor and a tap"


def _classic(name: str, **options: str | None) -> Object:
    made = pod(name, **options)
    made["spec"]["containers"][0]["resources"] = {"limits": {HYPERLIGHT: 1}}
    return made


_SORTS = {
    _PLAIN: pod,
    "with a classic limit": _classic,
    "with a claim for a hypervisor": partial(pod, template="hypervisor"),
    _VM: partial(pod, template="lab", script="test -e /sys/class/net/$DRA_TAP_NAME"),
}


def measure(site: Site, sizes: Sizes) -> Iterator[Line]:
    with vm_domain(site.cluster) as domain, tenant(site.cluster, domain) as (namespace, seen):
        namespace.create(*shipped("templates/hypervisor.yaml"))
        sides = [partial(_start, namespace, seen, sizes, *it) for it in enumerate(_SORTS.values())]
        in_turns(sides, [sizes.pods])  # to warm up
        times = dict(zip(_SORTS, map(mean, in_turns(sides, range(sizes.pods))), strict=True))
    base = times.pop(_PLAIN)
    for sort, seconds in times.items():
        yield compared(f"A pod {sort} is Running", seconds, base, "a plain pod", 1.1)


def _start(
    namespace: Namespace,
    seen: Seen,
    sizes: Sizes,
    sort: int,
    make: Callable[[str], Object],
    number: int,
) -> float:
    name = f"pod-{sort}-{number}"
    # The last pod was seen just after a relist, so this spreads the starts evenly between two.
    time.sleep(_RELIST * number / sizes.pods)
    namespace.create(make(name))
    created = seen(name, "Pending")
    return seen(name, "Running") - created


def measure_many(site: Site, sizes: Sizes) -> Iterator[Line]:
    def start(make: Callable[..., Object], _: int) -> float:
        pods = [make(f"pod-{number}", node=None) for number in range(sizes.pods_at_once)]
        with tenant(site.cluster, domain) as (namespace, seen):
            namespace.create(*shipped("templates/hypervisor.yaml"))
            return until_the_last_runs(namespace, seen, pods)

    with vm_domain(site.cluster) as domain:
        sides = [partial(start, make) for make in _SORTS.values()]
        times = dict(
            zip(_SORTS, map(median, in_turns(sides, range(sizes.cold_rounds))), strict=True)
        )
    base = times.pop(_PLAIN)
    for sort, seconds in times.items():
        name = f"{sizes.pods_at_once} pods {sort} run, on two nodes"
        yield compared(name, seconds, base, "plain pods", 1.15)
