"""`helm install` on the lab's two nodes until its pods are ready, as a median of 3.

The other chart has only a DaemonSet, which runs Python's web server from our image and probes it
every second. The nodes have that image already.
"""

import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.lab import Site
from benchmarks.sizes import Sizes
from benchmarks.table import Line, compared
from benchmarks.turns import in_turns
from tests.cluster.harness.lab import IMAGE
from tests.cluster.harness.release import NAMESPACE

_IN_OURS = f"--namespace={NAMESPACE}"
_LABELS = {"app": "least"}
_CONTAINER = {
    "name": "main",
    "image": IMAGE,
    "command": ["python3", "-m", "http.server", "8000"],
    "readinessProbe": {"httpGet": {"port": 8000}, "periodSeconds": 1},
}
_POD = {"containers": [_CONTAINER], "terminationGracePeriodSeconds": 0}
_DAEMON_SET = {
    "apiVersion": "apps/v1",
    "kind": "DaemonSet",
    "metadata": {"name": "least"},
    "spec": {
        "selector": {"matchLabels": _LABELS},
        "template": {"metadata": {"labels": _LABELS}, "spec": _POD},
    },
}


def least_chart(directory: Path) -> str:
    (directory / "templates").mkdir()
    (directory / "templates/pods.yaml").write_text(json.dumps(_DAEMON_SET))
    (directory / "Chart.yaml").write_text("{apiVersion: v2, name: least, version: 1.0.0}")
    return str(directory)


def measure(site: Site, sizes: Sizes) -> Iterator[Line]:
    cluster, release = site.cluster, site.release

    def ours(_: int) -> float:
        release.uninstall()
        cluster.kubectl("delete", "pods", "--all", _IN_OURS)  # This waits for them to end.
        started = time.monotonic()
        release.install()
        for name in cluster.kubectl("get", "daemonsets,deployments", "-oname", _IN_OURS).split():
            cluster.kubectl("rollout", "status", name, _IN_OURS)
        return time.monotonic() - started

    def least(_: int) -> float:
        started = time.monotonic()
        cluster.helm("install", "least", chart, _IN_OURS)
        cluster.kubectl("rollout", "status", "daemonset/least", _IN_OURS)
        seconds = time.monotonic() - started
        cluster.helm("uninstall", "least", _IN_OURS)
        return seconds

    with tempfile.TemporaryDirectory() as directory:
        chart = least_chart(Path(directory))
        times = map(median, in_turns([ours, least], range(sizes.cold_rounds)))
    yield compared("`helm install` until all is ready", *times, "a chart of one DaemonSet", None)
