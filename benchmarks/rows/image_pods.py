"""Pods that need the compressed Debian image, on the lab's real kubelet, until their commands run.

Ten pods are created at once, in a new namespace, and so on a cold node. The time is that of the
last one, as a median of 3. Then four pods in as many namespaces wait for downloads of 55 to 140 s,
so that these end between the kubelet's tries and after its second. The slowest pod is compared with
the median of 20 pods that have no claim. So is the slowest of 3 pods whose Domain had the wrong
digest for a disk of 4 MiB, from the edit that corrects it.
"""

import json
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from statistics import median
from typing import IO

from benchmarks.lab import (
    SERVER,
    Site,
    command_time,
    pod,
    serving,
    tenant,
    until_the_last_runs,
    vm_domain,
)
from benchmarks.rows.artifacts import entry
from benchmarks.rows.images import compressed_image, pipe
from benchmarks.sizes import Sizes
from benchmarks.table import Line, duration
from benchmarks.turns import in_turns
from dra_driver.model.errors import DriverError
from tests.cluster.harness.cluster import Cluster, Object

_MIN_SPEEDUP = 3
_MAX_EXTRA_SECONDS = 1


def measure(site: Site, sizes: Sizes) -> Iterator[Line]:
    with compressed_image(sizes) as image, serving(site.cluster, image) as ends:
        artifact = entry(image, f"http://{SERVER}/0") | {"decompress": "zstd"}
        ordinary = _ordinary_start(site.cluster, sizes)
        yield _many_at_once(site.cluster, artifact, sizes)
        yield _after_long_downloads(site.cluster, artifact, sizes, ends, ordinary)
    yield _after_corrections(site.cluster, sizes, ordinary)


def _ordinary_start(cluster: Cluster, sizes: Sizes) -> float:
    with tenant(cluster) as (namespace, seen):
        pods = (pod(f"plain-{number}") for number in range(sizes.pods))
        return median(until_the_last_runs(namespace, seen, [one]) for one in pods)


def _many_at_once(cluster: Cluster, artifact: Object, sizes: Sizes) -> Line:
    def until_the_last(has_domain: bool, _: int) -> float:
        names = [f"pod-{number}" for number in range(sizes.cold_pods)]
        make = _member if has_domain else partial(_pod_with_pipe, artifact=artifact)
        with tenant(cluster, {"artifacts": [artifact]}) as (namespace, seen):
            return until_the_last_runs(namespace, seen, list(map(make, names)))

    sides = partial(until_the_last, True), partial(until_the_last, False)
    ours, base = map(median, in_turns(sides, range(sizes.cold_rounds)))
    return Line(
        f"{sizes.cold_pods} pods with that image on a cold node, until the last one's command runs",
        f"{duration(ours)}, {base / ours:.2f} times faster than with the pipe in an init container "
        f"({duration(base)})",
        f"at least {_MIN_SPEEDUP} times",
        base >= _MIN_SPEEDUP * ours,
    )


def _after_long_downloads(
    cluster: Cluster, artifact: Object, sizes: Sizes, ends: IO[str], ordinary: float
) -> Line:
    with ExitStack() as stack:
        tenants, delays = {}, []
        for seconds in sizes.long_downloads:
            slow = {"artifacts": [artifact | {"url": f"http://{SERVER}/{seconds}"}]}
            tenants[seconds] = namespace, _ = stack.enter_context(tenant(cluster, slow))
            namespace.create(_member("pod"))
        for seconds, (namespace, seen) in tenants.items():
            seen("pod", "Running")
            took, ended = ends.readline().split()
            if int(took) != seconds:
                raise DriverError(f"the download of {took} s ended before that of {seconds} s")
            delays.append(command_time(namespace, "pod") - float(ended))
    return _delays("From the end of a long download", delays, ordinary)


def _after_corrections(cluster: Cluster, sizes: Sizes, ordinary: float) -> Line:
    def delay(right: Object) -> float:
        with tenant(cluster, {"artifacts": [right | {"sha256": "0" * 64}]}) as (namespace, seen):
            namespace.create(_member("pod"))
            namespace.warning("pod", "FailedPrepareDynamicResources")
            correction = json.dumps({"spec": {"artifacts": [right]}})
            sent = time.time()
            namespace.kubectl("patch", "domain/lab", "--type=merge", "--patch", correction)
            seen("pod", "Running")
            return command_time(namespace, "pod") - sent

    with vm_domain(cluster) as spec:
        delays = [delay(*spec["artifacts"]) for _ in range(sizes.cold_rounds)]
    return _delays("From the correction of a wrong digest", delays, ordinary)


def _delays(start: str, delays: list[float], ordinary: float) -> Line:
    return Line(
        f"{start} until the pod's command runs",
        f"{duration(min(delays))} to {duration(max(delays))}; an ordinary pod's start takes "
        f"{duration(ordinary)}",
        f"at most {_MAX_EXTRA_SECONDS} s more",
        max(delays) <= ordinary + _MAX_EXTRA_SECONDS,
    )


def _member(name: str) -> Object:
    return pod(name, "lab", "test -s $DRA_DOMAIN_DIR/artifacts/disk")


def _pod_with_pipe(name: str, artifact: Object) -> Object:
    made = pod(name, script="test -s /image/disk")
    [container] = made["spec"]["containers"]
    container["volumeMounts"] = [{"name": "image", "mountPath": "/image"}]
    fetch = ["sh", "-c", pipe(artifact["sha256"]), artifact["url"], "/image/disk"]
    made["spec"]["initContainers"] = [container | {"name": "fetch", "command": fetch}]
    made["spec"]["volumes"] = [{"name": "image", "emptyDir": {}}]
    return made
