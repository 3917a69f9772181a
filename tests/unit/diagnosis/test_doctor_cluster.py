"""`doctor`'s checks of the cluster, and how it chooses between a node and all of them."""

import json

import pytest

from dra_driver.kube.resources import CLAIMS, CLASSES, EVENTS, PODS, SLICES
from dra_driver.model.names import DRIVER
from dra_driver.testing.api_server import Reply
from dra_driver.tools.diagnosis.reader import DEPLOYMENTS
from tests.support.commands import command
from tests.support.rig import uid
from tests.unit.diagnosis.clinic import labels_of

WELL = [{"name": "hypervisor", "detail": "probed"}]
NO_KVM = {"cause": "absent", "message": "no hypervisor"}


def publish(rig, node, *, of=1):
    pool = {"name": node, "generation": 1, "resourceSliceCount": of}
    attributes = {"kind": {"string": "hypervisor"}, "type": {"string": "mshv"}}
    devices = [{"name": "mshv-0", "attributes": attributes}]
    spec = {"driver": DRIVER, "nodeName": node, "pool": pool, "devices": devices}
    rig.api.create(SLICES, {"metadata": {"name": node}, "spec": spec})


def complain(rig, about, reason, message):
    event = {"involvedObject": {"uid": uid(about)}, "reason": reason, "message": message}
    rig.api.create(EVENTS, {"metadata": {"namespace": "drivers", "name": "event"}, **event})


def test_from_afar_it_says_what_it_could_not_check_and_only_reads(clinic, rig, server):
    clinic.install()
    clinic.agent_pod()
    publish(rig, rig.name)
    rig.api.create(CLASSES, {"metadata": {"name": f"mshv.{DRIVER}"}})
    clinic.said[rig.name] = WELL
    del server.requests[:]

    report = clinic.examine("--cluster", flags=False)

    assert (report["scope"], report["findings"]) == ("cluster", [])
    skipped = {one["check"] for one in report["checks"] if one["status"] == "skipped"}
    assert skipped == {"cdi", "device-access", "records", "selinux"}
    assert all(r.method == "GET" or r.path.endswith("reviews") for r in server.requests)


@pytest.mark.parametrize(
    ("version", "kinds", "status", "words"),
    [
        ("v1.29.4", {}, "note", "upgrade to Kubernetes 1.34"),
        ("v1.33.1-gke.1", {}, "note", "feature gate DynamicResourceAllocation"),
        ("v1.29.4", {"dpu": {"serve": "dra"}}, "broken", "no pod can get dpu"),
        ("v1.34.3", {}, "broken", "no pod can get domain"),
        ("v1.34.3", {"domain": {"enabled": False}}, "note", "--runtime-config"),
    ],
)
def test_a_cluster_without_dra_is_broken_if_a_kind_needs_it(clinic, version, kinds, status, words):
    clinic.server.dra_versions, clinic.version = [], version
    clinic.install(kinds=kinds)

    clinic.expect_from_afar("dra", status, words)


def test_missing_rights_are_named_for_the_agents_account_or_else_the_credentials(clinic):
    clinic.denied = {("create", "resourceslices"), ("watch", "domains"), ("patch", "nodes")}
    lacking = "may not: create resourceslices.resource.k8s.io; watch domains.dra.hypervisor"

    assert clinic.expect("rbac", "broken", "")["message"] == f"this identity {lacking}"
    clinic.install(kinds={"computeDomain": {}})
    clinic.expect_from_afar("rbac", "broken", f"service account drivers/agent {lacking}; patch")


def test_a_review_that_comes_back_empty_is_no_verdict(clinic, server):
    usual = server.intercept
    server.intercept = lambda asked: Reply(201, {}) if asked.method == "POST" else usual(asked)

    clinic.expect("rbac", "skipped", "has no status")


def test_a_missing_class_is_named_by_the_nodes_devices_or_by_the_slices(clinic, rig):
    rig.api.delete(CLASSES, {"metadata": {"name": f"domain.{DRIVER}"}})
    clinic.expect("device-classes", "broken", f"no DeviceClass domain.{DRIVER}:")

    publish(rig, "azure")
    clinic.expect_from_afar("device-classes", "broken", f"no DeviceClass mshv.{DRIVER}:")


