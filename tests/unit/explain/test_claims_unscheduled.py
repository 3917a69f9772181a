"""Pods with claims that have no node yet."""

import pytest

from dra_driver.kube.resources import CLAIM_TEMPLATES, CLASSES, DOMAINS, DRA_VERSIONS
from dra_driver.model.devices import Device
from dra_driver.model.names import DRIVER
from dra_driver.model.reasons import Reason
from dra_driver.tools.diagnosis.reader import DAEMON_SETS
from tests.unit.explain.world import agent_metadata, assert_names, kvm, refused, wish

OURS = 'device.attributes["dra.hypervisor"]'
DPU = "dpu.dra.hypervisor"
NO_CPU = refused("0/1 nodes are available: 1 Insufficient cpu.")
QUOTA = 'PodResourceClaim dev: create ResourceClaim : "it-" is forbidden: exceeded quota: team'
NO_TEMPLATE = 'PodResourceClaim dev: resource claim template "t": "t" not found'


def test_a_missing_template_or_claim(world):
    world.pod("a", template="t")
    world.pod("b", claim="c")

    assert_names(world.explain("a"), "missing-template", '"t" does not exist in namespace "ci"')
    assert_names(world.explain("b"), "missing-claim", '"c" does not exist in namespace "ci"')


def test_a_template_that_a_domain_asks_for_is_the_controllers_to_make(world):
    world.add(DOMAINS, "lab", spec={"claimTemplate": {"name": "t"}})
    world.pod(template="t")

    assert_names(world.explain(), "waiting", 'Domain "lab"')
    world.controller(replicas=0)
    assert_names(world.explain(), "no-controller", "scaled to 0")


def test_only_the_latest_refusal_of_a_claim_counts_and_only_while_it_holds(world):
    world.add(CLAIM_TEMPLATES, "t", spec={"spec": {}})
    pod = world.pod(template="t")
    world.event(
        {"metadata": {"name": "it", "uid": "namesake"}}, "FailedResourceClaimCreation", QUOTA
    )
    world.event(pod, "FailedResourceClaimCreation", NO_TEMPLATE)
    assert_names(world.explain(), "waiting", "yet to make")

    world.event(pod, "FailedResourceClaimCreation", f"(combined from similar events): {QUOTA}")
    assert_names(world.explain(), "quota", 'refuses claim "dev": exceeded quota: team')


def test_a_missing_class_even_among_alternatives(world):
    world.node("a", kvm())

    assert_names(world.asking([wish(), wish("kmv")]), "missing-class", '"kmv"')


@pytest.mark.parametrize(
    ("name", "fix"),
    [
        (DPU, "turn on kinds.dpu for a pool"),
        ("serial.dra.hypervisor", "add an entry of that name to kinds.hostDevices"),
        ("gpu.example.com", "install the driver that has this class"),
    ],
)
def test_the_fix_for_a_missing_class_depends_on_whose_it_is(world, name, fix):
    world.node("a", kvm())
    world.api.delete(CLASSES, {"metadata": {"name": DPU}})

    assert_names(world.asking(wish(name)), "missing-class", fix)


def test_a_request_for_the_other_hypervisor_is_pointed_to_the_class_for_either(world):
    world.node("a", kvm())

    answer = world.asking(wish("mshv.dra.hypervisor"))

    assert_names(answer, "not-offered", "a offers /dev/kvm, and no /dev/mshv")
    assert 'ask for class "dra.hypervisor"' in answer.fix


@pytest.mark.parametrize("probed", [{}, {"apiVersion": 12, "maxVcpus": 4}], ids=["no", "yes"])
def test_a_privileged_agent_is_the_fix_only_while_kvm_is_not_probed(world, probed):
    world.node("a", Device("kvm", "hypervisor", {"type": "kvm", **probed}))

    answer = world.asking(wish(DRIVER, f"has({OURS}.maxVcpus) && {OURS}.maxVcpus > 8"))

    assert (answer.cause, "agent.privileged" in answer.fix) == ("no-match", not probed)


def test_an_unguarded_selector_on_a_probed_attribute_needs_a_privileged_agent(world):
    world.node("a", kvm())
    failed = refused("selector #0: CEL runtime error")

    answer = world.asking(wish(DRIVER, f"{OURS}.maxVcpus > 8"), status=failed)

    assert_names(answer, "selector-error", "agent.privileged")


@pytest.mark.parametrize("version", DRA_VERSIONS)
def test_each_api_version_gives_the_same_answers(world, version):
    world.serve(version)
    world.node("a", kvm())
    world.hold("first", "a", "kvm-0")
    arm = wish("dra.hypervisor", f"{OURS}.type == 'kvm'", f"{OURS}.architecture == 'arm64'")

    assert_names(
        world.asking(arm), "no-match", "'arm64'`: its devices have architecture=\"amd64\"."
    )
    assert_names(world.asking(wish(count=2)), "taken", "(1 free, 2 needed), by pod other/first")
    assert_names(world.asking(wish(count=3)), "too-few", "room for 2")
    assert_names(world.asking(status=NO_CPU), "unschedulable", "Insufficient cpu")


