"""Ordinary failures get their true cause, and the fix that is printed makes the pod run."""

import json
import re
import secrets

import pytest

from .harness.cluster import KVM_IS_SIMULATED, Object
from .harness.lab import Node
from .harness.manifests import hypervisor_template, shipped
from .harness.namespace import Namespace
from .harness.release import NAME, NAMESPACE, Release, merged
from .harness.waiting import eventually
from .test_doctor import finding, from_afar, healthy
from .test_explain import assert_named, claiming, limit, of_class, template

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("dra", "kvm")]


def changed(pod: Object, **container: object) -> Object:
    copy = json.loads(json.dumps(pod))
    copy["spec"]["containers"][0] |= container
    return copy


def opening(path: str, pod: Object) -> Object:
    script = f"import time; open('{path}', 'rb', 0); time.sleep(600)"
    return changed(pod, command=["python3", "-c", script])


def domain(name: str, *classes: str, **spec: object) -> Object:
    wanted = {"claimTemplate": {"name": name, "deviceClasses": classes or ["dra.hypervisor"]}}
    metadata = {"name": name}
    return {
        "apiVersion": "dra.hypervisor/v1alpha1",
        "kind": "Domain",
        "metadata": metadata,
        "spec": wanted | spec,
    }


def recreate(namespace: Namespace, *pods: Object) -> None:
    namespace.kubectl("delete", "pods", *(pod["metadata"]["name"] for pod in pods))
    namespace.create(*pods)


def assert_run(namespace: Namespace, *pods: str) -> None:
    for pod in pods:
        for attempt in eventually(180, pause=2):
            with attempt:  # a change to the pod spares it the kubelet's wait before the next try
                namespace.kubectl(
                    "annotate", "--overwrite", "pod", pod, f"try={secrets.token_hex()}"
                )
                namespace.kubectl("wait", f"pod/{pod}", "--for=condition=Ready", "--timeout=3s")
    assert_named(namespace, dict.fromkeys(pods, ("healthy", "runs on")))


def run_command_in(fix: str, namespace: Namespace) -> None:
    namespace.cluster.kubectl(*re.findall("`kubectl (.*?)`", fix)[0].split())


def test_mistakes_in_a_pods_spec(namespace: Namespace, node: Node) -> None:
    typo, sidecar = (opening("/dev/kvm", claiming(name, node.name)) for name in ("typo", "sidecar"))
    listing = {"claims": [{"name": "hypervisor", "request": "vm"}]}
    only_the_sidecar = changed(sidecar, resources={})
    only_the_sidecar["spec"]["containers"].append(
        sidecar["spec"]["containers"][0] | {"name": "side"}
    )
    mount = changed(claiming("mount", node.name), volumeMounts=[{"name": "v", "mountPath": "/v"}])
    mount["spec"]["volumes"] = [{"name": "v", "configMap": {"name": "absent"}}]
    namespace.create(*shipped("templates/hypervisor.yaml"))
    namespace.create(changed(typo, resources=listing), only_the_sidecar, mount)

    assert_named(
        namespace,
        {
            "typo": ("unknown-request", "remove `request`"),
            "sidecar": ("claim-unused", "add `claims: [{name: hypervisor}]`"),
            "mount": ("setup-failed", 'configmap "absent" not found'),
        },
    )

    namespace.kubectl("create", "configmap", "absent")
    recreate(namespace, typo, sidecar)
    assert_run(namespace, "typo", "sidecar", "mount")


def test_a_sandbox_that_cannot_be_made(namespace: Namespace, node: Node) -> None:
    pod = claiming("it", node.name)
    namespace.create(*shipped("templates/hypervisor.yaml"))
    sysctl = {"sysctls": [{"name": "net.ipv4.ip_local_port_range", "value": "nonsense"}]}
    namespace.create(merged(pod, {"spec": {"securityContext": sysctl}}))

    assert_named(namespace, {"it": ("setup-failed", "FailedCreatePodSandBox")})

    recreate(namespace, pod)
    assert_run(namespace, "it")


def test_a_quota_of_zero(namespace: Namespace, node: Node) -> None:
    name = "dra.hypervisor.deviceclass.resource.k8s.io/devices"
    limit(namespace, {name: 0})
    namespace.create(*shipped("templates/hypervisor.yaml"), claiming("it", node.name))

    assert_named(namespace, {"it": ("quota", f"have {name} raised to at least 1")})

    namespace.kubectl(
        "patch", "resourcequota/team", "-p", json.dumps({"spec": {"hard": {name: 1}}})
    )
    assert_run(namespace, "it")


