"""The agent with the vfio kind, on both routes."""

import json
from contextlib import suppress

import grpc
import pytest

from dra_driver.model.errors import ClaimError
from dra_driver.testing.kind_demos import VendorPlugin
from dra_driver.testing.node import wait_for
from tests.support.pci import BUS, NIC
from tests.support.rig import ALONE
from tests.unit.diagnosis.clinic import Clinic

A, B = "0000:3b:00.0", "0000:3b:00.1"
NAME = "vfio-0000-3b-00-0"
RESOURCE = "example.com/my-nic.v2"
ON_VFIO = ("vfio-pci", "vfio-pci")
BEFORE = [("nouveau", "(null)"), ("snd_hda_intel", "snd_hda_intel")]


def kinds(serve="dra", **entry):
    devices = [{"name": "card", "vendor": "8086", "device": "10d3", **entry}]
    return ALONE | {"vfio": {"serve": serve, "devices": devices}}


@pytest.fixture
def states(bus, rig):
    """A card with two functions on host drivers, which the config lets the agent bind."""
    bus.add(A, 7, "nouveau")
    bus.add(B, 7, "snd_hda_intel", driver_override="snd_hda_intel")
    rig.configure(kinds=kinds(bind=True))
    return lambda: [bus.state(A), bus.state(B)]


def test_a_classic_pod_gets_kubevirts_ids_and_variable(bus, rig):
    bus.add(A, 7)
    bus.add(B, 12)
    rig.run(kinds=kinds("classic", classicName=RESOURCE))
    plugin = rig.classic(RESOURCE)

    [reply] = plugin.allocate(["12", "7"])

    assert reply.envs["PCI_RESOURCE_EXAMPLE_COM_MY-NIC_V2"] == f"{B},{A}"
    paths = {"/dev/vfio/vfio", "/dev/vfio/7", "/dev/vfio/12"}
    assert {device.host_path for device in reply.devices} == paths
    nodes = rig.container([device.name for device in reply.cdi_devices]).nodes
    assert {path: node["fileMode"] for path, node in nodes.items()} == dict.fromkeys(paths, 0o666)

    rig.kubelet.admit("vm", RESOURCE, ["7"])
    bus.unplug(A)
    wait_for("the loss", lambda: (plugin.healthy, len(plugin.devices)) == (["12"], 2))

    def refusal():
        with pytest.raises(grpc.RpcError) as error:
            plugin.allocate(["7"])
        return error.value.details()

    # A scan that overlaps the unplugging finds another fault first.
    wait_for("the reason", lambda: f"PCI function {A} is gone" in refusal())


def test_a_claim_binds_its_group_and_gives_it_back(rig, states):
    rig.run()
    claim = rig.claim({"gpu": NAME})

    container = rig.run_claim(claim)

    assert states() == [ON_VFIO, ON_VFIO]
    assert container.env == {"DRA_VFIO_ADDRESSES": A, "DRA_VFIO_GROUP_7": f"{A},{B}"}
    assert container.nodes.keys() == {"/dev/vfio/vfio", "/dev/vfio/7"}
    with pytest.raises(ClaimError, match="is held by claim"):
        rig.prepare(rig.claim({"gpu": NAME}))
    assert states() == [ON_VFIO, ON_VFIO]
    rig.unprepare(claim)
    assert (states(), rig.traces(claim)) == (BEFORE, [])


@pytest.mark.parametrize("wanted", [False, True])
def test_iommufd_is_given_only_if_its_entry_asks_and_the_hook_is_then_told(bus, rig, wanted):
    bus.add(A, 7)
    bus.add_child(A, "vfio-dev", "vfio-dev/vfio3", dev="511:3")
    for path in ("/dev/iommu", "/dev/vfio/devices/vfio3"):
        rig.host.add_node(path)
    hook = rig.state / "vfio/dra-memlock-hook"
    hook.parent.mkdir(parents=True)
    hook.touch(mode=0o700)
    rig.run(kinds=kinds(iommufd=True) if wanted else kinds())

    container = rig.run_claim(rig.claim({"gpu": NAME}))

    iommufd = {"/dev/iommu", "/dev/vfio/devices/vfio3"} if wanted else set()
    assert container.nodes.keys() == {"/dev/vfio/vfio", "/dev/vfio/7", *iommufd}
    [arguments] = [each["args"] for each in container.hooks if each["path"] == str(hook)]
    assert arguments[1:] == (["iommufd"] if wanted else [])


def test_a_prepare_that_fails_halfway_gives_the_group_back(rig, states):
    rig.host.write(f"{BUS}/drivers/vfio-pci/refuses-{B}", "")
    rig.run()

    with pytest.raises(ClaimError, match=f"vfio-pci did not take {B}"):
        rig.prepare(rig.claim({"gpu": NAME}))

    assert states() == BEFORE