def test_a_pods_requests_compete_and_its_alternatives_do_not(world):
    world.node("a", kvm())
    world.hold("first", "a", "kvm-0")

    assert_names(world.asking(wish(), wish("kvm.dra.hypervisor")), "taken", "2 needed")
    assert_names(world.asking(wish(allocationMode="All")), "taken", "2 needed")
    assert_names(world.asking([wish(DPU), wish()], status=NO_CPU), "unschedulable")
    assert_names(world.asking(wish(count=2, adminAccess=True), status=NO_CPU), "unschedulable")


def test_admin_access_holds_nothing(world):
    world.node("a", kvm(1))
    world.hold("monitor", "a", "kvm-0", adminAccess=True)

    assert_names(world.asking(status=NO_CPU), "unschedulable")


def test_a_shared_device_is_taken_when_its_capacity_is(world):
    world.serve("v1", shares=True)
    world.node("a", kvm())
    assert_names(world.asking(wish(count=2)), "too-few", "2 distinct")

    world.hold("first", "a", "kvm", shareID="1", consumedCapacity={"slots": "1"})
    assert_names(world.asking(status=NO_CPU), "unschedulable")

    world.hold("second", "a", "kvm", shareID="2", consumedCapacity={"slots": "1"})
    assert_names(world.asking(), "taken", "by pod other/first, pod other/second")
    two_at_once = wish(capacity={"requests": {"slots": "2"}})
    assert_names(world.asking(two_at_once), "no-match", "has capacity slots=2")


def test_a_selector_that_fails_is_told_from_one_that_cannot_be_evaluated(world):
    world.node("a", kvm())

    typo, exotic = f"{OURS}.tpye == 'kvm'", f"{OURS}.type.indexOf('x') == 0"
    failed = refused("selector #0: CEL runtime error")
    assert_names(world.asking(wish(DRIVER, typo), status=failed), "selector-error", '"tpye"')
    assert_names(world.asking(wish(DRIVER, typo), status=NO_CPU), "unschedulable")
    assert_names(world.asking(wish("dra.hypervisor", exotic)), "unknown", "not know indexOf()")


def test_what_was_not_checked_is_named_when_the_scheduler_disagrees(world):
    world.node("a", kvm())

    answer = world.asking()

    assert_names(answer, "unknown", '1 cannot allocate all claims"), and a should have them')
    assert "constraint" in answer.summary


def test_a_tainted_device_is_unhealthy_unless_the_taint_is_tolerated(world):
    world.serve("v1", taints=True)
    world.node("a", kvm(1, problem="gone"))
    world.report_ill("a", "hypervisor kvm: /dev/kvm is gone")

    assert_names(world.asking(), "unhealthy", "kvm-0 (hypervisor kvm: /dev/kvm is gone)")
    tolerant = wish(tolerations=[{"key": "dra.hypervisor/unhealthy", "operator": "Exists"}])
    assert_names(world.asking(tolerant, status=NO_CPU), "unschedulable")


def test_another_drivers_devices_and_taints(world):
    world.serve("v1", taints=True)
    world.node("a", kinds=False)
    world.add(CLASSES, "nic", spec={"selectors": wish("", 'device.driver == "nic"')["selectors"]})
    assert_names(world.asking(wish("nic")), "not-offered", "driver that should offer it")

    tainted = {"name": "eth", "taints": [{"key": "drain", "effect": "NoExecute"}]}
    world.slice("fabric", [tainted], driver="nic", reach={"allNodes": True})
    assert_names(world.asking(wish("nic")), "device-taint", "tainted with drain: eth")


def test_a_withdrawn_device_is_unhealthy_only_if_the_agent_said_so_of_its_kind(world):
    world.node("a", kinds={"vm": {}})
    world.report_ill("a", "vm tun: /dev/net/tun is gone")
    world.report_ill("a", "dpu dpu-0: its link is down")
    world.pages["agent-a:8080/proxy/status"] = {
        "checks": [{"name": "hypervisor", "detail": "the CPU lacks vmx"}]
    }

    assert_names(world.asking(wish("tun.dra.hypervisor")), "unhealthy", "/dev/net/tun is gone")
    assert_names(world.asking(wish("vhost-net.dra.hypervisor")), "not-offered", "-n system agent-a")
    assert_names(world.asking(wish("vsock.dra.hypervisor")), "not-offered", "on kinds.vm.vsock")
    kubevirts = world.limited_to({"devices.kubevirt.io/vhost-vsock": "1"})
    assert_names(kubevirts, "not-offered", "on kinds.vm.kubevirt and kinds.vm.vsock")
    assert_names(world.asking(wish(DPU)), "not-offered", "turn on kinds.dpu")
    assert_names(world.asking(), "not-offered", "(the agent says: the CPU lacks vmx)")


