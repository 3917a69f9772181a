"""The chart, rendered offline."""

import itertools
import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import Any

import pytest
import yaml

from tests.support.needs import lacks

REPOSITORY = Path(__file__).resolve().parents[2]
CHART = REPOSITORY / "helm" / "dra-driver"

ONLINE = (
    "--api-versions=apps/v1/DaemonSet,resource.k8s.io/v1/DeviceClass"  # as a cluster lists them
)

Object = dict[str, Any]


class RefusedError(Exception):
    pass


@pytest.fixture(autouse=True)
def helm_on_path() -> None:
    if not shutil.which("helm"):
        lacks("helm is not on PATH: `lab/lab install` fetches it, and `lab/lab path` says where")


def render(values: Object | None = None, *flags: str, kubernetes: str = "1.34.0") -> list[Object]:
    command = ["helm", "template", "dra-driver", str(CHART), "--namespace=drivers", "--values=-"]
    done = subprocess.run(
        [*command, f"--kube-version={kubernetes}", f"--kubeconfig={os.devnull}", *flags],
        input=json.dumps(values or {}),
        text=True,
        capture_output=True,
        check=False,
    )
    if done.returncode:
        raise RefusedError(done.stderr)
    return [each for each in yaml.safe_load_all(done.stdout) if each]


def of_kind(kind: str, objects: list[Object]) -> dict[str, Object]:
    return {each["metadata"]["name"]: each for each in objects if each["kind"] == kind}


def agent_pod(objects: list[Object], pool: str = "default") -> Object:
    return dict(of_kind("DaemonSet", objects)[f"dra-driver-{pool}"]["spec"]["template"])


def container(pod: Object) -> Object:
    return dict(pod["spec"]["containers"][0])


def config(pod: Object) -> Object:
    return dict(yaml.safe_load(pod["metadata"]["annotations"]["dra.hypervisor/config"]))


def host_mounts(pod: Object) -> dict[str, str]:
    """Each host path that the pod mounts, and where, with ":ro" if it is read-only."""
    paths = {v["name"]: v["hostPath"]["path"] for v in pod["spec"]["volumes"] if "hostPath" in v}
    return {
        paths[mount["name"]]: mount["mountPath"] + (":ro" if mount.get("readOnly") else "")
        for mount in container(pod)["volumeMounts"]
        if mount["name"] in paths
    }


def rights(objects: list[Object]) -> dict[str, set[str]]:
    rules = of_kind("ClusterRole", objects)["dra-driver-agent"]["rules"]
    return {resource: set(rule["verbs"]) for rule in rules for resource in rule["resources"]}


