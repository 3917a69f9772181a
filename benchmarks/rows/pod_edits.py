"""An edit of a Domain's settings, and the same edit of a ConfigMap that a pod mounts.

Each pod looks at its file every 10 ms. The time includes `kubectl patch`.
"""

import json
import time
from collections.abc import Iterator

from benchmarks.lab import Site, command_time, pod, tenant
from benchmarks.sizes import Sizes
from benchmarks.table import Line, duration
from tests.cluster.harness.waiting import eventually

_WAIT = "until grep -q edited {}; do sleep 0.01; done"


def measure(site: Site, sizes: Sizes) -> Iterator[Line]:
    for count in (10, 100):
        settings = {f"key{number}": "value " * 20 for number in range(count)}
        plain = pod("configmap", script=_WAIT.format("/settings/key0"))
        plain["spec"]["volumes"] = [{"name": "it", "configMap": {"name": "lab"}}]
        plain["spec"]["containers"][0]["volumeMounts"] = [{"name": "it", "mountPath": "/settings"}]
        member = pod("domain", "lab", _WAIT.format("$DRA_DOMAIN_DIR/settings.json"))
        config_map = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "lab"}}
        edit = {"key0": "edited"}
        edits = {"domain": {"spec": {"settings": edit}}, "configmap": {"data": edit}}
        with tenant(site.cluster, {"settings": settings}) as (namespace, seen):
            namespace.create(config_map | {"data": settings}, member, plain)
            for _ in edits:
                seen("", "Running")
            time.sleep(5)  # The kubelet syncs a pod again just after its start.
            times = []
            for kind, patch in edits.items():
                sent = time.time()
                namespace.kubectl("patch", kind, "lab", "--type=merge", f"-p={json.dumps(patch)}")
                for attempt in eventually(180):
                    with attempt:
                        assert namespace.kubectl("logs", kind)
                times.append(command_time(namespace, kind) - sent)
        ours, base = times
        yield Line(
            f"An edit of a Domain with {count} settings reaches a pod",
            f"{duration(ours)}; that of a ConfigMap, {duration(base)}",
        )