def test_slots_that_are_withheld_after_their_count_was_lowered_are_taken(world):
    world.node("a")
    check = {"name": "hypervisor", "detail": "fewer slots of kvm", "reason": Reason.FEWER_SLOTS}
    world.pages["agent-a:8080/proxy/status"] = {"checks": [check]}

    assert_names(world.asking(), "taken", "fewer slots of kvm")

    world.report_ill("a", "hypervisor kvm: /dev/kvm was gone an hour ago")
    assert_names(world.asking(), "taken", "fewer slots of kvm")

    world.pages.clear()
    assert_names(world.asking(), "unhealthy", "gone an hour ago")


def test_a_claim_for_a_kind_on_the_classic_route(world):
    classic = {"openshift.io/dpu": "2", "hyperlight.dev/hypervisor": "2k"}
    world.node("a", kvm(), classic=classic, kinds={"dpu": {}})

    assert_names(world.asking(wish(DPU)), "classic-only", "ask for openshift.io/dpu")
    assert_names(world.asking(wish("mshv.dra.hypervisor")), "not-offered")


def test_a_node_without_an_agent_or_with_one_that_crashes(world):
    world.node("a", kinds=False)
    assert_names(world.asking(), "no-agent", "no dra-driver agent runs on a")

    crashed = {"terminated": {"exitCode": 2, "message": "error: rescanInterval\nis 0s"}}
    status = {"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": crashed}
    world.agent("a", {}, containerStatuses=[status])
    assert_names(world.asking(), "agent-not-ready", "rescanInterval is 0s")


def test_only_the_newest_slices_count_and_only_when_all_are_in(world):
    world.node("a", kvm())
    world.slice("a", [], count=2, generation=2)

    assert_names(world.asking(), "not-offered", "some of its slices are missing")


def test_the_node_that_came_closest_is_told_of_and_the_rest_are_listed(world):
    world.node("bare", kinds=False)
    world.node("control", kvm(), taints=[{"key": "control-plane", "effect": "NoSchedule"}])
    for name in ("full-1", "full-2"):
        world.node(name, kvm(1))
        world.hold(f"on-{name}", name, "kvm-0")

    answer = world.asking()

    assert_names(answer, "taken", "by pod other/on-full-1; likewise on 1 more node.")
    assert [step["found"] for step in answer.steps if step["stage"] == "node"] == [
        "control has taints that the pod does not tolerate: control-plane",
        "no dra-driver agent runs on bare",
    ]


def test_a_nodes_taint_is_the_cause_only_where_the_devices_are(world):
    taints = [{"key": "dpu", "value": "yes", "effect": "NoSchedule"}]
    world.node("plain")
    world.node("special", Device("dpu-0", "dpu"), taints=taints, kinds={"dpu": {}})

    assert_names(world.asking(wish(DPU)), "node-taint", "special has taints")
    assert_names(world.asking(), "not-offered", "plain offers no")
    tolerant = {"tolerations": [{"key": "dpu", "value": "yes"}], "status": NO_CPU}
    assert_names(world.asking(wish(DPU), **tolerant), "unschedulable")


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        (("size", "In", ["8"]), "unschedulable"),
        (("size", "NotIn", ["8"]), "empty-pool"),
        (("zone", "NotIn", ["x"]), "unschedulable"),
        (("zone", "Exists", []), "empty-pool"),
        (("zone", "DoesNotExist", []), "unschedulable"),
        (("size", "Gt", ["7"]), "unschedulable"),
        (("size", "Lt", ["8"]), "empty-pool"),
        (("zone", "Gt", ["0"]), "empty-pool"),
    ],
)
def test_node_affinity(world, rule, cause):
    world.node("a", kvm(), labels={"size": "8"})
    term = {"matchExpressions": [dict(zip(("key", "operator", "values"), rule, strict=True))]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}

    assert_names(world.asking(affinity={"nodeAffinity": required}, status=NO_CPU), cause)


def test_a_pool_that_has_scaled_to_zero_need_not_be_selected(world):
    world.node("a", kvm())
    pool = agent_metadata("cards", {"dpu": {"serve": "dra"}})
    spec = {"template": {"metadata": pool, "spec": {"containers": [{}]}}}
    world.add(DAEMON_SETS, "cards", {"desiredNumberScheduled": 0}, pool, spec=spec)

    assert_names(world.asking(wish(DPU)), "empty-pool", "kinds.dpu on have no nodes: cards")


def test_a_shared_claim_ties_the_pod_to_its_node(world):
    world.node("a", kvm())
    world.node("b", kvm(), labels={"wanted": "yes"})
    world.allocate(world.claim("shared"), None, "a", "kvm-0")
    world.pod(claim="shared", nodeSelector={"wanted": "yes"})

    assert_names(world.explain(), "claim-elsewhere", "allocated on a")


def test_a_pod_that_the_scheduler_has_not_had_is_waiting(world):
    world.node("a", kvm())

    assert_names(world.asking(status={"phase": "Pending"}), "waiting", "default-scheduler")
    assert_names(world.asking(schedulingGates=[{"name": "kueue"}]), "waiting", "gates kueue")
