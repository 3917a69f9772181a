"""The shipped policies know every name that leads to a shared device."""

import re

import yaml

from dra_driver.kinds.registry import KINDS

from .test_chart import REPOSITORY, helm_on_path, of_kind, render  # noqa: F401

EXCLUSIVE = {"vfio", "gpu", "mig", "nitro-enclave", "nitro-core", "dpu"}
POLICIES = REPOSITORY / "resourceclasses/policies"


def shared_classes():
    """The DeviceClasses of every shared device, by its `kind` attribute and then by name."""
    kinds = {key: {} for key in KINDS if key != "computeDomain"}
    kinds |= {
        "vm": {"kubevirt": True, "vsock": True, "userfaultfd": True},
        "hostDevices": [{"name": "fuse", "paths": ["/dev/fuse"]}],
    }
    rendered = render({"agent": {"config": {"kinds": kinds}}}, kubernetes="1.36.0")
    by_kind = {}
    for name, device_class in of_kind("DeviceClass", rendered).items():
        expression = device_class["spec"]["selectors"][0]["cel"]["expression"]
        kind = re.search(r'\.kind == "(.*?)"', expression)[1]
        by_kind.setdefault(kind, {})[name] = device_class["spec"]
    return {kind: classes for kind, classes in by_kind.items() if kind not in EXCLUSIVE}


def test_the_policy_groups_the_classes_of_each_shared_device():
    policy, _binding = yaml.safe_load_all((POLICIES / "slots-per-claim.yaml").read_text())
    variables = {entry["name"]: entry["expression"] for entry in policy["spec"]["variables"]}

    groups = yaml.safe_load(variables["devices"])

    assert sorted(map(sorted, groups)) == sorted(map(sorted, shared_classes().values()))


def test_the_quota_limits_every_class_and_classic_name_of_a_shared_device():
    limited = yaml.safe_load((POLICIES / "team-quota.yaml").read_text())["spec"]["hard"]

    for classes in shared_classes().values():
        for name, spec in classes.items():
            assert f"{name}.deviceclass.resource.k8s.io/devices" in limited
            if classic_name := spec.get("extendedResourceName"):
                assert f"requests.{classic_name}" in limited
