"""From the last release's own image and chart to today's, under the guests of its own examples."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest
import yaml

from tests.support.releases import LAST_RELEASE, check_out

from .conftest import LAB_POOLS
from .harness import workloads
from .harness.cluster import DRIVER, Object
from .harness.commands import run
from .harness.lab import IMAGE, SCRIPT, Lab
from .harness.manifests import example_pod
from .harness.namespace import Namespace, create_namespace, new_namespace
from .harness.release import CHART, NAME, NAMESPACE, Release
from .harness.waiting import eventually
from .vms.guide import SERVER, web_server
from .vms.pods import GUEST_TIMEOUT, fetch, under_emulation

pytestmark = pytest.mark.own_lab

NODES = ["node-1", "node-2"]
HOSTNAME = "kubernetes.io/hostname"
GUEST_FILES = {"kernel": "vmlinuz", "initrd": "initrd", "rootfs": "rootfs.ext4"}
ARTIFACTS = {"sources": [{"prefix": f"http://{SERVER}/"}], "minFreePercent": 0}
VALUES = {
    "image": {"repository": "dra-driver", "tag": LAST_RELEASE},
    "agent": {"config": {"kinds": {"tap": {}, "domain": {"artifacts": ARTIFACTS}}}},
    "pools": LAB_POOLS,
}
ASK = "while sleep 0.2; do timeout 10 wget -qO /dev/null {} && echo answered || echo lost; done"


@pytest.fixture
def old_tree(tmp_path: Path) -> Path:
    (tree := tmp_path / "old").mkdir()
    check_out(LAST_RELEASE, tree)
    return tree


@pytest.fixture
def old_lab(lab_if_used: Lab | None, old_tree: Path) -> Lab:
    """The lab with the last release installed, and both images on its nodes."""
    if not (lab := lab_if_used):
        pytest.skip("needs the lab: it builds the last release's image")
    shutil.copytree(SCRIPT.parent, old_tree / "lab", dirs_exist_ok=True)
    run([old_tree / "lab/lab", "image", old_tree / "image.tar"], lab.cluster.env, timeout=900)
    lab.run("load", old_tree / "image.tar", lab.archive("vm-image"))
    for node in lab.nodes.values():  # The lab gives each build the same name.
        names = (f"docker.io/library/{name}" for name in (IMAGE, f"dra-driver:{LAST_RELEASE}"))
        node.sh(f"ctr -n k8s.io images tag {' '.join(names)}")
    lab.run("load", lab.archive("image"))
    create_namespace(lab.cluster, NAMESPACE, "privileged")
    flags = str(old_tree / "helm/dra-driver"), f"--namespace={NAMESPACE}", "--values=-"
    lab.cluster.helm("install", NAME, *flags, stdin=json.dumps(VALUES))
    Release(lab.cluster, VALUES).wait_until_rolled_out()
    return lab


def example(tree: Path, name: str) -> list[Object]:
    text = (tree / "resourceclasses/examples" / name).read_text()
    return under_emulation(list(yaml.safe_load_all(text)), NODES)


def pool_domain(namespace: Namespace, web_root: Path, tap: Object) -> Object:
    """As the last release's guide makes it, from the files in the image of a running pod."""
    [pod] = namespace.get("pods", "--selector=app=web-vm")["items"]
    artifacts = []
    for name, file in GUEST_FILES.items():
        namespace.kubectl("cp", f"{pod['metadata']['name']}:/guest/{file}", str(web_root / file))
        data = (web_root / file).read_bytes()
        entry = {"name": name, "url": f"http://{SERVER}/{file}", "size": len(data)}
        artifacts.append(entry | {"sha256": hashlib.sha256(data).hexdigest()})
    classes = [f"kvm.{DRIVER}", f"tap.{DRIVER}"]
    template = {"name": "pool", "deviceClasses": classes, "config": [{"opaque": tap}]}
    head = {"apiVersion": f"{DRIVER}/v1alpha1", "kind": "Domain", "metadata": {"name": "pool"}}
    return head | {"spec": {"artifacts": artifacts, "claimTemplate": template}}


