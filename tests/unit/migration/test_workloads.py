"""Classic limits as claims: what the workloads then ask for."""

import pytest
import yaml

from dra_driver.model.errors import InputError
from dra_driver.model.names import is_object_name
from dra_driver.tools.migration.manifests import dig, parse_file
from dra_driver.tools.migration.notes import Notes
from dra_driver.tools.migration.workloads import rewrite_files

VM, GPU = "hyperlight.dev/hypervisor", "nvidia.com/gpu"
CPUS = "aws.ec2.nitro/nitro_enclaves_cpus"
TEMPLATE = "ResourceClaimTemplate"


def asking(limits, name="main", **rest):
    return {"name": name, "resources": {"limits": limits}, **rest}


def pod(*containers, **spec):
    metadata = {"name": "app", "namespace": "team"}
    spec["containers"] = list(containers)
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


class Rewritten:
    def __init__(self, *manifests, **options):
        notes = Notes()
        file = parse_file("test", yaml.safe_dump_all(manifests).encode(), notes)
        (result,) = rewrite_files([file], notes, **options)
        self.objects, self._notes = list(yaml.safe_load_all(result.text)), notes.log
        self.spec = self.objects[0].get("spec")
        self.templates = {
            one["metadata"]["name"]: one for one in self.objects if one["kind"] == TEMPLATE
        }

    def devices(self, claim=0):
        name = self.spec["resourceClaims"][claim]["resourceClaimTemplateName"]
        return self.templates[name]["spec"]["spec"]["devices"]

    def claims(self, group="containers"):
        return [[one["name"] for one in c["resources"]["claims"]] for c in self.spec[group]]

    def said(self, level):
        return "\n".join(note.message for note in self._notes if note.level == level)


@pytest.mark.parametrize(
    ("kind", "path"),
    [
        ("Pod", ()),
        *(
            (kind, ("spec", "template"))
            for kind in ("Deployment", "StatefulSet", "DaemonSet", "Job", "ReplicationController")
        ),
        ("CronJob", ("spec", "jobTemplate", "spec", "template")),
    ],
)
def test_each_kind_of_workload_gets_a_claim_and_its_template(kind, path):
    resources = {"limits": {VM: "1", "cpu": 1}, "requests": {VM: 1}}
    workload = {"spec": {"containers": [{"name": "main", "resources": resources}]}}
    for key in reversed(path):
        workload = {key: workload}
    result = Rewritten(pod() | {"kind": kind} | workload)

    assert dig(result.objects[0], (*path, "spec")) == {
        "containers": [
            {
                "name": "main",
                "resources": {"limits": {"cpu": 1}, "claims": [{"name": "hypervisor"}]},
            }
        ],
        "resourceClaims": [{"name": "hypervisor", "resourceClaimTemplateName": "app-hypervisor"}],
    }
    request = {"name": "hypervisor", "exactly": {"deviceClassName": "dra.hypervisor"}}
    assert result.objects[1:] == [
        {
            "apiVersion": "resource.k8s.io/v1",
            "kind": TEMPLATE,
            "metadata": {"name": "app-hypervisor", "namespace": "team"},
            "spec": {"spec": {"devices": {"requests": [request]}}},
        }
    ]
    assert "scales from zero" in result.said("warning")
    assert "serve: dra" not in result.said("warning")


@pytest.mark.parametrize(
    ("resource", "device_class", "switch"),
    [
        (GPU, "gpu", "nvidiaGpu"),
        ("nvidia.com/gpu.shared", "shared-gpu", "nvidiaGpu"),
        ("nvidia.com/mig-1g.5gb.shared", "shared-mig", "nvidiaGpu"),
        ("aws.ec2.nitro/nitro_enclaves", "nitro-enclave", "nitroEnclave"),
        ("openshift.io/dpu", "dpu", "dpu"),
        ("devic.es/tun", "tun", "a hostDevices entry without a count"),
        ("squat.ai/kvm", "host-kvm", "a hostDevices entry without a count"),
    ],
)
def test_an_exclusive_kind_has_to_be_switched(resource, device_class, switch):
    result = Rewritten(pod(asking({resource: 1})))

    (request,) = result.devices()["requests"]
    assert request["exactly"]["deviceClassName"] == f"{device_class}.dra.hypervisor"
    assert f"{switch} keeps to one route" in result.said("warning")
    assert "serve: dra" in result.said("warning")


def test_a_mig_resource_selects_its_profile():
    (request,) = Rewritten(pod(asking({"nvidia.com/mig-1g.10gb.me": 2}))).devices()["requests"]

    assert request["exactly"]["count"] == 2
    assert request["exactly"]["selectors"][0]["cel"]["expression"].endswith('== "1g.10gb+me"')


