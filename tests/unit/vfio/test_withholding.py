"""Which groups are offered, and why the others are not."""

import pytest

from dra_driver.infra.schema import validate
from dra_driver.kinds.vfio.settings import VfioSettings
from dra_driver.model.errors import InputError
from tests.support.pci import BRIDGE, DISK, NIC, Bus

A, B = "0000:3b:00.0", "0000:3b:00.1"
NAME = "vfio-0000-3b-00-0"
ENTRY = {"name": "card", "addresses": [A], "bind": True}


@pytest.fixture
def bus(harness):
    return Bus(harness.host).create()


@pytest.fixture
def scan(harness):
    def scan(*entries):
        harness.start("vfio", {"serve": "dra", "devices": [*entries] or [ENTRY]})
        return harness.kind.scan()

    return scan


def assert_withheld(offer, reason):
    assert offer.devices == ()
    assert reason in offer.withheld[NAME]


def test_a_group_is_one_device_that_its_earliest_entry_describes(bus, scan):
    bus.add(A, 7, ids="10de:228b")
    bus.add(B, 7, ids="10de:2330")
    bus.add("0000:3a:00.0", 7, "pcieport", kind=BRIDGE)
    gpu = {"name": "gpu", "vendor": "0x10DE", "device": "2330"}

    [device] = scan(gpu, {"name": "audio", "addresses": ["3B:00.0"]}).devices

    assert (device.name, device.kind, device.numa_node) == ("vfio-0000-3b-00-1", "vfio", 1)
    assert device.attributes == {
        "name": "gpu",
        "vendorID": "10de",
        "deviceID": "2330",
        "iommuGroup": 7,
        "resource.kubernetes.io/pciBusID": B,
        "resource.kubernetes.io/pcieRoot": "pci0000:00",
    }


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        ({"boot_vga": "1"}, "is the node's boot display"),
        ({"sriov_numvfs": "2"}, "has active virtual functions"),
        ({"reset": None}, "can't be reset between tenants: set allowWithoutReset: true"),
        ({"group": None}, "intel_iommu=on"),
        ({"driver": "ixgbe", "kind": NIC}, "has no interface in the node's network namespace"),
    ],
)
def test_a_function_is_withheld_for_what_sysfs_says_of_it(bus, scan, function, reason):
    bus.add(A, **{"group": 7} | function)

    assert_withheld(scan(), reason)


def test_the_admin_may_allow_a_function_without_reset(bus, scan):
    bus.add(A, 7, reset=None)

    assert len(scan(ENTRY | {"allowWithoutReset": True}).devices) == 1


def test_no_iommu_mode_is_refused(bus, scan):
    bus.add(A, 0)
    bus.host.write("/sys/kernel/iommu_groups/0/name", "vfio-noiommu\n")

    assert_withheld(scan(), "no-IOMMU mode")


def test_a_group_with_a_member_that_is_not_listed_is_withheld(bus, scan):
    bus.add(A, 7)
    bus.add(B, 7, ids="10de:228b")

    assert_withheld(scan(), f"IOMMU group 7 also has {B} (10de:228b)")


def test_without_bind_only_a_group_on_vfio_pci_is_offered(bus, scan):
    bus.add(A, 7, "nouveau")

    assert_withheld(scan(ENTRY | {"bind": False}), f"the driver of {A} is nouveau")
    assert len(scan().devices) == 1
    bus.host.remove("/sys/bus/pci/drivers/vfio-pci")
    assert_withheld(scan(), "load that module")


@pytest.mark.parametrize(
    ("name", "files", "reason"),
    [
        ("spare0", {"flags": "0x1003"}, "its interface spare0 is up"),
        ("spare0", {"flags": "0x1002", "upper_bond0": ""}, "its interface spare0 is used by bond0"),
        ("lo", {"flags": "0x1002"}, "its interface lo has the address"),  # asks the real kernel
        ("spare0", {"flags": "0x1002"}, None),
    ],
)
def test_a_nic_is_offered_only_while_its_interface_is_idle(bus, scan, name, files, reason):
    bus.add(A, 7, "virtio-pci", kind=NIC)
    bus.add_child(A, "net", f"virtio1/net/{name}", **files)

    if reason:
        assert_withheld(scan(), reason)
    else:
        assert len(scan().devices) == 1