def test_mistakes_in_domains_and_their_claims(namespace: Namespace, node: Node) -> None:
    taken = opening("/run/domains/taken/settings.json", claiming("taken", node.name, "taken"))
    namespace.create(template("taken", of_class()))
    namespace.create(domain("taken"), domain("typo", "kmv.dra.hypervisor"), domain("shared"))
    namespace.kubectl("wait", "domain/shared", "--for=condition=TemplateReady")
    made = namespace.get("resourceclaimtemplate/shared")
    metadata = {"name": "shared", "labels": made["spec"]["metadata"]["labels"]}
    by_hand = {"apiVersion": made["apiVersion"], "kind": "ResourceClaim", "metadata": metadata}
    sharing = claiming("shared", node.name)
    sharing["spec"]["resourceClaims"] = [{"name": "hypervisor", "resourceClaimName": "shared"}]
    namespace.create(by_hand | {"spec": made["spec"]["spec"]}, sharing, taken)
    namespace.create(claiming("typo", node.name, "typo"))

    assert_named(
        namespace,
        {
            "shared": ("prepare-failed", "make it from a ResourceClaimTemplate"),
            "taken": ("template-not-ready", "already exists and is not this Domain's: delete it"),
            "domain/taken": ("template-not-ready", "already exists"),
            "domain/typo": ("missing-class", "no DeviceClass kmv.dra.hypervisor"),
        },
    )
    row = namespace.kubectl("get", "domain/typo", "--no-headers").split()
    assert (row.count("False"), row[-2]) == (2, "MissingDeviceClass")

    namespace.kubectl("delete", "resourceclaimtemplate/taken")
    correct = {"spec": {"claimTemplate": {"deviceClasses": ["kvm.dra.hypervisor"]}}}
    namespace.kubectl("patch", "domain/typo", "--type=merge", "-p", json.dumps(correct))
    namespace.kubectl("wait", "domain/taken", "domain/typo", "--for=condition=TemplateReady")
    recreate(namespace, taken, *(claiming(name, node.name, name) for name in ("shared", "typo")))
    assert_run(namespace, "shared", "taken", "typo")


def test_a_domain_that_can_never_form(namespace: Namespace) -> None:
    ring, parallel = shipped("examples/domain-statefulset.yaml")
    parallel = merged(parallel, {"spec": {"replicas": 2}})
    namespace.create(
        ring, merged(parallel, {"spec": {"podManagementPolicy": "OrderedReady", "replicas": 3}})
    )
    assert_named(namespace, {"ring-0": ("too-few-members", "`podManagementPolicy: Parallel`")})

    namespace.kubectl("delete", "statefulset/ring", "--cascade=foreground")
    namespace.create(parallel)
    short = ("too-few-members", "give statefulset/ring 1 more pod")
    assert_named(namespace, {"ring-0": short, "domain/ring": short})

    namespace.kubectl("scale", "statefulset/ring", "--replicas=3")
    assert_run(namespace, "ring-0")
    assert_named(namespace, {"domain/ring": ("healthy", "3 members")})


def test_a_controller_without_replicas(release: Release, namespace: Namespace, node: Node) -> None:
    namespace.create(domain("lab"))
    namespace.kubectl("wait", "domain/lab", "--for=condition=TemplateReady")
    scale = ["scale", f"--namespace={NAMESPACE}", f"deployment/{NAME}-controller"]
    release.cluster.kubectl(*scale, "--replicas=0")
    try:
        fix = finding(from_afar(release.cluster), "agents", "scaled to 0 replicas")["fix"]
        namespace.create(claiming("it", node.name, "lab"))
        assert_named(namespace, {"it": ("no-controller", fix)})

        run_command_in(fix, namespace)
        assert_run(namespace, "it")
    finally:
        release.cluster.kubectl(*scale, "--replicas=1")


def test_a_node_with_claims_that_has_left_its_pool(
    release: Release, namespace: Namespace, node: Node
) -> None:
    namespace.create(*shipped("templates/hypervisor.yaml"), claiming("it", node.name))
    namespace.running("it")
    with release.upgraded(release.with_pool("default", {"nodeSelector": {"pool": "yes"}})):
        found = finding(from_afar(release.cluster), "agents", "claims and no agent")
        assert (node.name in found["nodes"], "label the node" in found["fix"]) == (True, True)
        namespace.kubectl("delete", "pod/it", "--wait=false")
        assert_named(namespace, {"it": ("no-agent", "can't be deleted")})

        release.cluster.kubectl("label", "nodes", node.name, "pool=yes")
        try:
            namespace.create(claiming("next", node.name))
            assert_run(namespace, "next")
        finally:
            release.cluster.kubectl("label", "nodes", node.name, "pool-")
    healthy(from_afar(release.cluster))


