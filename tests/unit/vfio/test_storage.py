"""No tenant gets a disk that another has had, unless the admin accepts that."""

import grpc
import pytest

from dra_driver.model.errors import ClaimError
from dra_driver.testing.node import wait_for
from tests.support.pci import DISK
from tests.unit.vfio.test_agent import NAME, ON_VFIO, RESOURCE, A, B, kinds

OTHER = "vfio-0000-3b-00-1"


def test_a_drive_with_partitions_that_are_not_mounted_goes_to_no_claim(bus, rig):
    bus.add(A, 7, "nvme", kind=DISK)
    bus.add_child(A, "block", "nvme/nvme0/nvme0n1", dev="259:1")
    bus.add_child(A, "block", "nvme/nvme0/nvme0n1/nvme0n1p1", dev="259:2")
    bus.add(B, 8)
    rig.run(kinds=kinds(bind=True))

    rig.wait_for_devices([OTHER])
    with pytest.raises(ClaimError, match=r"is withheld: .* allowWithoutErase: true in entry card"):
        rig.prepare(rig.claim({"disk": NAME}))
    assert bus.state(A) == ("nvme", "(null)")


def test_a_disk_that_came_after_the_last_scan_is_not_handed_over(bus, rig):
    bus.add(A, 7, "xhci_hcd", kind="0x0c0330")
    rig.run(kinds=kinds(bind=True), rescanInterval="1h")
    rig.wait_for_devices([NAME])

    bus.add_child(A, "block", "usb1/1-1/host0/block/sda", dev="8:0")

    with pytest.raises(ClaimError, match="has the disk sda"):
        rig.prepare(rig.claim({"usb": NAME}))
    assert bus.state(A) == ("xhci_hcd", "(null)")


@pytest.mark.apart
@pytest.mark.parametrize("driver", ["nvme", "vfio-pci"])
def test_a_claim_keeps_its_drive_across_a_reboot_and_is_the_last_to_have_it(bus, rig, driver):
    bind = driver != "vfio-pci"
    bus.add(A, 7, driver, kind=DISK)
    bus.add(B, 8)
    rig.run(kinds=kinds(bind=bind, allowWithoutErase=True))
    claim = rig.claim({"disk": NAME})
    ids = rig.prepare(claim)
    rig.crash()
    bus.reboot(A, driver)

    rig.run(kinds=kinds(bind=bind), rescanInterval="1h")

    rig.wait_for_devices([OTHER])
    assert rig.prepare(claim) == ids
    assert bus.state(A) == (ON_VFIO if bind else ("vfio-pci", "(null)"))
    assert "/dev/vfio/7" in rig.container(ids).nodes
    assert "unhealthy" not in rig.wait_until_ready()
    rig.unprepare(claim)
    assert (bus.state(A), rig.traces(claim)) == ((driver, "(null)"), [])
    with pytest.raises(ClaimError, match=r"no longer offered|allowWithoutErase"):
        rig.prepare(rig.claim({"disk": NAME}))


def test_a_classic_pod_keeps_its_drive_and_no_other_pod_is_given_one(bus, rig):
    bus.add(A, 7, kind=DISK)
    bus.add(B, 8, kind=DISK)
    rig.run(kinds=kinds("classic", classicName=RESOURCE, allowWithoutErase=True))
    [reply] = rig.classic(RESOURCE).allocate(["7"])
    rig.kubelet.admit("vm", RESOURCE, ["7"])

    rig.reload(kinds=kinds("classic", classicName=RESOURCE))

    def offer():
        plugin = rig.classic(RESOURCE)
        return plugin.healthy, len(plugin.devices)

    wait_for("the withdrawal", lambda: offer() == ([], 1))
    assert "/dev/vfio/7" in rig.container([device.name for device in reply.cdi_devices]).nodes
    with pytest.raises(grpc.RpcError, match="allowWithoutErase"):
        rig.classic(RESOURCE).allocate(["7"])
