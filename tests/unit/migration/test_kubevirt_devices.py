"""The PCI devices that a KubeVirt resource permits."""

import pytest

from dra_driver.infra.schema import validate
from dra_driver.kinds.vfio.settings import VfioSettings
from dra_driver.model.errors import InputError
from tests.support.migration import daemon_set
from tests.unit.migration.test_plugins import Converted

T4 = {"pciVendorSelector": "10DE:1EB8", "resourceName": "nvidia.com/TU104GL_Tesla_T4"}


def kubevirt(*pci, placement=None, **others):
    spec = {"configuration": {"permittedHostDevices": {"pciHostDevices": list(pci), **others}}}
    return {
        "apiVersion": "kubevirt.io/v1",
        "kind": "KubeVirt",
        "metadata": {"name": "kubevirt", "namespace": "kubevirt"},
        "spec": spec | {"workloads": {"nodePlacement": placement}},
    }


def test_pci_entries_become_vfio_entries_on_kubevirts_nodes_and_the_rest_is_named():
    second_model = T4 | {"pciVendorSelector": "10de:1eb9"}
    other = {"pciVendorSelector": "8086:6f54", "resourceName": "intel.com/qat"}
    resource = kubevirt(
        T4,
        second_model,
        other | {"externalResourceProvider": True},
        placement={"nodeSelector": {"vms": "yes"}},
        mediatedDevices=[{"mdevNameSelector": "GRID T4-1Q", "resourceName": "nvidia.com/T4-1Q"}],
        usb=[{"resourceName": "kubevirt.io/storage"}],
    )

    result = Converted(resource)

    entries = validate(VfioSettings, result.kinds["vfio"]).devices
    assert [(entry.name, entry.vendor, entry.device, entry.classic_name) for entry in entries] == [
        ("tu104gl-tesla-t4", "10de", "1eb8", T4["resourceName"]),
        ("tu104gl-tesla-t4", "10de", "1eb9", T4["resourceName"]),
        ("qat", "8086", "6f54", "intel.com/qat"),
    ]
    assert not any(entry.allow_without_erase for entry in entries)
    assert result.agent["nodeSelector"] == {"vms": "yes"}
    for words in (
        f"first set externalResourceProvider: true in its entries for {T4['resourceName']}:",
        "add allowWithoutErase: true",
        "already true for intel.com/qat",
    ):
        assert words in result.said("warning")
    mediated, usb = result.said("error").splitlines()
    assert "mediated devices stay with KubeVirt: nvidia.com/T4-1Q" in mediated
    assert "USB devices stay with KubeVirt: kubevirt.io/storage" in usb


def test_a_warning_says_what_to_do_about_resources_that_may_share_a_group():
    gpu = {"pciVendorSelector": "10de:2204", "resourceName": "example.com/gpu"}
    audio = {"pciVendorSelector": "10de:1aef", "resourceName": "example.com/audio"}

    said = Converted(kubevirt(gpu, audio)).said("warning")

    assert "example.com/audio, example.com/gpu share an IOMMU group" in said
    assert "put the GPU first" in said
    assert "put the GPU first" not in Converted(kubevirt(gpu)).said("warning")


def test_the_resource_and_virt_handler_share_one_pool():
    handler = daemon_set("kubevirt", nodeSelector={"kubernetes.io/os": "linux"})

    assert Converted(handler, kubevirt(T4)).kinds.keys() == {"vm", "vfio"}


@pytest.mark.parametrize(
    ("gates", "settings"),
    [(["Snapshot", "VSOCK"], {"vsock": True}), (["Snapshot"], {}), (None, {}), ("VSOCK", {})],
)
def test_vsock_is_turned_on_where_kubevirt_served_it(gates, settings):
    resource = kubevirt()
    resource["spec"]["configuration"]["developerConfiguration"] = {"featureGates": gates}

    result = Converted(daemon_set("kubevirt"), resource)

    assert result.kinds == {"vm": {"kubevirt": True, **settings}}
    assert "vsock" not in result.said("warning")


def test_without_the_kubevirt_resource_a_warning_says_how_to_keep_vsock():
    assert "or set vsock: true" in Converted(daemon_set("kubevirt")).said("warning")


@pytest.mark.parametrize(
    ("entry", "fault"),
    [
        (T4 | {"pciVendorSelector": "10de"}, r'pciHostDevices\[0\].pciVendorSelector: "10de"'),
        (T4 | {"resourceName": "t4"}, r'pciHostDevices\[0\].resourceName: "t4"'),
        ("text", "should be a list of at most 256 mappings"),
    ],
)
def test_a_bad_entry_is_named(entry, fault):
    with pytest.raises(InputError, match=fault):
        Converted(kubevirt(entry))