def test_a_slot_count_that_was_lowered_below_the_slots_in_use(
    release: Release, namespace: Namespace, node: Node
) -> None:
    holders = "first", "second"
    namespace.create(*shipped("templates/hypervisor.yaml"))
    namespace.create(*(claiming(name, node.name) for name in holders))
    assert_run(namespace, *holders)
    one_slot = {"config": {"kinds": {"hypervisor": {"slots": 1}}}}
    with release.upgraded(release.with_pool("default", one_slot)):
        release.wait_until_rolled_out()
        for attempt in eventually():
            with attempt:
                assert release.cluster.slots(node.name, "hypervisor") == 0
        namespace.create(claiming("next", node.name))
        assert_named(namespace, {"next": ("taken", "fewer slots of kvm are published")})

        namespace.kubectl("delete", "pods", *holders)
        assert_run(namespace, "next")


def test_a_class_of_the_other_hypervisor_or_of_a_kind_that_is_off(
    release: Release, namespace: Namespace, node: Node
) -> None:
    tun = opening("/dev/net/tun", claiming("tun", node.name, "tun"))
    namespace.create(*shipped("templates/hypervisor.yaml"))
    namespace.create(
        *(template(name, of_class(f"{name}.dra.hypervisor")) for name in ("mshv", "tun"))
    )
    namespace.create(claiming("mshv", node.name, "mshv"), tun)
    assert_named(
        namespace,
        {
            "mshv": ("not-offered", 'ask for class "dra.hypervisor"'),
            "tun": ("missing-class", "turn on kinds.vm"),
        },
    )

    recreate(namespace, claiming("mshv", node.name))
    with release.upgraded(release.with_pool("default", {"config": {"kinds": {"vm": {}}}})):
        release.wait_until_rolled_out()
        assert_run(namespace, "mshv", "tun")
        namespace.kubectl("delete", "pods", "--all")


@pytest.mark.skipif(
    KVM_IS_SIMULATED, reason="only a real /dev/kvm can be probed, and there is none"
)
def test_a_selector_on_what_only_a_privileged_agent_publishes(
    release: Release, namespace: Namespace, node: Node
) -> None:
    selectors = {"guarded": "has(it.maxVcpus) && it.maxVcpus > 0", "bare": "it.maxVcpus > 0"}
    for name, selector in selectors.items():
        namespace.create(hypervisor_template(name, selector), claiming(name, node.name, name))
    fix = "set `privileged: true` for that node's pool"
    assert_named(namespace, {"guarded": ("no-match", fix), "bare": ("selector-error", fix)})

    with release.upgraded(release.with_pool("default", {"privileged": True})):
        release.wait_until_rolled_out()
        assert_run(namespace, *selectors)


def test_a_value_that_helm_accepts_and_the_agent_refuses(
    release: Release, namespace: Namespace, special_node: Node
) -> None:
    with release.upgraded(
        release.with_pool("special", {"config": {"kinds": {"tap": {"subnet": "10.0.0.0/33"}}}})
    ):
        found = finding(from_afar(release.cluster), "config", "refuse their config")
        assert found["fix"] == "correct that in the chart's values, and run `helm upgrade`"

    namespace.create(*shipped("templates/hypervisor.yaml"), claiming("it", special_node.name))
    assert_run(namespace, "it")


def test_a_device_that_is_not_claimed_and_a_mount_without_a_source(
    release: Release, namespace: Namespace, node: Node
) -> None:
    entry = {
        "name": "fuse",
        "paths": ["/dev/fuse"],
        "count": 2,
        "mounts": [{"path": "/run/firmware"}],
    }
    kinds = {"vm": {}, "hostDevices": [entry]}
    tun = opening("/dev/net/tun", claiming("tun", node.name))
    mount = opening("/dev/fuse", claiming("mount", node.name, "fuse"))
    with release.upgraded(release.with_pool("default", {"config": {"kinds": kinds}})):
        release.wait_until_rolled_out()
        namespace.create(
            *shipped("templates/hypervisor.yaml"), *shipped("templates/fuse.yaml"), tun, mount
        )
        assert_named(
            namespace,
            {
                "tun": ("not-requested", "ask for dra.hypervisor/tun in its limits"),
                "mount": ("missing-mount", "create /run/firmware on the node"),
            },
        )

        node.sh("mkdir /run/firmware")
        try:
            recreate(
                namespace,
                changed(
                    tun,
                    resources={
                        "limits": {"dra.hypervisor/tun": 1},
                        "claims": [{"name": "hypervisor"}],
                    },
                ),
                mount,
            )
            assert_run(namespace, "tun", "mount")
        finally:
            namespace.kubectl("delete", "pods", "--all")
            node.sh("rmdir /run/firmware")


def test_a_node_that_is_not_ready(release: Release, namespace: Namespace, node: Node) -> None:
    namespace.create(*shipped("templates/hypervisor.yaml"), claiming("old", node.name))
    namespace.running("old")
    down = ("node-not-ready", "Kubelet stopped posting node status")
    with node.kubelet_stopped():
        assert_named(namespace, {"old": down})
        namespace.create(claiming("new", node.name))
        assert_named(namespace, {"new": down})

    assert_run(namespace, "old", "new")
    release.wait_until_rolled_out()
