"""What other tests take for granted about the lab."""

from pathlib import Path

from .harness.lab import Lab
from .harness.manifests import example_pod
from .harness.namespace import Namespace
from .harness.waiting import eventually


def test_pods_reach_each_other_across_nodes(namespace: Namespace, lab: Lab) -> None:
    serve = "exec python3 -m http.server 8000 --directory /etc"
    for name in ("node-1", "node-2"):
        pod = example_pod("classic-pod.yaml", name=name, node=name, script=serve)
        del pod["spec"]["containers"][0]["resources"]
        namespace.create(pod)
    address = namespace.running("node-2")["status"]["podIP"]
    fetch = f"import urllib.request as r; print(r.urlopen('http://{address}:8000/hostname').read())"

    for attempt in eventually():
        with attempt:
            assert "node-2" in namespace.sh("node-1", f'python3 -c "{fetch}"')


def test_a_nodes_devices_are_its_own(lab: Lab) -> None:
    filesystems = {each.sh("stat -c %d /dev/null") for each in lab.nodes.values()}

    assert len(filesystems) == len(lab.nodes)
    assert str(Path("/dev/null").stat().st_dev) not in filesystems
