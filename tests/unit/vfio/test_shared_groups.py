"""A GPU and its audio function, which share a group and which KubeVirt asks for by two names."""

import grpc
import pytest

from dra_driver.agent.kubelet.wire import classic_pb2 as wire
from dra_driver.testing.node import wait_for
from tests.support.rig import ALONE
from tests.unit.diagnosis.clinic import Clinic
from tests.unit.migration.test_kubevirt_devices import kubevirt
from tests.unit.migration.test_plugins import Converted

GPU, AUDIO = "example.com/gpu", "example.com/audio"
GPUS, AUDIOS = "PCI_RESOURCE_EXAMPLE_COM_GPU", "PCI_RESOURCE_EXAMPLE_COM_AUDIO"
IDS = {GPU: "10de:2204", AUDIO: "10de:1aef"}


@pytest.fixture
def migrated(bus):
    """The settings that `migrate` gives, on a node with cards in the groups 7 and 8."""
    for group in (7, 8):
        for function, ids in enumerate(IDS.values()):
            bus.add(f"0000:0{group}:00.{function}", group, ids=ids)
    permitted = ({"pciVendorSelector": ids, "resourceName": name} for name, ids in IDS.items())
    return Converted(kubevirt(*permitted)).kinds["vfio"]


def test_a_vm_gets_both_functions_of_one_card_whichever_ids_the_kubelet_picks(rig, migrated):
    rig.run(kinds=ALONE | {"vfio": migrated})
    gpus, audios = rig.classic(GPU), rig.classic(AUDIO)
    assert sorted(gpus.healthy) == sorted(audios.healthy) == ["7", "8"]

    [gpu], [audio] = gpus.allocate(["8"]), audios.allocate(["7"])

    assert (gpu.envs[GPUS], gpu.envs[AUDIOS]) == ("0000:08:00.0", "0000:08:00.1")
    nodes = rig.container([device.name for device in gpu.cdi_devices]).nodes
    assert nodes.keys() == {"/dev/vfio/vfio", "/dev/vfio/8"}
    assert audio == wire.ContainerAllocateResponse()  # so the card in group 7 is still free


@pytest.mark.apart
@pytest.mark.parametrize(
    ("serve", "advice"),
    [
        ("classic", f"{AUDIO} gives no device unless the container asks for {GPU} too"),
        ("dra", "ask only for gpu, which has both"),
    ],
)
def test_devices_and_doctor_say_what_to_ask_for(rig, server, migrated, serve, advice):
    rig.run(kinds=ALONE | {"vfio": migrated | {"serve": serve}})
    rig.wait_until_ready()

    flags = [f"--config={rig.config_file}", f"--host-root={rig.host.root}"]
    command = rig.start("devices", *flags, f"--kubelet-dir={rig.kubelet.root}")
    command.process.wait(30)

    assert " ".join(command.log.split()).count(advice) == 1
    Clinic(rig, server).expect_among("devices", "ok", advice)


def test_a_name_with_whole_groups_has_only_those(bus, rig, migrated):
    bus.add("0000:09:00.0", 9, ids=IDS[AUDIO])
    rig.run(kinds=ALONE | {"vfio": migrated})

    assert rig.classic(AUDIO).healthy == ["9"]
    [gpu], [audio] = rig.classic(GPU).allocate(["7"]), rig.classic(AUDIO).allocate(["9"])
    assert (AUDIOS in gpu.envs, audio.envs[AUDIOS]) == (False, "0000:09:00.0")
    rig.agent.wait_for_log("list it by address under a name and classicName of its own")


def test_a_withheld_group_elsewhere_does_not_cost_the_others_their_audio(bus, rig, migrated):
    bus.add("0000:09:00.0", 9, ids="10de:2206", boot_vga="1")
    bus.add("0000:09:00.1", 9, ids=IDS[AUDIO])
    rig.run(kinds=ALONE | {"vfio": migrated})

    assert sorted(rig.classic(AUDIO).healthy) == ["7", "8"]


def test_a_group_that_kubevirt_gave_out_for_its_audio_alone_goes_to_no_other_pod(rig, migrated):
    def given_by_kubevirt(pod, resource, group):
        reply = wire.ContainerAllocateResponse(devices=[{"host_path": f"/dev/vfio/{group}"}])
        rig.kubelet.admit(pod, resource, [group], reply=reply.SerializeToString())

    given_by_kubevirt("sound", AUDIO, "7")
    for resource in IDS:
        given_by_kubevirt(f"whole-{resource[-3:]}", resource, "8")
    rig.run(kinds=ALONE | {"vfio": migrated})
    gpus = rig.classic(GPU)

    assert gpus.healthy == ["8"]
    with pytest.raises(grpc.RpcError, match=f"a pod has /dev/vfio/7 as {AUDIO}"):
        gpus.allocate(["7"])
    rig.kubelet.end("sound")
    wait_for("the group to be free", lambda: sorted(gpus.healthy) == ["7", "8"])