def test_several_slots_of_a_shared_device_are_requests_that_one_device_can_meet():
    requests = Rewritten(pod(asking({VM: 2}))).devices()["requests"]

    assert [one["exactly"] for one in requests] == [{"deviceClassName": "dra.hypervisor"}] * 2


@pytest.mark.parametrize(
    ("threads", "options", "arch", "cores", "each", "warning"),
    [
        (4, {}, "amd64", 2, 2, "--threads-per-core"),
        (4, {}, "arm64", 4, 1, "--threads-per-core"),
        (4, {"threads_per_core": 1}, "amd64", 4, 1, "serve: dra"),
        (5, {"threads_per_core": 2}, "amd64", 3, 2, "rounded up"),
    ],
)
def test_nitros_threads_become_cores_of_one_numa_node(threads, options, arch, cores, each, warning):
    workload = pod(asking({CPUS: threads}), nodeSelector={"kubernetes.io/arch": arch})
    result = Rewritten(workload, **options)

    wanted = result.devices()["requests"][0]["exactly"]
    assert wanted["count"] == cores
    assert wanted["selectors"][0]["cel"]["expression"].endswith(f".threads == {each}")
    assert result.devices()["constraints"] == [{"matchAttribute": "dra.hypervisor/numaNode"}]
    assert warning in result.said("warning")


def test_containers_and_sidecars_have_their_own_devices_and_init_containers_borrow():
    inits = [asking({GPU: 1}, "side", restartPolicy="Always"), asking({GPU: 2}, "warm")]
    result = Rewritten(pod(asking({GPU: 1}), asking({GPU: 2}, "b"), initContainers=inits))

    assert result.claims() == [["gpu"], ["gpu-2"]]
    assert result.claims("initContainers") == [["gpu-3"], ["gpu-2"]]
    assert list(result.templates) == ["app-gpu", "app-gpu-x2"]
    assert "init container" not in result.said("warning")


def test_an_init_container_that_needs_more_adds_only_the_difference():
    inits = [asking({GPU: 3}, "a"), asking({GPU: 2}, "b")]
    result = Rewritten(pod(asking({GPU: 1}), initContainers=inits))

    counts = [result.devices(n)["requests"][0]["exactly"].get("count", 1) for n in (0, 1)]
    assert counts == [1, 2]
    assert result.claims("initContainers") == [["gpu", "gpu-2"], ["gpu-2"]]
    assert 'init container "a"' in result.said("warning")


def test_the_pods_own_claims_and_templates_are_kept_apart_and_set_the_version():
    own = {"name": "gpu", "resourceClaimTemplateName": "app-gpu"}
    other = pod() | {"apiVersion": "resource.k8s.io/v1beta1", "kind": TEMPLATE, "spec": {}}
    other["metadata"]["name"] = "app-gpu"
    container = {"name": "main", "resources": {"limits": {GPU: 1}, "claims": [{"name": "gpu"}]}}
    result = Rewritten(pod(container, resourceClaims=[own]), other)

    assert result.claims() == [["gpu", "gpu-2"]]
    assert result.spec["resourceClaims"][0] == own
    assert result.objects[-1]["apiVersion"] == "resource.k8s.io/v1beta1"
    assert result.devices(1)["requests"] == [
        {"name": "gpu", "deviceClassName": "gpu.dra.hypervisor"}
    ]


def test_the_longest_name_stays_valid_where_another_template_has_it():
    workload = pod(asking({GPU: 1}))
    workload["metadata"]["name"] = "a" * 9 + "-" + "b" * 239
    (taken,) = Rewritten(workload).templates.values()

    result = Rewritten(workload, taken | {"spec": {}})

    assert [is_object_name(name) for name in result.templates] == [True, True]


def test_a_second_run_changes_nothing_and_a_reverted_workload_finds_its_template():
    before = pod(asking({GPU: 2, VM: 1}))
    once = Rewritten(before)

    assert Rewritten(*once.objects).objects == once.objects
    assert Rewritten(before, *once.objects[1:]).objects == once.objects


def test_resources_move_one_at_a_time_and_to_a_class_of_ones_choice():
    workload = pod(asking({GPU: 1, VM: 1, "example.com/fuse": 1}))
    result = Rewritten(workload, resources=["example.com/fuse=fuse.dra.hypervisor", VM])

    assert result.spec["containers"][0]["resources"]["limits"] == {GPU: 1}
    assert result.claims() == [["fuse", "hypervisor"]]
    assert f"{GPU} stays a classic limit" in result.said("note")
    with pytest.raises(InputError, match="needs its DeviceClass"):
        Rewritten(workload, resources=["example.com/fuse"])


