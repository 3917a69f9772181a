"""What is found, and under which names and attributes."""

import pynvml
import pytest

from dra_driver.kinds.nvidia.gpu.discovery import profile_name
from dra_driver.model.devices import Version
from tests.support.nvml.bench import GPU, sharing
from tests.support.nvml.hardware import GIB, MIB, Gpu, Mig

WHOLE = Gpu(0)
DIVIDED = Gpu(1, migs=[Mig(7), Mig(8), Mig(2, 3, 19968)], numa=1)


def claimable(offer):
    return {device.attributes["uuid"]: device for device in offer.devices if device.claimable}


def test_a_gpu_and_a_mig_instance_are_described(bench):
    bench.install(WHOLE, DIVIDED, cuda=12080)
    devices = claimable(bench.start(serve="dra"))

    gpu, mig = devices[WHOLE.uuid], devices[DIVIDED.mig_uuid(2)]
    assert (gpu.name, gpu.kind, gpu.capacity) == (WHOLE.uuid.lower(), "gpu", {"memory": 40 * GIB})
    assert gpu.attributes == {
        "uuid": WHOLE.uuid,
        "index": 0,
        "productName": "NVIDIA A100-SXM4-40GB",
        "architecture": "Ampere",
        "cudaComputeCapability": Version(8, 0),
        "driverVersion": Version(580, 159, 4),
        "cudaDriverVersion": Version(12, 8),
        "numaNode": 0,
        "resource.kubernetes.io/pciBusID": "0000:1a:00.0",
        "resource.kubernetes.io/pcieRoot": "pci0000:00",
    }
    assert (mig.kind, mig.capacity, mig.numa_node) == ("mig", {"memory": 19968 * MIB}, 1)
    assert (mig.attributes["profile"], mig.attributes["parentUUID"]) == ("3g.20gb", DIVIDED.uuid)
    assert DIVIDED.uuid not in devices


def test_what_a_gpu_or_an_old_driver_can_not_tell_is_left_out(bench):
    driver = bench.install(Gpu(0, memory=None, energy=None), version="470.82")
    driver.failing["nvmlDeviceGetArchitecture"] = pynvml.NVML_ERROR_FUNCTION_NOT_FOUND
    driver.failing["nvmlDeviceGetFieldValues"] = pynvml.NVML_ERROR_INVALID_ARGUMENT
    driver.describe()
    bench.host.write("/sys/bus/pci/devices/0000:1a:00.0/numa_node", "-1\n")

    [device] = bench.start().devices

    assert (device.problem, device.capacity, device.numa_node) == (None, {}, None)
    assert device.attributes["driverVersion"] == Version(470, 82)
    assert not {"architecture", "numaNode"} & device.attributes.keys()


def test_each_mig_strategy_lists_what_nvidias_plugin_lists(bench):
    bench.install(WHOLE, DIVIDED)
    small, large = [DIVIDED.mig_uuid(0), DIVIDED.mig_uuid(1)], [DIVIDED.mig_uuid(2)]

    bench.start()
    assert bench.ids == {GPU: [WHOLE.uuid, DIVIDED.uuid]}

    offer = bench.start(migStrategy="mixed")
    assert bench.ids == {
        GPU: [WHOLE.uuid],
        "nvidia.com/mig-1g.5gb": small,
        "nvidia.com/mig-3g.20gb": large,
    }
    assert [one.socket for one in offer.classic[:2]] == [
        "nvidia-gpu.sock",
        "nvidia-mig-1g.5gb.sock",
    ]

    bench.start(migStrategy="single", exclude=["0", "1:2"])
    assert bench.ids == {GPU: small}

    bench.start(migStrategy="single", include=["0"])
    assert bench.ids == {GPU: [WHOLE.uuid]}


def test_profiles_with_extras_or_a_part_of_an_instance_have_names_of_their_own(bench):
    migs = [
        Mig(1, profile=pynvml.NVML_GPU_INSTANCE_PROFILE_1_SLICE_REV1),
        Mig(2, profile=pynvml.NVML_GPU_INSTANCE_PROFILE_1_SLICE_NO_ME),
        Mig(3, profile=pynvml.NVML_GPU_INSTANCE_PROFILE_1_SLICE_GFX),
        Mig(4, 2, 9856, compute_slices=1),
    ]
    bench.install(Gpu(0, migs=migs))
    bench.start(migStrategy="mixed")
    profiles = [name.removeprefix("nvidia.com/mig-") for name in bench.ids]
    assert profiles == ["1g.5gb.me", "1g.5gb-me", "1g.5gb.gfx", "1c.2g.10gb"]


