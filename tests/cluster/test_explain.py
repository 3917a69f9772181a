"""`kubectl dra explain` names each cause, staged on a real cluster. A test stages several."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.support import selectors

from .harness.cluster import CLASSIC_RESOURCE, Cluster, Object
from .harness.lab import Lab, Node
from .harness.manifests import example_pod, hypervisor_template, shipped
from .harness.namespace import Namespace
from .harness.release import Release
from .harness.waiting import eventually

pytestmark = pytest.mark.usefixtures("kvm")

OPEN_KVM = "exec 3<>/dev/kvm; sleep 600"
Expected = dict[str, tuple[str, str]]  # by target: the cause, and words of the summary or the fix


def kubectl(cluster: Cluster, *arguments: str) -> subprocess.CompletedProcess[str]:
    """With the plugin on its PATH."""
    env = {
        **cluster.env,
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{cluster.env['PATH']}",
        "HOME": str(cluster.kubeconfig.parent),
    }
    named = ["env", f"KUBECONFIG={cluster.kubeconfig}"]  # after the prefix, which sets its own
    command = [*cluster.prefix, *named, "kubectl", *arguments]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
    assert "Traceback" not in done.stderr
    assert done.stdout, done.stderr
    return done


def explain(cluster: Cluster, namespace: Namespace, target: str) -> Object:
    flags = [f"--kubeconfig={cluster.kubeconfig}", "-n", namespace.name, "-o", "json"]
    done = kubectl(cluster, "dra", "explain", target, *flags)
    answer: Object = json.loads(done.stdout)
    assert done.returncode == (answer["verdict"] in ("stuck", "unknown"))
    return answer


def assert_named(namespace: Namespace, expected: Expected, user: Cluster | None = None) -> None:
    def check(target: str) -> None:
        cause, words = expected[target]
        for attempt in eventually():
            with attempt:
                answer = explain(user or namespace.cluster, namespace, target)
                said = f"{answer['summary']} {answer['fix']}"
                assert (answer["cause"], words in said) == (cause, True), answer

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(check, expected))


def classic(name: str, node: str, count: int = 1, resource: str = CLASSIC_RESOURCE) -> Object:
    pod = example_pod("classic-pod.yaml", name=name, node=node, script=OPEN_KVM)
    pod["spec"]["containers"][0]["resources"] = {"limits": {resource: count}}
    return pod


def claiming(name: str, node: str, template: str = "hypervisor") -> Object:
    return example_pod(
        "hypervisor-pod.yaml", name=name, node=node, template=template, script=OPEN_KVM
    )


def template(name: str, *requests: Object, **more: object) -> Object:
    (made,) = shipped("templates/hypervisor.yaml")
    named = [{"name": f"r{number}", "exactly": one} for number, one in enumerate(requests)]
    return made | {
        "metadata": {"name": name},
        "spec": {"spec": {"devices": {"requests": named, **more}}},
    }


def of_class(name: str = "dra.hypervisor", **more: object) -> Object:
    return {"deviceClassName": name, **more}


def limit(namespace: Namespace, hard: Object) -> None:
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "team"}}
    namespace.create(quota | {"spec": {"hard": hard}})
    for attempt in eventually():
        with attempt:
            assert namespace.get("resourcequota", "team")["status"].get("used")


def deployment(pod: Object) -> Object:
    name = pod["metadata"]["name"]
    spec = pod["spec"] | {"restartPolicy": "Always"}
    pods = {"metadata": {"labels": {"app": name}}, "spec": spec}
    wanted = {"selector": {"matchLabels": {"app": name}}, "template": pods}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name},
        "spec": wanted,
    }


def tenant_of(namespace: Namespace, kubeconfig: Path) -> Cluster:
    account = f"--serviceaccount={namespace.name}:default"
    namespace.kubectl("create", "rolebinding", "tenant", "--clusterrole=edit", account)
    if namespace.cluster.minor < 33:  # the built-in roles do not cover claims yet
        namespace.kubectl(
            "create", "role", "claims", "--verb=get,list", "--resource=resourceclaims"
        )
        namespace.kubectl("create", "rolebinding", "claims", "--role=claims", account)
    token = namespace.kubectl("create", "token", "default").strip()
    return namespace.cluster.with_token(token, kubeconfig)


@contextmanager
def existing(cluster: Cluster, body: Object) -> Iterator[None]:
    cluster.send("create", body)
    try:
        yield
    finally:
        cluster.send("delete", body)


def hypervisors(cluster: Cluster, node: Node) -> dict[str, tuple[int, ...]]:
    """The counts of `kubectl dra devices`, by route."""
    selector = f"--selector=kubernetes.io/hostname={node.name}"
    rows = json.loads(kubectl(cluster, "dra", "devices", selector, "-ojson").stdout)["devices"]
    return {
        row["route"]: (row["total"], row["used"], row["free"], row["unhealthy"])
        for row in rows
        if row["kind"] == "hypervisor"
    }


def test_classic_pods(namespace: Namespace, special_node: Node) -> None:
    limit(namespace, {f"requests.{CLASSIC_RESOURCE}": 20})
    namespace.create(classic("holder", special_node.name, 12), classic("lost", "nowhere"))
    namespace.create(deployment(classic("greedy", special_node.name, 21)))
    namespace.running("holder")
    namespace.create(classic("late", special_node.name))

    assert_named(
        namespace,
        {
            "holder": ("healthy", f"with 12 {CLASSIC_RESOURCE}"),
            "lost": ("empty-pool", "kubernetes.io/hostname=nowhere"),
            "deployment/greedy": ("quota", "exceeded quota: team"),
            "late": ("taken", f"by pod {namespace.name}/holder"),
        },
    )
    assert hypervisors(namespace.cluster, special_node)["classic"] == (12, 12, 0, 0)
    if namespace.cluster.minor >= 26:  # an earlier kubectl completes nothing for a plugin
        typed = ["__complete", "dra", "explain", "-n", namespace.name, "ho"]
        assert kubectl(namespace.cluster, *typed).stdout.split() == ["holder", ":4"]


@pytest.mark.usefixtures("dra")
def test_pods_with_claims(
    namespace: Namespace, node: Node, special_node: Node, tmp_path: Path
) -> None:
    limit(namespace, {"mshv.dra.hypervisor.deviceclass.resource.k8s.io/devices": 0})
    nonsense = {"driver": "dra.hypervisor", "parameters": {"kind": "HypervisorConfig", "uid": -1}}
    templates = [
        template("everything", *[of_class()] * 7),
        template("no-class", of_class("absent.example.com")),
        template("over-quota", of_class("mshv.dra.hypervisor")),
        template("nonsense", of_class(), config=[{"opaque": nonsense}]),
        hypervisor_template("no-match", 'it.architecture == "riscv64"'),
        hypervisor_template("typo", 'it.archtecture == "amd64"'),
        *shipped("templates/domain-lab.yaml"),
    ]
    names = [one["metadata"]["name"] for one in templates[1:]]
    namespace.create(
        *templates,
        *shipped("templates/hypervisor.yaml"),
        claiming("holder", special_node.name, "everything"),
        *(claiming(name, node.name, name) for name in [*names, "no-template"]),
    )
    namespace.running("holder")
    namespace.create(claiming("late", special_node.name))

    assert_named(
        namespace,
        {
            "holder": ("healthy", f"runs on {special_node.name}"),
            "no-template": ("missing-template", '"no-template" does not exist'),
            "no-class": ("missing-class", '"absent.example.com" does not exist'),
            "over-quota": ("quota", "exceeded quota: team"),
            "no-match": ("no-match", "its devices have architecture="),
            "typo": ("selector-error", '"archtecture"'),
            "late": ("taken", f"(0 free, 1 needed), by pod {namespace.name}/holder"),
            "domain-lab": ("missing-domain", 'Domain "lab" does not exist'),
            "nonsense": ("prepare-failed", "uid"),
        },
    )
    tenant = tenant_of(namespace, tmp_path / "kubeconfig")
    seen_by_a_tenant = {
        "no-class": ("missing-class", '"absent.example.com" does not exist'),
        "late": ("unknown", "cannot allocate all claims"),
    }
    assert_named(namespace, seen_by_a_tenant, tenant)

    everywhere = json.loads(kubectl(namespace.cluster, "dra", "explain", "-A", "-ojson").stdout)
    stuck = {pod["name"] for group in everywhere["causes"] for pod in group["pods"]}
    assert ({*names, "late"} <= stuck, "holder" in stuck) == (True, False)
    claims = json.loads(
        kubectl(tenant, "dra", "claims", "-n", namespace.name, "-A", "-ojson").stdout
    )
    [held] = [row for row in claims["claims"] if row["pods"] == ["holder"]]
    assert (held["state"], held["node"], held["count"]) == ("held", special_node.name, 7)
    assert "resourceclaims of other namespaces" in claims["unseen"]
    assert hypervisors(namespace.cluster, special_node)["dra"] == (7, 7, 0, 0)


@pytest.mark.usefixtures("dra")
def test_the_scheduler_gives_the_same_answers_to_selectors(
    cluster: Cluster, namespace: Namespace, node: Node
) -> None:
    """It allocates the device only if every one of them comes out as the unit tests expect."""
    named = {"apiVersion": "resource.k8s.io/v1", "metadata": {"name": selectors.DRIVER}}
    pool = {"name": "all", "generation": 1, "resourceSliceCount": 1}
    devices = [{"name": "it", **selectors.DEVICE}]
    spec = {"driver": selectors.DRIVER, "allNodes": True, "pool": pool, "devices": devices}
    theirs = [{"cel": {"expression": f'device.driver == "{selectors.DRIVER}"'}}]
    agreeing = [
        {"cel": {"expression": f"({expression}) == {json.dumps(answer)}"}}
        for expression, answer in selectors.ANSWERS.items()
    ]
    with (
        existing(cluster, named | {"kind": "ResourceSlice", "spec": spec}),
        existing(cluster, named | {"kind": "DeviceClass", "spec": {"selectors": theirs}}),
    ):
        namespace.create(template("all", of_class(selectors.DRIVER, selectors=agreeing)))
        namespace.create(claiming("picky", node.name, "all"))

        for attempt in eventually():
            with attempt:
                pod = namespace.get("pod", "picky")
                assert "nodeName" in pod["spec"], pod["status"]


def test_faults_of_nodes(release: Release, namespace: Namespace, lab: Lab) -> None:
    """node-1 serves by DRA alone and has CDI off, node-2 has no agent, and node-3 loses its KVM."""
    cluster, (special, default) = release.cluster, release.values["pools"]
    by_dra = {"nodeSelector": {"kubernetes.io/hostname": "node-1"}}
    by_dra["config"] = {"kinds": {"hypervisor": {"serve": "dra"}}}
    expected = {
        "classic-1": ("dra-only", "node-1 serves those devices by DRA alone"),
        "classic-2": ("no-agent", "node-2"),
        "classic-3": ("unhealthy", "/dev/kvm"),
    }
    with ExitStack() as stack:
        stack.callback(wait_until_offered, cluster, lab, [2000, 2000, 12], [250, 250, 7])
        if cluster.has_dra:
            stack.enter_context(lab.nodes["node-1"].cdi_off())
        stack.enter_context(release.upgraded({"pools": [special, default | by_dra]}))
        stack.enter_context(lab.nodes["node-3"].without_device("/dev/kvm"))
        wait_until_offered(cluster, lab, [0, 0, 0], [250, None, 0])
        release.wait_until_rolled_out()
        namespace.create(*(classic(f"classic-{n}", f"node-{n}") for n in (1, 2, 3)))
        if cluster.has_dra:
            namespace.create(*shipped("templates/hypervisor.yaml"))
            namespace.create(*(claiming(f"claim-{n}", f"node-{n}") for n in (2, 3)))
            pod = claiming("claim-1", "node-1")
            pod["spec"]["containers"][0]["command"] = ["python3", "-c", "open('/dev/kvm')"]
            namespace.create(pod)
            expected["claim-1"] = ("cdi-off", "No such file or directory: '/dev/kvm'")
            expected |= {f"claim-{n}": expected[f"classic-{n}"] for n in (2, 3)}

        assert_named(namespace, expected)
        without_kvm = hypervisors(cluster, lab.nodes["node-3"])
        assert without_kvm["classic"] == (12, 0, 0, 12)
        assert not cluster.dra_version or without_kvm["dra"] == (7, 0, 0, 7)
        namespace.kubectl("delete", "pods", "--all", "--grace-period=1", "--wait=false")


def wait_until_offered(
    cluster: Cluster, lab: Lab, counts: list[int], slots: list[int | None]
) -> None:
    """By node. None: any number, as a kubelet keeps a departed agent's slices for a while."""
    for attempt in eventually():
        with attempt:
            assert [cluster.allocatable(name) for name in lab.nodes] == counts
            for name, wanted in zip(lab.nodes, slots, strict=True):
                assert not cluster.has_dra or wanted in (None, cluster.slots(name, "hypervisor"))


@pytest.mark.gates
@pytest.mark.usefixtures("dra")
def test_shared_devices_taints_and_mapped_names(
    cluster: Cluster, namespace: Namespace, node: Node, special_node: Node
) -> None:
    mapped = next(iter(shipped("deviceclasses.yaml"))) | {"metadata": {"name": "mapped"}}
    mapped["spec"]["extendedResourceName"] = "example.com/mapped"
    namespace.create(*shipped("templates/hypervisor.yaml"))
    namespace.create(template("everything", *[of_class()] * 7))
    namespace.create(claiming("holder", special_node.name, "everything"))
    namespace.running("holder")

    with existing(cluster, mapped), node.without_device("/dev/kvm"):
        for attempt in eventually():
            with attempt:
                assert not cluster.devices(node.name, "hypervisor")
        namespace.create(classic("late", special_node.name, resource="example.com/mapped"))
        namespace.create(claiming("kept-away", node.name))

        assert_named(
            namespace,
            {
                "late": ("taken", f"(0 free, 1 needed), by pod {namespace.name}/holder"),
                "kept-away": ("unhealthy", "these are unhealthy: kvm"),
            },
        )
    for attempt in eventually():
        with attempt:
            assert cluster.devices(node.name, "hypervisor")