def test_a_group_stays_held_until_its_host_driver_takes_it_back(rig, states):
    rig.run()
    claim = rig.claim({"gpu": NAME})
    rig.prepare(claim)
    rig.host.write(f"{BUS}/drivers/nouveau/refuses-{A}", "")

    with pytest.raises(ClaimError, match=r"keeps its devices.*nouveau/bind: No such device"):
        rig.unprepare(claim)
    with pytest.raises(ClaimError, match="an earlier claim still holds"):
        rig.prepare(rig.claim({"gpu": NAME}))

    rig.host.remove(f"{BUS}/drivers/nouveau/refuses-{A}")
    wait_for("the retry", lambda: states() == BEFORE and not rig.traces(claim))


@pytest.mark.apart
def test_a_nic_is_checked_again_just_before_it_is_unbound_also_after_a_reboot(bus, rig):
    bus.add(A, 7, "e1000e", kind=NIC)
    flags = bus.add_child(A, "net", "net/spare0", flags="0x1002") + "/flags"
    rig.run(kinds=kinds(bind=True), rescanInterval="1h")
    rig.wait_for_devices([NAME])
    claim = rig.claim({"nic": NAME})

    def try_to_prepare():
        with suppress(ClaimError):
            return rig.prepare(claim)

    def assert_refused_until_down():
        rig.host.write(flags, "0x1003\n")
        with pytest.raises(ClaimError, match="its interface spare0 is up"):
            rig.prepare(claim)
        assert bus.state(A) == ("e1000e", "(null)")
        rig.host.write(flags, "0x1002\n")
        rig.reload(kinds=kinds(bind=True))
        wait_for("a scan to find the interface down", try_to_prepare)
        assert bus.state(A) == ON_VFIO

    assert_refused_until_down()
    rig.crash()
    bus.reboot(A, "e1000e")
    rig.run()
    assert_refused_until_down()
    rig.unprepare(claim)
    assert bus.state(A) == ("e1000e", "(null)")


def test_a_claim_never_gets_the_next_device_with_its_lost_groups_number(bus, rig):
    bus.add(A, 7)
    rig.run(kinds=kinds())
    claim = rig.claim({"gpu": NAME})
    ids = rig.prepare(claim)

    bus.unplug(A)
    rig.host.remove(f"/sys/kernel/iommu_groups/7/devices/{A}")
    bus.add(B, 7)

    wait_for("the spec to be rebuilt", lambda: rig.container(ids).nodes == {})
    # A container that is running still has the group's node.
    rig.agent.wait_for_log("vfio-0000-3b-00-1 is withheld: /dev/vfio/7 may still be held")
    rig.wait_for_devices([])
    rig.unprepare(claim)
    rig.wait_for_devices(["vfio-0000-3b-00-1"])


@pytest.mark.apart
def test_devices_and_doctor_name_the_other_kind_that_offers_a_function(bus, rig, server):
    bus.add(A, 7)
    bus.add(B, 8)
    vendor = VendorPlugin(rig.host.path("/run/vendor/dpu.sock"))
    vendor.offer(A)
    vendor.start()
    both = kinds() | {"dpu": {"serve": "dra", "socket": "/run/vendor/dpu.sock"}}
    clinic, reason = Clinic(rig, server), f"kinds.dpu offers {A} too"
    try:
        rig.run(kinds=both)
        rig.wait_for_devices(["dpu-0000-3b-00-0", "vfio-0000-3b-00-1"])

        with pytest.raises(ClaimError, match=f"{NAME} is withheld: {reason}"):
            rig.prepare(rig.claim({"nic": NAME}))
        clinic.expect_among("devices", "warning", f"{NAME} is withheld: {reason}")
        clinic.expect("memlock", "warning", "has not been installed")
        flags = [f"--config={rig.config_file}", f"--host-root={rig.host.root}"]
        command = rig.start("devices", *flags, f"--kubelet-dir={rig.kubelet.root}", "-ojson")
        command.process.wait(30)
        listed = json.loads(command.log[command.log.index("{") :])["kinds"]
        assert any(reason in kind["withheld"].get(NAME, "") for kind in listed)
    finally:
        vendor.stop()


def test_doctor_names_the_kernel_parameters_on_a_node_without_an_iommu(bus, rig, server):
    bus.add(A, None)
    rig.run(kinds=kinds())

    assert (
        "intel_iommu=on" in Clinic(rig, server).expect_among("devices", "broken", "no IOMMU")["fix"]
    )