def roll_out(namespace: Namespace, name: str) -> None:
    namespace.kubectl("rollout", "status", f"deployment/{name}", "--timeout=170s")


def answers(namespace: Namespace, pod: str, *, beyond: int = 0) -> int:
    """How often the pod's question has been answered, once that is more than `beyond`."""
    for attempt in eventually(GUEST_TIMEOUT, pause=2):
        with attempt:
            _, _, log = namespace.kubectl("logs", pod).partition("answered")
            assert log.count("answered") > beyond
    assert "lost" not in log, log
    return log.count("answered")


def containers(namespace: Namespace) -> dict[str, str]:
    pods = namespace.get("pods")["items"]
    return {pod["metadata"]["name"]: workloads.container_id(pod) for pod in pods}


def test_guests_keep_answering_and_what_was_stored_serves_new_ones(
    old_lab: Lab, old_tree: Path, tmp_path: Path
) -> None:
    lab, cluster = old_lab, old_lab.cluster
    with new_namespace(cluster) as namespace:
        web_vm, lan = example(old_tree, "web-vm.yaml"), example(old_tree, "vm-network.yaml")
        [script] = lan[1]["spec"]["template"]["spec"]["containers"][0]["env"]
        script["value"] = ASK.format("guest-0.lan guest-1.lan guest-2.lan")
        namespace.create(*web_vm, *lan)
        workloads.keep_running(namespace, lab.nodes["node-1"], "classic")
        roll_out(namespace, "web-vm")
        tap = web_vm[0]["spec"]["spec"]["devices"]["config"][0]["opaque"]
        with web_server(lab, tmp_path):
            pool = example(old_tree, "microvm-pool.yaml")
            namespace.create(pool_domain(namespace, tmp_path, tap), *pool)
            roll_out(namespace, "pool")
        pool_nodes = {
            pod["spec"]["nodeName"] for pod in namespace.get("pods", "-lapp=pool")["items"]
        }
        web, guests = (
            namespace.get("service", name)["spec"]["clusterIP"] for name in ("web-vm", "pool")
        )
        assert fetch(namespace, f"http://{guests}/version") == "v1"
        asker = example_pod("classic-pod.yaml", name="asker", script=ASK.format(f"{web} {guests}"))
        asker["spec"]["containers"][0] |= {"image": "busybox:1.37", "resources": {}}
        namespace.create(asker)
        askers = "asker", "lan-0", "lan-1", "lan-2"
        for pod in askers:
            answers(namespace, pod)
        classic, before = workloads.running_pod(namespace, "classic"), containers(namespace)

        flags = "--reset-then-reuse-values", f"--set=image.tag={IMAGE.partition(':')[2]}"
        cluster.helm("upgrade", NAME, CHART, f"--namespace={NAMESPACE}", *flags)
        release = Release(cluster, VALUES)
        release.wait_until_rolled_out()

        assert {pod["spec"]["containers"][0]["image"] for pod in release.agents()} == {IMAGE}
        for pod in askers:
            answers(namespace, pod, beyond=answers(namespace, pod) + 5)
        assert containers(namespace) == before
        workloads.assert_unharmed(namespace, classic)
        assert "have no key" in json.dumps(namespace.get("domain/lan")["status"])

        # The web server is gone, so this guest boots from what the last release downloaded.
        namespace.kubectl("delete", "pod", "asker")
        on_one = {"spec": {"template": {"spec": {"nodeSelector": {HOSTNAME: min(pool_nodes)}}}}}
        namespace.kubectl("patch", "deployment/pool", f"--patch={json.dumps(on_one)}")
        roll_out(namespace, "pool")
        assert fetch(namespace, f"http://{guests}/version") == "v1"
        uids = [it["metadata"]["uid"] for it in namespace.get("resourceclaims,domains")["items"]]

    for attempt in eventually(120):
        with attempt:
            for node in map(lab.node, NODES):
                assert [trace for uid in uids for trace in node.traces_of(uid)] == []
                assert node.sh(f"find {node.state_dir} -path '*/artifacts/{namespace.name}*'") == ""
