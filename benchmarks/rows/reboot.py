"""A lab node loses its power and boots, with plain pods and pods that have a Domain and a tap.

All times are those of the pods' commands, and the driver is ready when the kubelet says so of the
agent's and the tap helper's pods, which it does to the second. Each is the worst of 3 reboots.
"""

from collections.abc import Iterator
from datetime import datetime

from benchmarks.lab import NODE, Site, command_time, pod, tenant, until_the_last_runs, vm_domain
from benchmarks.sizes import Sizes
from benchmarks.table import Line
from tests.cluster.harness import kubelet
from tests.cluster.harness.cluster import Object
from tests.cluster.harness.namespace import Namespace
from tests.cluster.harness.release import NAMESPACE
from tests.cluster.harness.waiting import eventually

_MOST_SECONDS = 5


def measure(site: Site, sizes: Sizes) -> Iterator[Line]:
    for many in (1, sizes.cold_pods):
        with vm_domain(site.cluster) as domain, tenant(site.cluster, domain) as (namespace, seen):
            sorts = [[_lasting(n, template) for n in range(many)] for template in ("lab", None)]
            until_the_last_runs(namespace, seen, [*sorts[0], *sorts[1]])
            boots = [_reboot(site, namespace, sorts) for _ in range(sizes.cold_rounds)]
        ours, plain, ready = max(boots, key=lambda times: times[0] - times[2])
        yield Line(
            f"After a reboot, the last of {many} with a Domain, a hypervisor and a tap runs",
            f"{ours:.1f} s after the kubelet starts; the last plain pod, {plain:.1f} s; "
            f"the driver is ready at {ready:.1f} s",
            f"within {_MOST_SECONDS} s of the driver",
            ours <= ready + _MOST_SECONDS,
        )


def _lasting(number: int, template: str | None) -> Object:
    made = pod(f"{template or 'plain'}-{number}", template)
    made["spec"]["restartPolicy"] = "Always"
    return made


def _reboot(site: Site, namespace: Namespace, sorts: list[list[Object]]) -> list[float]:
    """The seconds until the last pod of each sort runs, and until the driver is ready."""
    node = site.lab.node(NODE)
    node.reboot()
    started = kubelet.started_at(node)
    for attempt in eventually(180):
        with attempt:
            ready = _ready_since(site, NAMESPACE)
            assert min(*ready, *_ready_since(site, namespace.name)) >= int(started)
    names = [[one["metadata"]["name"] for one in pods] for pods in sorts]
    lasts = [max(command_time(namespace, name) for name in sort) for sort in names]
    return [when - started for when in (*lasts, max(ready))]


def _ready_since(site: Site, namespace: str) -> list[float]:
    """For each pod on the node but the controller's. It is 0 for one that is not ready."""
    selectors = (
        f"--field-selector=spec.nodeName={NODE}",
        "-lapp.kubernetes.io/component!=controller",
    )
    return [
        datetime.fromisoformat(it["lastTransitionTime"]).timestamp() * (it["status"] == "True")
        for one in site.cluster.items("pods", f"--namespace={namespace}", *selectors)
        for it in one["status"]["conditions"]
        if it["type"] == "Ready"
    ]