@pytest.mark.parametrize(
    ("kubelet", "statuses"),
    [
        ("v1.31.9", ["warning"]),
        ("v1.34.1-eks-113cf36", ["broken", "note"]),
        ("v1.34.2", ["note"]),
        ("v1.34.10", ["ok"]),
        ("", ["skipped"]),
    ],
)
def test_kubelets_with_known_faults_are_named(clinic, kubelet, statuses):
    clinic.node_has(kubeletVersion=kubelet)

    assert [one["status"] for one in clinic.results("kubelet-version")] == statuses


def test_nodes_without_a_hypervisor_warn_together_and_are_broken_if_none_has_one(clinic):
    clinic.install()
    for node in ("a", "b"):
        clinic.agent_pod(node)
        clinic.said[node] = [WELL[0] | {"trouble": NO_KVM}]
    assert clinic.expect_from_afar("devices", "broken", "no hypervisor")["nodes"] == ["a", "b"]

    clinic.agent_pod("c")
    clinic.said["c"] = WELL
    results = clinic.results("devices", "--cluster", flags=False)
    assert [(one["status"], one["nodes"]) for one in results] == [
        ("ok", []),
        ("warning", ["a", "b"]),
    ]
    assert clinic.expect_from_afar("slices", "warning", "no slices")["nodes"] == ["c"]
    clinic.expect("devices", "ok", "1 node", "--cluster", "--node-name=c", flags=False)


def test_an_agent_that_can_not_be_asked_is_not_taken_for_healthy(clinic):
    clinic.install()
    clinic.agent_pod()
    clinic.expect_from_afar("devices", "skipped", "can't reach")

    clinic.refuse = lambda request: "proxy" in request.path and "forbidden"
    clinic.expect_from_afar("rivals", "skipped", "may not get pods/proxy")


def test_of_two_agents_on_a_node_the_one_that_holds_up_the_roll_out_is_heard(clinic, rig):
    clinic.install()
    for name, ready in (("a", True), ("b", False), ("c", True)):
        rig.api.patch(PODS, clinic.agent_pod(name, ready=ready), {"spec": {"nodeName": "a"}})
        clinic.said[name] = [{"name": DRIVER, "detail": f"said by {name}", "ok": ready}]

    clinic.expect_from_afar("agents", "broken", "said by b")


def test_agents_that_are_absent_refused_or_stuck_are_named(clinic, rig):
    clinic.expect_from_afar("agents", "broken", "no agent runs")

    pool = clinic.install({"desiredNumberScheduled": 2, "currentNumberScheduled": 0})
    complain(rig, pool, "FailedCreate", 'forbidden: violates PodSecurity "baseline:latest"')
    clinic.expect_from_afar("agents", "broken", "label namespace drivers pod-security")


@pytest.mark.parametrize("chart", ["dra-driver", "an-alias"])
def test_our_pods_are_told_from_others_whatever_the_chart_is_called(clinic, chart):
    clinic.chart = chart
    clinic.install()
    clinic.agent_pod()
    clinic.pending_pod("another-project", "controller")
    clinic.expect_from_afar("agents", "ok", "1 agent ready")

    clinic.pending_pod(chart, "controller")
    clinic.expect_from_afar("agents", "broken", "no controller is ready (Pending)")


def test_a_pod_that_can_not_mount_the_kubelets_directory_has_a_wrong_root(clinic, rig):
    clinic.install()
    pod = clinic.agent_pod(waiting="ContainerCreating")
    reason = "hostPath type check failed: /wrong/plugins_registry is not a directory"
    complain(
        rig, pod, "FailedMount", f'MountVolume.SetUp failed for volume "registration" : {reason}'
    )

    assert clinic.expect_from_afar("kubelet-root", "broken", "in /wrong ")["nodes"] == [rig.name]
    clinic.expect_from_afar("agents", "broken", "ContainerCreating")


def test_an_incomplete_pool_is_named(clinic, rig):
    clinic.install()
    clinic.agent_pod()
    publish(rig, rig.name, of=2)

    clinic.expect_from_afar("slices", "broken", "incomplete")