def runs_on(pod: Object, labels: dict[str, str]) -> bool:
    if not pod["spec"]["nodeSelector"].items() <= labels.items():
        return False
    if "affinity" not in pod["spec"]:
        return True
    required = pod["spec"]["affinity"]["nodeAffinity"]
    return any(
        all(
            (labels.get(rule["key"]) in rule["values"]) == (rule["operator"] == "In")
            for rule in term["matchExpressions"]
        )
        for term in required["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
    )


def test_the_device_classes_are_the_shipped_ones() -> None:
    shipped = yaml.safe_load_all((REPOSITORY / "resourceclasses/deviceclasses.yaml").read_text())
    rendered = of_kind("DeviceClass", render())
    for each in rendered.values():
        del each["metadata"]["labels"]

    assert rendered == of_kind("DeviceClass", list(shipped))


def test_every_shipped_manifest_is_named_by_a_cluster_test() -> None:
    tests = "".join(path.read_text() for path in (REPOSITORY / "tests/cluster").rglob("*.py"))
    folder = REPOSITORY / "resourceclasses"
    manifests = [str(path.relative_to(folder)) for path in folder.rglob("*.yaml")]

    assert manifests
    assert [path for path in manifests if f'shipped("{path}")' not in tests] == []


@pytest.mark.parametrize(
    ("setting", "kubernetes", "served", "expected"),
    [
        ("auto", "1.34.0", [], "v1"),
        ("auto", "1.34.1-eks-1", [], "v1"),
        ("auto", "1.33.0", [], None),
        ("auto", "1.33.0", ["v1beta1", "v1beta2"], "v1beta2"),
        ("auto", "1.34.0", ["v1beta1", "v1"], "v1"),
        ("auto", "1.34.0", ["v1alpha3"], None),
        ("v1beta1", "1.32.0", [], "v1beta1"),
        ("none", "1.34.0", ["v1"], None),
    ],
)
def test_the_resource_api_version_follows_the_value_then_the_cluster(
    setting: str, kubernetes: str, served: list[str], expected: str | None
) -> None:
    kinds = [f"resource.k8s.io/{version}/DeviceClass" for version in served]
    flags = [f"--api-versions={kind}" for kind in (*kinds, "apps/v1/DaemonSet")] if served else []

    objects = render({"resourceApiVersion": setting}, *flags, kubernetes=kubernetes)

    versions = {each["apiVersion"] for each in of_kind("DeviceClass", objects).values()}
    assert versions == ({f"resource.k8s.io/{expected}"} if expected else set())


def test_the_crd_is_upgraded_with_the_release_and_never_pruned() -> None:
    crd = of_kind("CustomResourceDefinition", render())["domains.dra.hypervisor"]

    assert crd["metadata"]["annotations"] == {
        "helm.sh/resource-policy": "keep",
        "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
    }


def test_the_agent_gets_only_the_rights_that_it_uses() -> None:
    assert rights(render()) == {
        "nodes": {"list", "watch"},
        "resourceslices": {"list", "watch", "create", "update", "delete"},
        "resourceclaims": {"get", "list"},
        "configmaps": {"list"},  # only cluster-autoscaler's
        "domains": {"get", "list", "watch"},
    }


@pytest.mark.parametrize(("kubernetes", "granted"), [("1.25.0", False), ("1.30.0", True)])
def test_the_right_to_write_slices_comes_only_with_its_policy(
    kubernetes: str, granted: bool
) -> None:
    objects = render(kubernetes=kubernetes)

    assert ("resourceslices" in rights(objects)) == granted
    assert bool(of_kind("ValidatingAdmissionPolicyBinding", objects)) == granted


def test_the_agent_is_critical_and_unprivileged_by_default() -> None:
    pod = agent_pod(render())
    context = container(pod)["securityContext"]

    assert pod["spec"]["priorityClassName"] == "system-node-critical"
    assert not context["privileged"]
    assert not context["allowPrivilegeEscalation"]
    assert context["capabilities"] == {"drop": ["ALL"]}
    assert context["readOnlyRootFilesystem"]


def test_selinux_options_reach_the_container() -> None:
    pod = agent_pod(render({"agent": {"seLinuxOptions": {"type": "spc_t"}}}))

    assert container(pod)["securityContext"]["seLinuxOptions"] == {"type": "spc_t"}


def test_mounts_follow_the_kubelets_root_except_for_the_classic_socket() -> None:
    pod = agent_pod(render({"agent": {"kubeletDir": "/k0s/", "cdiDir": "/etc/cdi"}}))

    assert "--kubelet-dir=/k0s" in container(pod)["args"]
    assert host_mounts(pod) == {
        "/k0s/plugins/dra.hypervisor": "/k0s/plugins/dra.hypervisor",
        "/k0s/plugins_registry": "/k0s/plugins_registry",
        "/k0s/pod-resources": "/k0s/pod-resources:ro",
        "/var/lib/kubelet/device-plugins": "/var/lib/kubelet/device-plugins",
        "/etc/cdi": "/var/run/cdi",
        "/proc/1/mountinfo": "/run/host-mountinfo:ro",
        "/dev": "/host/dev:ro",
        "/sys": "/host/sys:ro",
        "/proc/cpuinfo": "/host/proc/cpuinfo:ro",
    }


def test_a_kind_that_is_off_gets_no_mounts_rights_or_classes() -> None:
    def without(kind: str) -> list[Object]:
        return render({"agent": {"config": {"kinds": {kind: {"enabled": False}}}}})

    no_hypervisor = without("hypervisor")
    assert "/dev" not in host_mounts(agent_pod(no_hypervisor))
    assert list(of_kind("DeviceClass", no_hypervisor)) == ["domain.dra.hypervisor"]
    assert "domains" not in rights(without("domain"))


def test_a_pool_overrides_the_shared_settings_and_leaves_other_pools_alone() -> None:
    shared = {"privileged": True, "config": {"kinds": {"hypervisor": {"classicCount": 5}}}}
    first = {
        "name": "first",
        "nodeSelector": {"pool": "first"},
        "privileged": False,
        "tolerations": [],
        "env": {"DEVICE_UID": 4000000000},
        "config": {"kinds": {"hypervisor": {"classicUid": 0}}},
    }
    objects = render({"agent": shared, "pools": [first, {"name": "rest"}]})

    pod = agent_pod(objects, "first")
    assert config(pod)["kinds"] == {"hypervisor": {"classicCount": 5, "classicUid": 0}}
    assert not container(pod)["securityContext"]["privileged"]
    assert "tolerations" not in pod["spec"]
    assert {"name": "DEVICE_UID", "value": "4000000000"} in container(pod)["env"]
    assert (
        agent_pod(objects, "rest")["metadata"]["annotations"]
        == (agent_pod(render({"agent": shared}))["metadata"]["annotations"])
    )
    assert container(agent_pod(objects, "rest"))["securityContext"]["privileged"]


def test_every_node_is_in_the_first_pool_that_selects_it_and_in_no_other() -> None:
    selectors: dict[str, dict[str, str]] = {
        "ab": {"a": "1", "b": "1"},
        "a2": {"a": "2"},
        "bc": {"b": "1", "c": "1"},
        "rest": {},
    }
    not_excluded = {"matchExpressions": [{"key": "skip", "operator": "NotIn", "values": ["1"]}]}
    objects = render(
        {
            "agent": {"nodeSelectorTerms": [not_excluded]},
            "pools": [{"name": name, "nodeSelector": each} for name, each in selectors.items()],
        }
    )

    for values in itertools.product(["", "1", "2"], repeat=4):
        labels = {k: v for k, v in zip(["a", "b", "c", "skip"], values, strict=True) if v}
        labels["kubernetes.io/os"] = "linux"
        selecting = [name for name, each in selectors.items() if each.items() <= labels.items()]
        running = [name for name in selectors if runs_on(agent_pod(objects, name), labels)]
        assert running == ([] if labels.get("skip") == "1" else selecting[:1]), labels


def test_a_digest_beats_the_tag() -> None:
    digest = "sha256:" + "a" * 64
    pod = agent_pod(render({"image": {"repository": "mine", "tag": "1", "digest": digest}}))

    assert container(pod)["image"] == f"mine@{digest}"


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"kubeletDir": "/k0s"}, "kubeletDir"),
        ({"resourceApiVersion": "v1alpha3"}, "resourceApiVersion"),
        ({"agent": {"kubeletDir": "relative"}}, "kubeletDir"),
        ({"agent": {"env": {"NODE_NAME": "other"}}}, "NODE_NAME"),
        ({"agent": {"config": {"cleanupInterval": "10 minutes"}}}, "cleanupInterval"),
        ({"agent": {"config": {"kinds": {"hypervsior": {}}}}}, "hypervsior"),
        ({"agent": {"config": {"kinds": {"domain": {"slots": 2049}}}}}, "slots"),
        ({"pools": [{"name": "a", "priviliged": True}]}, "priviliged"),
        ({"pools": [{"privileged": True}]}, "name"),
        ({"pools": [{"name": "a", "nodeSelector": {"x": "1"}}, {"name": "a"}]}, "used twice"),
        ({"pools": [{"name": "a"}, {"name": "b", "nodeSelector": {"x": "1"}}]}, "narrower pool"),
    ],
)
def test_bad_values_are_refused_by_name(values: Object, named: str) -> None:
    with pytest.raises(RefusedError, match=named):
        render(values)


def test_both_ways_in_the_docs_keep_slices_to_vm_nodes() -> None:
    page = (REPOSITORY / "docs/autoscaling.md").read_text()
    [flag], [pools] = re.findall(r"--set-string \S+", page), re.findall(r"(?s)(pools:.*?)```", page)
    linux = {"kubernetes.io/os": "linux"}

    for pod in (
        agent_pod(render({}, *flag.split())),
        agent_pod(render(yaml.safe_load(pools)), "vms"),
    ):
        assert runs_on(pod, linux | {"workload": "vms"})
        assert not runs_on(pod, linux)
