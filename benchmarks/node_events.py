"""How long pods go without their device: after a kubelet's restart, and in an upgrade.

.venv/bin/python -m benchmarks.node_events [upgrade] [restart]

It starts a lab of its own, so it needs what the cluster tests need.
"""

import re
import statistics
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack
from datetime import datetime
from itertools import pairwise
from pathlib import Path

from tests.cluster.harness import kubelet, workloads
from tests.cluster.harness.lab import IMAGE, KUBELET_DIRS, Lab
from tests.cluster.harness.namespace import create_namespace, new_namespace
from tests.cluster.harness.release import NAMESPACE, Release
from tests.cluster.harness.waiting import eventually

OVERLAPS = 4
GAPS = 2
PLUGIN_EVENT = re.compile(r"(?m)^.\d{4} (\S+) .*\"(ListAndWatch ended|State pushed)")
ON = {name: {"nodeSelector": {"kubernetes.io/hostname": name}} for name in KUBELET_DIRS}
VALUES = {
    "image": dict(zip(("repository", "tag"), IMAGE.split(":"), strict=True)),
    "controller": {"enabled": False},
    "agent": {"config": {"wakePods": False}},
    "pools": [
        {"name": "waking", **ON["node-1"], "config": {"wakePods": True}},
        {"name": "moved", **ON["node-3"], "kubeletDir": KUBELET_DIRS["node-3"]},
        {"name": "default"},
    ],
}


def first_output_at(namespace, pod):
    line = namespace.kubectl("logs", "--timestamps", pod["metadata"]["name"])
    return datetime.fromisoformat(line.split()[0]).timestamp()


def classic_gaps(log):
    """In seconds, from the kubelet losing the plugin's stream until it has the next list."""
    events = [
        (datetime.strptime(at, "%H:%M:%S.%f"), what) for at, what in PLUGIN_EVENT.findall(log)
    ]
    return [
        (back - lost).total_seconds() % 86400
        for (lost, first), (back, second) in pairwise(events)
        if (first, second) == ("ListAndWatch ended", "State pushed")
    ]


def restart(release, lab):
    """The pods are replaced while the kubelet is stopped."""
    node = lab.nodes["node-2"]
    with new_namespace(release.cluster) as namespace:
        for route in workloads.EXAMPLES:
            workloads.keep_running(namespace, node, route)
        before = {route: workloads.running_pod(namespace, route) for route in workloads.EXAMPLES}

        def seconds(route):
            pod = workloads.running_pod(namespace, route, after=before[route])
            return f"{route} pod {first_output_at(namespace, pod) - kubelet.started_at(node):.1f} s"

        with node.kubelet_stopped():
            namespace.kubectl("delete", "pods", "--all", "--force", "--wait=false")
            for attempt in eventually():
                with attempt:
                    pods = namespace.get("pods")["items"]
                    assert sum("nodeName" in pod["spec"] for pod in pods) == 2
        classic = seconds("classic")
        rejected = dict(Counter(workloads.rejections(workloads.pods_of(namespace, "classic"))))
        times = f"{seconds('claim')}, {classic}"
        print(f"kubelet restart, new pods: {times}, rejected {rejected}", flush=True)


def upgrade(release, lab):
    node = lab.nodes["node-1"]
    for overlap, times in ((True, OVERLAPS), (False, GAPS)):
        with new_namespace(release.cluster) as namespace:
            for route in workloads.EXAMPLES:
                workloads.keep_starting(namespace, node, route, at_once=2)
            workloads.wait_for_another_success(namespace, "claim")
            earlier = len(node.kubelet_log())
            for number in range(times):
                change = {"overlap": overlap, "podAnnotations": {"upgrade": f"{overlap} {number}"}}
                release.upgrade(release.with_pool("waking", change))
                release.wait_until_rolled_out()
            classic = workloads.ended_pods(namespace, "classic")
            gaps = [gap * 1000 for gap in classic_gaps(node.kubelet_log()[earlier:])]
            print(
                f"overlap {overlap}, {times} upgrades:",
                f"classic gap {statistics.median(gaps):.0f} ms",
                f"({min(gaps):.0f} to {max(gaps):.0f});",
                f"of {len(classic)} classic pods, rejected:",
                f"{dict(Counter(workloads.rejections(classic)))};",
                f"of {len(workloads.pods_of(namespace, 'claim'))} claim pods, failed to prepare:",
                len(workloads.failed_prepares(namespace)),
                flush=True,
            )
            namespace.kubectl("delete", "jobs", "--all")


def main():
    known = {"upgrade": upgrade, "restart": restart}
    if unknown := set(sys.argv[1:]) - known.keys():
        sys.exit(f"unknown measurement {min(unknown)}: name {' or '.join(known)}")
    with ExitStack() as stack:
        lab = Lab(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="dra-lab-"))))
        stack.callback(lab.down)
        lab.up()
        create_namespace(lab.cluster, NAMESPACE, "privileged")
        release = Release(lab.cluster, VALUES)
        release.install()
        release.wait_until_rolled_out()
        for name in sys.argv[1:] or known:
            known[name](release, lab)


if __name__ == "__main__":
    main()
