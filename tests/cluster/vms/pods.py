"""Pods that run guests or stand in for a VMM, and where they may run."""

import json
import re

import pytest

from ..harness.cluster import DRIVER, EMULATED, Cluster, Object, pod_of
from ..harness.manifests import example_pod, shipped
from ..harness.namespace import Namespace
from ..harness.release import Release, merged
from ..harness.waiting import eventually
from .guide import admins_kinds

VM_POOL: Object = {
    "config": {
        "rescanInterval": "3s",
        "kinds": {
            **admins_kinds(),
            "vm": {"vsock": True},
            "hostDevices": [{"name": "serial", "paths": ["/dev/ttyUSB*"], "serve": "dra"}],
        },
    }
}
# Only emulated nodes get this, since an ordinary lab node sees this machine's own PCI bus.
_PCI_IDS = {"nic": "8086:10d3", "nvme": "1b36:0010", "uplink": "1af4:1000", "disk": "1af4:1001"}
_VFIO_ENTRIES = [
    {"name": name, "vendor": ids[:4], "device": ids[5:], "bind": True}
    | {"allowWithoutErase": name in ("nvme", "disk")}
    for name, ids in _PCI_IDS.items()
]
_VFIO = {"serve": "dra", "devices": _VFIO_ENTRIES}
EMULATED_POOL: Object = merged(
    VM_POOL | {"name": "emulated", "nodeSelector": EMULATED},
    {
        "config": {"rescanInterval": "30s", "kinds": {"vfio": _VFIO}},
        "resources": {"requests": {"cpu": "500m"}},  # or guests starve it until a probe fails
    },
)
CLASSIC_TAP = f"{DRIVER}/tap"
GUEST_TIMEOUT = 300  # an emulated CPU is slow, and a guest inside it is slower


def vm_pools(release: Release, default: Object = VM_POOL) -> Object:
    """The pool "default" has node-1 and node-2."""
    return {"pools": [EMULATED_POOL, *release.with_pool("default", default)["pools"]]}


def wait_for_slots(cluster: Cluster, node: str, *kinds: str, seconds: float = 120) -> None:
    for attempt in eventually(seconds, pause=2):
        with attempt:
            assert all(cluster.slots(node, kind) for kind in kinds)


def on_emulated_nodes(objects: list[Object]) -> list[Object]:
    """The objects as they are written, but for the nodes that their pods may run on."""
    for pod in filter(None, map(pod_of, objects)):
        pod["spec"]["nodeSelector"] = EMULATED
    return objects


def under_emulation(objects: list[Object], nodes: list[str]) -> list[Object]:
    """The objects for ordinary nodes, where QEMU has to emulate the CPU instead of using KVM."""
    changed = json.loads(
        re.sub(r"-accel(\W+)kvm\W+cpu\W+host", r"-accel\1tcg", json.dumps(objects))
    )
    names = {"key": "kubernetes.io/hostname", "operator": "In", "values": nodes}
    required = {"nodeSelectorTerms": [{"matchExpressions": [names]}]}
    for pod in filter(None, map(pod_of, changed)):
        pod["spec"]["affinity"] = {
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}
        }
    return changed


def tap_template(name: str, /, **config: object) -> Object:
    template = shipped("examples/web-vm.yaml")[0]
    template["metadata"]["name"] = name
    devices = template["spec"]["spec"]["devices"]
    devices["requests"] = devices["requests"][1:]
    parameters = {"apiVersion": f"{DRIVER}/v1alpha1", "kind": "TapConfig", **config}
    devices["config"][0]["opaque"]["parameters"] = parameters
    return template


def python_pod(name: str, node: str, template: str, script: str) -> Object:
    pod = example_pod("hypervisor-pod.yaml", name=name, node=node, template=template)
    pod["spec"]["containers"][0]["command"] = ["python3", "-uc", script]
    pod["spec"]["terminationGracePeriodSeconds"] = 1
    return pod


def wait_for_log(namespace: Namespace, pod: str, *texts: str, container: str = "") -> str:
    for attempt in eventually(GUEST_TIMEOUT, pause=2):
        with attempt:
            has_ended = namespace.get("pod", pod)["status"]["phase"] in ("Succeeded", "Failed")
            log = namespace.kubectl("logs", pod, f"--container={container}")
            missing = [text for text in texts if text not in log]
            if missing and has_ended:
                pytest.fail(f"{pod} ended without printing {missing}:\n{log}")
            assert missing == [], log
    return log


def fetch(namespace: Namespace, url: str) -> str:
    """Get a page from a pod of the namespace that has no claim."""
    if not namespace.get("pods", "--field-selector=metadata.name=client")["items"]:
        client = example_pod("classic-pod.yaml", name="client", node="node-2", script="sleep inf")
        client["spec"]["containers"][0] |= {"image": "busybox:1.37", "resources": {}}
        namespace.create(client)
    for attempt in eventually(GUEST_TIMEOUT, pause=2):
        with attempt:
            page = namespace.sh("client", f"timeout 5 wget -qO- {url}")
    return page
