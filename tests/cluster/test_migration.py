"""`migrate`, and the steps of docs/migration.md."""

import shlex

import pytest
import yaml

from tests.support.migration import daemon_set, migrated

from .harness.cluster import CLASSIC_RESOURCE, Cluster, Object
from .harness.lab import IMAGE, Lab
from .harness.manifests import example_pod
from .harness.namespace import Namespace, new_namespace
from .harness.release import Release, is_ready
from .harness.waiting import eventually

# The hand-over is the same on every version, so it is not repeated on those without DRA.
pytestmark = pytest.mark.usefixtures("dra", "kvm")

DESCRIBE = "exec 3<>/dev/kvm; echo $HYPERLIGHT_HYPERVISOR $HYPERLIGHT_DEVICE_PATH"
NODE = "node-2"


def hyperlight_deployment() -> Object:
    pod = example_pod("classic-pod.yaml", script="sleep inf")["spec"] | {"restartPolicy": "Always"}
    labels = {"app": "sandbox"}
    template = {"metadata": {"labels": labels}, "spec": pod}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    metadata = {"name": "sandbox"}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}


def running_pod(namespace: Namespace, *, with_claims: bool) -> Object:
    for attempt in eventually():
        with attempt:
            pods = namespace.get("pods")["items"]
            pods = [pod for pod in pods if ("resourceClaims" in pod["spec"]) == with_claims]
            assert [pod["status"]["phase"] for pod in pods] == ["Running"]
    return dict(pods[0])


def test_a_hyperlight_deployment_runs_before_and_after_it_gets_claims(
    cluster: Cluster, namespace: Namespace
) -> None:
    def apply(text: str) -> None:
        cluster.kubectl("apply", f"--namespace={namespace.name}", "--filename=-", stdin=text)

    apply(yaml.safe_dump(hyperlight_deployment()))
    before = running_pod(namespace, with_claims=False)["metadata"]["name"]
    assert namespace.sh(before, DESCRIBE) == "kvm /dev/kvm"

    served = cluster.get("deviceclass", "dra.hypervisor")["apiVersion"]
    version = f"--api-version={served.partition('/')[2]}"
    (file,) = migrated([hyperlight_deployment()], "--workloads", version)["files"]
    apply(file["text"])

    after = running_pod(namespace, with_claims=True)
    name = after["metadata"]["name"]
    assert namespace.sh(name, DESCRIBE) == "kvm /dev/kvm"
    assert CLASSIC_RESOURCE not in str(after["spec"]["containers"][0]["resources"])
    (result,) = namespace.claim_of(name)["status"]["allocation"]["devices"]["results"]
    assert result["driver"] == "dra.hypervisor"


def hyperlight_plugin(namespace: str) -> Object:
    """Its stand-in is this driver with no chart and no API server, which serves just as it does."""
    plugin = daemon_set(
        IMAGE,
        name="hyperlight-device-plugin",
        env={"DEVICE_COUNT": "37", "DEVICE_UID": "4321", "DEVICE_GID": "99"},
        mounts={"/var/run/cdi": "/var/run/cdi", "/host/dev": "/dev", "/host/sys": "/sys"},
        container={"args": ["run", "--host-root=/host"], "securityContext": {"runAsUser": 0}},
        nodeSelector={"kubernetes.io/hostname": NODE},
        automountServiceAccountToken=False,
    )
    plugin["metadata"]["namespace"] = namespace
    return dict(plugin)


@pytest.mark.slow
def test_a_node_goes_from_hyperlights_plugin_to_the_migrated_values_and_back(
    release: Release, namespace: Namespace, lab: Lab
) -> None:
    cluster = release.cluster

    def new_pod_sees(name: str) -> str:
        for attempt in eventually():
            with attempt:
                assert cluster.allocatable(NODE) == 37
        namespace.create(example_pod("classic-pod.yaml", name=name, node=NODE, script="sleep inf"))
        namespace.running(name)
        return namespace.sh(name, f"{DESCRIBE} $(stat -c %u:%g:%a /dev/kvm)")

    def hand_to(label: str, *, plugins: int, agents: int) -> None:
        cluster.kubectl("label", "--overwrite", "node", NODE, label)
        for attempt in eventually():
            with attempt:
                ours = [pod for pod in release.agents() if pod["spec"].get("nodeName") == NODE]
                assert [is_ready(pod) for pod in ours] == [True] * agents
                assert [is_ready(pod) for pod in system.get("pods")["items"]] == [True] * plugins
                assert cluster.allocatable(NODE) == 37 * (plugins + agents)

    with new_namespace(cluster, "privileged") as system:
        system.create(hyperlight_plugin(system.name))
        live = system.get("daemonsets")
        # These are the stand-in's own, and would make it a fork of the plugin.
        del live["items"][0]["spec"]["template"]["spec"]["containers"][0]["args"]
        result = migrated([live], "--by-label")
        ((label, patch),) = ((one["label"], one["patch"]) for one in result["plugins"])
        special, default = release.values["pools"]
        others = {"key": "kubernetes.io/hostname", "operator": "NotIn", "values": [NODE]}
        pools = [
            special,
            {"name": "migrated", **result["values"]["agent"]},
            default | {"nodeSelectorTerms": [{"matchExpressions": [others]}]},
        ]
        with release.upgraded({"pools": pools}):
            try:
                cluster.kubectl(*shlex.split(patch)[1:])
                hand_to(f"{label}-", plugins=1, agents=0)
                before = new_pod_sees("before")

                hand_to(f"{label}=none", plugins=0, agents=0)
                hand_to(f"{label}=agent", plugins=0, agents=1)
                assert new_pod_sees("after") == before == "kvm /dev/kvm 4321:99:666"

                hand_to(f"{label}=none", plugins=0, agents=0)
                hand_to(f"{label}-", plugins=1, agents=0)
                assert namespace.sh("before", DESCRIBE) == namespace.sh("after", DESCRIBE)
            finally:
                system.kubectl("delete", "daemonsets", "--all", "--cascade=foreground")
                cluster.kubectl("label", "node", NODE, f"{label}-")
    for attempt in eventually():
        with attempt:
            assert cluster.allocatable(NODE) == 2000