@pytest.mark.parametrize(
    ("path", "text", "reason"),
    [
        ("/proc/1/mountinfo", "30 1 259:2 / /data rw - xfs x rw\n", "p1 is mounted on /data"),
        ("/sys/fs/ext4/nvme0n1p1/errors", "", "nvme0n1p1 is mounted"),
        ("/sys/fs/btrfs/1234/devices/nvme0n1", "", "nvme0n1 is mounted"),
        ("/proc/swaps", "Filename Type\n/dev/nvme0n1p1 partition\n", "nvme0n1p1 is swap"),
        ("/sys/class/block/nvme0n1p1/holders/dm-0", "", "nvme0n1p1 is used by dm-0"),
    ],
)
@pytest.mark.parametrize("multipath", [False, True])
def test_a_disk_that_the_node_uses_is_withheld(bus, scan, multipath, path, text, reason):
    bus.add(A, 7, "nvme", kind=DISK)
    parent, disk = A, "nvme/nvme0/nvme0n1"
    if multipath:
        bus.add_child(A, "block", "nvme/nvme0/nvme0c0n1", hidden="1")
        parent, disk = None, "virtual/nvme-subsystem/nvme-subsys0/nvme0n1"
    bus.add_child(parent, "block", disk, dev="259:1")
    bus.add_child(parent, "block", f"{disk}/nvme0n1p1", dev="259:2")
    entry = ENTRY | {"allowWithoutErase": True}
    assert len(scan(entry).devices) == 1

    bus.host.write(path, text)

    assert_withheld(scan(entry), reason)


@pytest.mark.parametrize("driver", ["vfio-pci", "its_own", None])
@pytest.mark.parametrize(
    "kind", [DISK, "0x010000", "0x010400", "0x010601", "0x018000", "0x0c0400", "0x050210"]
)
def test_a_storage_controller_is_offered_only_if_the_admin_accepts_that_it_is_not_erased(
    bus, scan, kind, driver
):
    bus.add(A, 7, driver, kind=kind)

    assert_withheld(scan(), "set allowWithoutErase: true in entry card")
    assert_withheld(scan(ENTRY | {"allowWithoutReset": True}), f"{A} is a storage controller")
    assert len(scan(ENTRY | {"allowWithoutErase": True}).devices) == 1


def test_any_function_counts_as_storage_while_it_has_a_disk(bus, scan):
    bus.add(A, 7, "xhci_hcd", kind="0x0c0330")
    assert len(scan().devices) == 1

    bus.add_child(A, "block", "usb1/1-1/host0/block/sda", dev="8:0")

    assert_withheld(scan(), f"{A} has the disk sda")


def test_storage_that_only_shares_the_group_needs_the_consent_in_its_own_entry(bus, scan):
    bus.add(A, 7)
    bus.add(B, 7, kind=DISK)
    disk, consent = {"name": "disk", "addresses": [B]}, {"allowWithoutErase": True}

    assert_withheld(scan(ENTRY | consent, disk), "allowWithoutErase: true in entry disk")
    assert len(scan(ENTRY, disk | consent).devices) == 1


def test_a_reading_that_fails_withholds_the_device(bus, scan):
    bus.add(A, 7, "e1000e", kind=NIC)
    bus.add_child(A, "net", "net/spare0", flags="0x1002")
    bus.host.remove("/proc/1/ns")

    assert_withheld(scan(), "can't tell whether the node uses it")


@pytest.mark.parametrize(
    ("settings", "fault"),
    [
        ({"devices": [ENTRY]}, "entry card has bind: true, and the classic route"),
        ({"devices": [ENTRY | {"bind": False}]}, "entry card has no classicName"),
        ({"devices": [{"name": "a", "vendor": "8086"}]}, "both vendor and device, or addresses"),
        ({"devices": [{"name": "a", "vendor": 8086, "device": "10d3"}]}, 'in quotes: "8086"'),
        ({"devices": [ENTRY | {"addresses": ["../x"]}]}, "should be a PCI address"),
        (
            {"serve": "dra", "devices": [ENTRY, ENTRY | {"classicName": "example.com/a"}]},
            "the entries named card differ in classicName",
        ),
        (
            {
                "serve": "dra",
                "devices": [ENTRY | {"name": name, "classicName": "a.io/a"} for name in "xy"],
            },
            "entries x and y both have the classicName a.io/a",
        ),
    ],
)
def test_bad_settings_are_refused_with_the_fix(settings, fault):
    with pytest.raises(InputError) as refusal:
        validate(VfioSettings, settings)

    assert fault in str(refusal.value)