@pytest.mark.parametrize(
    ("workload", "words"),
    [
        (pod(asking({GPU: "half"})), "one whole number"),
        (pod({"resources": {"limits": {GPU: 1}, "requests": {GPU: 2}}}), '"1" and "2"'),
        (pod(asking({VM: 1, GPU: 33})), "up to 32 devices"),
        (pod(asking({GPU: 1}), nodeName="n1"), "nodeName skips the scheduler"),
        (pod(asking({GPU: 1, "nvidia.com/gpumem": 3000})), "asks HAMi for a part of a GPU"),
        (pod(asking({GPU: 1}), "oops"), "spec.containers[1]"),
    ],
)
def test_a_workload_that_claims_cannot_serve_is_left_as_it_is(workload, words):
    result = Rewritten(workload)

    assert result.objects == [workload]
    assert words in result.said("error")


def test_objects_that_are_not_rewritten_are_named():
    made = pod(asking({GPU: 1}))
    made["metadata"]["ownerReferences"] = [{"kind": "ReplicaSet", "controller": True}]
    quota = pod() | {"kind": "ResourceQuota", "spec": {"hard": {f"requests.{GPU}": 4}}}
    others = [made, quota, pod(asking({GPU: 1})) | {"kind": "Rollout"}, pod(asking({GPU: 0}))]
    result = Rewritten(*others)

    assert result.objects == others
    assert "a ReplicaSet makes it" in result.said("note")
    assert "gpu.dra.hypervisor.deviceclass.resource.k8s.io/devices" in result.said("warning")
    assert f"though it names {GPU}" in result.said("warning")


def test_a_resource_of_another_name_gets_a_flag_that_moves_it():
    workload = pod(asking({"example.com/kvm": 1}))
    flag = "example.com/kvm=host-kvm.dra.hypervisor"

    assert f"--resource {flag} moves it" in Rewritten(workload).said("note")
    (request,) = Rewritten(workload, resources=[flag]).devices()["requests"]
    assert request["exactly"]["deviceClassName"] == "host-kvm.dra.hypervisor"


def claim_template(request):
    spec = {"spec": {"devices": {"requests": [{"name": "card", **request}]}}}
    metadata = {"name": "one-card"}
    return {
        "apiVersion": "resource.k8s.io/v1",
        "kind": TEMPLATE,
        "metadata": metadata,
        "spec": spec,
    }


@pytest.mark.parametrize(
    ("manifest", "ours"),
    [
        (claim_template({"exactly": {"deviceClassName": "gpu.nvidia.com"}}), "gpu"),
        (claim_template({"firstAvailable": [{"deviceClassName": "mig.nvidia.com"}]}), "mig"),
        (claim_template({"exactly": {"deviceClassName": "vfio.gpu.nvidia.com"}}), "vfio"),
        (pod(asking({"deviceclass.resource.kubernetes.io/gpu.nvidia.com": 1})), "gpu"),
        (
            pod()
            | {"kind": "ResourceQuota"}
            | {"spec": {"hard": {"mig.nvidia.com.deviceclass.resource.k8s.io/devices": "2"}}},
            "mig",
        ),
    ],
)
def test_a_class_of_nvidias_dra_driver_is_an_error_that_names_ours(manifest, ours):
    result = Rewritten(manifest)

    assert f"name {ours}.dra.hypervisor" in result.said("error")
    assert result.objects == [manifest]
    assert Rewritten(manifest, resources=[VM]).said("error") == ""


@pytest.mark.parametrize(
    ("name", "is_error"),
    [
        ("compute-domain-default-channel.nvidia.com", False),
        ("gpu.example.com", False),
        ("imex.nvidia.com", True),
    ],
)
def test_any_other_class_of_nvidias_is_an_error_unless_the_agent_serves_it(name, is_error):
    result = Rewritten(claim_template({"exactly": {"deviceClassName": name}}))

    assert (name in result.said("error")) == is_error


@pytest.mark.parametrize(
    "other", ["nvidia.com/GA102GL_A10", "nvidia.com/mig-odd", "devices.kubevirt.io/sev"]
)
def test_an_unknown_resource_of_a_replaced_system_stays_and_is_an_error(other):
    workload = pod(asking({VM: 1, other: 1}))
    result = Rewritten(workload)

    assert result.spec["containers"][0]["resources"]["limits"] == {other: 1}
    assert f"--resource {other}=CLASS" in result.said("error")
    assert Rewritten(workload, resources=[VM]).said("error") == ""


@pytest.mark.parametrize("other", ["openshift.io/sriov", "amd.com/gpu", "dra.hypervisor/tap"])
def test_a_resource_of_no_replaced_system_is_no_error(other):
    result = Rewritten(pod(asking({other: 1})))

    assert (result.said("error"), f"{other} stays" in result.said("note")) == ("", True)


def test_a_toleration_that_compares_numbers_is_kept():
    tolerations = [{"key": "sla", "operator": "Gt", "value": "900"}]
    result = Rewritten(pod(asking({VM: 1}), tolerations=tolerations))

    assert (result.claims(), result.spec["tolerations"]) == ([["hypervisor"]], tolerations)