def test_a_missing_permission_or_a_silent_cluster_is_one_line(clinic, rig, server):
    clinic.refuse = lambda request: request.path.endswith("/nodes") and "nodes is forbidden"
    forbidden = command(rig, "doctor", "--cluster")
    server.stop()
    silent = command(rig, "doctor", "--cluster")

    for done, words in ((forbidden, "nodes is forbidden"), (silent, "no answer")):
        [line] = done.stderr.splitlines()
        assert (done.returncode, done.stdout) == (1, "")
        assert words in line


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--node", "--cluster"], "choose one"),
        (["--cluster", "--node-name=nowhere"], 'no Node "nowhere"'),
        (["--context=other"], 'no context "other"'),
        (["--kubeconfig=/no/such/file"], "no such file"),
    ],
)
def test_bad_usage_has_status_2(clinic, rig, arguments, words):
    done = command(rig, "doctor", *arguments)

    assert done.returncode == 2
    assert words in done.stderr


def test_only_a_machine_with_a_kubelet_is_taken_for_a_node(clinic, rig, monkeypatch):
    roots = "dra_driver.cli.doctor.USUAL_ROOTS"
    monkeypatch.setattr(roots, [str(rig.root / "absent")])
    assert clinic.examine(flags=False)["scope"] == "cluster"

    assert clinic.examine()["scope"] == "node"
    assert clinic.examine("--cluster")["scope"] == "cluster"


def test_text_gives_each_fix_and_a_summary_with_no_colour_off_a_terminal(clinic, rig):
    clinic.install()
    clinic.agent_pod("a", waiting="Crash\x1b[2J")

    text = command(rig, "doctor", "--cluster", flags=False).stdout

    assert r"broken   agents           a: the agent is not ready (Crash\x1b[2J)" in text
    assert "\n                          fix: " in text
    assert "\x1b" not in text
    assert text.splitlines()[-1].startswith("1 broken, 0 warnings; ")


def test_a_node_with_claims_and_no_agent_is_broken(clinic, rig):
    clinic.install()
    clinic.agent_pod()
    rig.api.create_node("bare")
    clinic.expect_from_afar("agents", "ok", "1 agent ready")

    result = {"request": "r", "driver": DRIVER, "pool": "bare", "device": "kvm-0"}
    claim = rig.api.create(CLAIMS, {"metadata": {"namespace": "ci", "name": "held"}})
    rig.api.patch(CLAIMS, claim, {"status": {"allocation": {"devices": {"results": [result]}}}})
    assert clinic.expect_from_afar("agents", "broken", "claims and no agent")["nodes"] == ["bare"]


def test_a_controller_without_replicas_is_broken(clinic, rig):
    clinic.install()
    clinic.agent_pod()
    labels = labels_of(clinic.chart, "controller")
    metadata = {"namespace": "drivers", "name": "controller", "labels": labels}
    rig.api.create(DEPLOYMENTS, {"metadata": metadata, "spec": {"replicas": 0}})

    clinic.expect_from_afar("agents", "broken", "kubectl scale deployment -n drivers controller")


def test_a_config_is_called_bad_once_an_agent_has_refused_it(clinic, rig):
    clinic.install(kinds={"hypervisor": {"slots": -1}})
    pod = clinic.agent_pod(waiting="CrashLoopBackOff")
    clinic.expect_from_afar("config", "warning", "no agent has refused it yet")

    refused = {"state": {}, "lastState": {"terminated": {"exitCode": 2}}}
    rig.api.patch(PODS, pod, {"status": {"containerStatuses": [refused]}})
    assert "helm upgrade" in clinic.expect_from_afar("config", "broken", "slots")["fix"]


def test_two_kinds_with_one_name_are_refused(clinic, rig):
    kinds = {"vm": {}, "hostDevices": [{"name": "tun", "paths": ["/dev/net/tun"]}]}
    clinic.install(kinds=kinds)
    (file := rig.root / "conflict.json").write_text(json.dumps({"kinds": kinds}))

    clinic.expect_from_afar("config", "broken", "both use the DeviceClass tun.dra.hypervisor")
    done = command(rig, "check-config", str(file), flags=False, cluster=False)
    assert (done.returncode, "rename one of them" in done.stderr) == (2, True)


def test_no_findings_is_said_only_if_every_check_ran(clinic, rig):
    clinic.install()
    clinic.agent_pod()
    publish(rig, rig.name)
    rig.api.create(CLASSES, {"metadata": {"name": f"mshv.{DRIVER}"}})
    clinic.said[rig.name] = WELL

    summary = command(rig, "doctor", "--cluster", flags=False).stdout.splitlines()[-1]

    assert summary.startswith("0 broken, 0 warnings; these checks could not run in full here: cdi")
    assert not clinic.examine("--cluster", flags=False)["complete"]