@pytest.mark.parametrize(
    ("slices", "mebibytes", "of", "name"),
    [
        (1, 9728, 81559, "1g.10gb"),
        (7, 80896, 81559, "7g.80gb"),
        (1, 11008, 95830, "1g.12gb"),
        (3, 47488, 95830, "3g.47gb"),
        (2, 33280, 143771, "2g.35gb"),
        (3, 71424, 143771, "3g.71gb"),
    ],
)
def test_a_profiles_size_is_nominal(slices, mebibytes, of, name):
    assert profile_name(slices, slices, mebibytes * MIB, of * MIB) == name


@pytest.mark.parametrize(
    ("filters", "left"),
    [
        ({}, [0, 1, 2]),
        ({"include": ["*a100*"]}, [0, 1]),
        ({"include": ["*A100*"], "exclude": ["0"]}, [1]),
        ({"exclude": [Gpu(1).uuid, "0000:1c:00.0"]}, [0]),
        ({"include": ["9"]}, []),
    ],
)
def test_filters_take_indexes_uuids_addresses_and_products(bench, filters, left):
    bench.install(Gpu(0), Gpu(1), Gpu(2, name="Tesla T4"), Gpu(3, name="NVIDIA DGX Display"))
    offer = bench.start(**filters)
    assert [device.attributes["index"] for device in offer.devices] == left


def test_the_library_and_sysfs_are_found_under_their_roots(bench):
    bench.install(DIVIDED, root="/run/nvidia/driver")
    assert not bench.start().devices
    assert bench.start(driverRoot="/run/nvidia/driver/").devices

    mounted = str(bench.host.path("/run/nvidia/driver"))
    bench.host.path("/sys").rename(bench.host.path("/other-sys"))
    offer = bench.start(None, {"CONTAINER_DRIVER_ROOT": mounted, "SYSFS_ROOT": "/other-sys"})
    assert offer.devices[0].numa_node == 1


@pytest.mark.parametrize(
    ("path", "text"), [("/etc/nv_tegra_release", "# R36"), ("/sys/devices/soc0/family", "Tegra\n")]
)
def test_tegra_is_one_device_and_needs_no_nvml(bench, path, text):
    bench.host.write(path, text)
    assert bench.start(passDeviceSpecs=True).ready
    assert bench.ids == {GPU: ["tegra"]}
    reply = bench.allocate("tegra")
    assert (reply.envs, list(reply.devices)) == ({"NVIDIA_VISIBLE_DEVICES": "tegra"}, [])

    bench.start(sharing=sharing())
    assert bench.ids == {GPU: ["tegra::0", "tegra::1"]}
    assert "on Tegra" in bench.start(sharing=sharing("mps"), mpsRoot="/run/mps").note
    assert not bench.start(deviceDiscoveryStrategy="nvml").devices


def test_an_integrated_gpu_is_tegra_even_with_nvml_and_a_claim_gets_the_toolkits_nodes(bench):
    bench.install(Gpu(0, name="Orin (nvgpu)"))
    bench.start(serve="dra")
    assert bench.ids[GPU] == ["tegra"]
    assert "/dev/nvidia0" in {node.path for node in bench.claim_edits("tegra").nodes}


def test_a_gpu_that_is_lost_takes_no_other_with_it(bench):
    driver = bench.install(Gpu(0), Gpu(1))
    bench.start(serve="dra")
    driver.gpus[0].error = pynvml.NVML_ERROR_GPU_IS_LOST
    driver.describe()
    bench.host.add_node("/dev/nvidia-modeset")  # so that nvidia-ctk is asked again, and fails

    problems = [device.problem for device in bench.scan().devices]

    assert problems == ["GPU 0 does not answer (GPU is lost)", None]
    assert bench.claim_edits(Gpu(1).uuid).mounts
    assert "GPU 0 does not answer" in bench.start().note
    assert bench.ids == {GPU: [Gpu(1).uuid]}
