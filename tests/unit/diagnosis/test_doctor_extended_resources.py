"""Two DeviceClasses map one extended resource name, and only one is used."""

import json
import shlex

import pytest

from dra_driver.kube.resources import CLASSES
from dra_driver.testing import api_server
from tests.support.rig import HYPERLIGHT

GPU = "nvidia.com/gpu"
OURS, NVIDIAS = "gpu.nvidia.com.dra.hypervisor", "gpu.nvidia.com"


@pytest.fixture
def add_class(rig, monkeypatch):
    def add(name, resource, day=1):
        with monkeypatch.context() as patch:
            patch.setattr(api_server, "timestamp", lambda: f"2026-05-{day:02}T00:00:00Z")
            spec = {"extendedResourceName": resource}
            return rig.api.create(CLASSES, {"metadata": {"name": name}, "spec": spec})

    return add


@pytest.mark.parametrize(
    ("version", "nvidias_day", "status", "words"),
    [
        ("v1.36.0", 3, "broken", f"and {NVIDIAS} wins as the newest"),
        ("v1.36.0", 2, "broken", f"and {NVIDIAS} wins as the first by name"),
        ("v1.36.0", 1, "warning", f"and {OURS} wins as the newest"),
        ("v1.34.3", 3, "warning", "takes any of them"),
    ],
)
def test_nvidias_class_beside_ours_is_reported_with_the_winner(
    clinic, add_class, version, nvidias_day, status, words
):
    clinic.version = version
    add_class(OURS, GPU, day=2)
    add_class(NVIDIAS, GPU, day=nvidias_day)

    fix = clinic.expect_from_afar("device-classes", status, words)["fix"]

    assert "--set resources.gpus.enabled=false" in fix
    assert f"kubectl annotate deviceclass {OURS} " in fix


def test_the_patch_in_the_fix_ends_the_conflict(clinic, rig, add_class):
    add_class("hypervisor.hyperlight.dev.dra.hypervisor", HYPERLIGHT)
    other = add_class("kvm.example.com", HYPERLIGHT, day=2)

    fix = clinic.expect("device-classes", "broken", f"each map {HYPERLIGHT}")["fix"]
    *command, patch = shlex.split(fix.split("`")[1])
    rig.api.patch(CLASSES, other, json.loads(patch))

    assert " ".join(command) == "kubectl patch deviceclass kvm.example.com --type=merge -p"
    clinic.expect("device-classes", "ok", "have their DeviceClasses")


def test_other_drivers_classes_count_only_for_a_name_that_we_serve(clinic, add_class):
    for name in ("a.example.com", "b.example.com"):
        add_class(name, "example.com/fpga")
    clinic.expect("device-classes", "ok", "have their DeviceClasses")

    for name in ("c.example.com", "d.example.com"):
        add_class(name, HYPERLIGHT)
    clinic.expect("device-classes", "warning", "c.example.com wins")
