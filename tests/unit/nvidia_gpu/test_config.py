"""NVIDIA's file, variables and flags: each takes effect, or stops the kind and is named."""

import json
import logging
import subprocess
import sys

import pynvml
import pytest

from dra_driver.model.errors import InputError
from tests.support.nvml.bench import GPU, sharing
from tests.support.nvml.hardware import Gpu, Mig

A, B = Gpu(0), Gpu(1)
MPS = {"sharing": sharing("mps"), "flags": {"mpsRoot": "/run/nvidia/mps"}}
EVERY_KEY = """
version: v1
flags:
  migStrategy: "none"
  failOnInitError: true
  mpsRoot: ""
  nvidiaDriverRoot: "/"
  nvidiaDevRoot: null
  gdrcopyEnabled: false
  gdsEnabled: true
  mofedEnabled: false
  useNodeFeatureAPI: false
  deviceDiscoveryStrategy: auto
  plugin:
    passDeviceSpecs: true
    deviceListStrategy: [envvar]
    deviceIDStrategy: index
    cdiAnnotationPrefix: cdi.k8s.io/
    nvidiaCTKPath: /usr/bin/nvidia-ctk
    containerDriverRoot: /driver-root
    sharedDevicesAllocationPolicy: packed
  gfd: {oneshot: false, sleepInterval: 60s, outputFile: /etc/kubernetes/features.d/gfd}
resources:
  gpus: [{pattern: "*A100*", name: a100}]
imex: {channelIDs: [], required: false}
sharing:
  timeSlicing:
    renameByDefault: true
    failRequestsGreaterThanOne: false
    resources:
      - {name: gpu, replicas: 2, devices: all, rename: nvidia.com/gpu.shared}
"""


def test_a_file_with_every_key_works_and_the_effective_config_is_logged_once(bench, caplog):
    caplog.set_level(logging.INFO)
    bench.install(A)
    bench.start(EVERY_KEY, {"MOFED_ENABLED": "1"})
    bench.scan()

    assert bench.ids == {f"{GPU}.shared": [f"{A.uuid}::0", f"{A.uuid}::1"]}
    reply = bench.allocate(f"{A.uuid}::1", resource=f"{GPU}.shared")
    assert reply.envs == {
        "NVIDIA_VISIBLE_DEVICES": "0",
        "NVIDIA_GDS": "enabled",
        "NVIDIA_MOFED": "enabled",
    }
    assert "/dev/nvidia0" in {node.host_path for node in reply.devices}
    shown, ignored = caplog.messages
    effective = json.loads(shown[shown.index("{") :])
    assert (effective["mofedEnabled"], effective["deviceIdStrategy"]) == (True, "index")
    assert "ignoring `resources`" in ignored


def test_keys_match_in_any_case_as_they_do_in_go(bench):
    bench.install(A)
    bench.start({"Flags": {"plugin": {"deviceIdStrategy": "index"}}})
    assert bench.allocate(A.uuid).envs == {"NVIDIA_VISIBLE_DEVICES": "0"}


@pytest.mark.parametrize(
    ("variable", "option", "wins"),
    [("", {}, "0"), ("uuid", {}, A.uuid), ("uuid", {"deviceIdStrategy": "index"}, "0")],
)
def test_an_option_beats_its_variable_which_beats_the_file(bench, variable, option, wins):
    bench.install(A)
    bench.write({"flags": {"plugin": {"deviceIDStrategy": "index"}}})
    bench.start(None, {"DEVICE_ID_STRATEGY": variable, "CONFIG_FILE": str(bench.file)}, **option)
    assert bench.allocate(A.uuid).envs["NVIDIA_VISIBLE_DEVICES"] == wins


@pytest.mark.parametrize(
    "variable",
    [
        *("MIG_STRATEGY", "FAIL_ON_INIT_ERROR", "NVIDIA_DRIVER_ROOT", "NVIDIA_DEV_ROOT"),
        *("SYSFS_ROOT", "DRIVER_ROOT_CTR_PATH", "CONTAINER_DRIVER_ROOT", "PASS_DEVICE_SPECS"),
        *("DEVICE_LIST_STRATEGY", "DEVICE_ID_STRATEGY", "GDRCOPY_ENABLED", "GDS_ENABLED"),
        *("MOFED_ENABLED", "CDI_ANNOTATION_PREFIX", "NVIDIA_CDI_HOOK_PATH", "NVIDIA_CTK_PATH"),
        *("CDI_DISABLE_HOOKS", "DEVICE_DISCOVERY_STRATEGY", "MPS_ROOT", "IMEX_CHANNEL_IDS"),
        *("IMEX_REQUIRED", "KUBELET_SOCKET", "SHARED_DEVICES_ALLOCATION_POLICY"),
        *("DP_DISABLE_HEALTHCHECKS", "DP_ENABLE_HEALTHCHECKS", "FALLBACK_STRATEGIES"),
    ],
)
def test_a_bad_variable_stops_the_kind_and_is_named(bench, variable):
    offer = bench.start(None, {variable: "bogus"})
    assert f'{variable}: "bogus" should' in offer.note
    assert (offer.ready, offer.devices) == (False, ())


def plugin(**keys):
    return {"flags": {"plugin": keys}}


def shared(**keys):
    return {"sharing": {"timeSlicing": {"resources": [{"name": GPU, "replicas": 2, **keys}]}}}


@pytest.mark.parametrize(
    ("file", "said"),
    [
        ({"version": "v2"}, 'version: "v2"'),
        ({"flags": {"migStrategy": "all"}}, 'flags.migStrategy: "all" should be'),
        ({"flags": {"deviceDiscoveryStrategy": "vfio"}}, 'deviceDiscoveryStrategy: "vfio"'),
        (plugin(deviceListStrategy=["envvar", "cdi"]), 'deviceListStrategy[1]: "cdi"'),
        (plugin(deviceListStrategy=[]), "deviceListStrategy: [] should name at least one"),
        (plugin(deviceIDStrategy="minor"), 'deviceIDStrategy: "minor"'),
        (plugin(passDeviceSpec=True), "passDeviceSpec: unknown key: did you mean passDeviceSpecs?"),
        ({"imex": {"channelIDs": [0, 1]}}, "should be [] or [0]"),
        ({"imex": {"channelIDs": [0], "required": True}}, "channel0 is missing"),
        (shared(replicas=1), 'resources[0].replicas: "1" should be greater than or equal to 2'),
        (shared(name="amd.com/gpu"), 'name: "amd.com/gpu"'),
        (shared(rename="nvidia.com/slice"), "resources[0].rename has no effect"),
        (shared(devices=[0]), "resources[0].devices has no effect"),
        ({"sharing": {"timeSlicing": {}}}, "timeSlicing.resources: is required"),
        ({"sharing": {"mps": {"resources": [{"name": GPU, "replicas": 2}] * 2}}}, "twice"),
        (MPS | {"sharing": sharing() | sharing("mps")}, "timeSlicing has no effect beside mps"),
        ({"sharing": sharing("mps")}, "sharing.mps needs mpsRoot"),
        (MPS | {"flags": {"mpsRoot": "/m", "migStrategy": "mixed"}}, "with migStrategy mixed"),
        (MPS | {"sharing": sharing("mps", 49)}, "49 replicas are more than the 48 clients"),
        ("flags: [", "line 1"),
    ],
)
def test_a_file_that_can_not_be_honoured_stops_the_kind(bench, file, said):
    bench.install(A)
    offer = bench.start(file)
    assert said in offer.note
    assert (offer.ready, offer.devices, offer.classic) == (False, (), ())


@pytest.mark.parametrize(
    ("gpus", "options", "said"),
    [
        ([Gpu(0, migs=[Mig(1)])], {"sharing": sharing("mps")}, "can't be used with MIG"),
        ([Gpu(0, capability="6.0")], {"sharing": sharing("mps", 17)}, "than the 16 clients"),
        ([Gpu(0, migs=[Mig(1)]), B], {}, "GPU 1 has MIG off"),
        ([Gpu(0, migs=[])], {}, "GPU 0 has MIG on and no instances"),
        ([Gpu(0, migs=[Mig(1), Mig(2, 2, 9856)])], {}, "instances of 1g.5gb and 2g.10gb"),
    ],
)
def test_a_config_that_does_not_fit_the_gpus_stops_the_kind(bench, gpus, options, said):
    bench.install(*gpus)
    offer = bench.start(migStrategy="single", mpsRoot="/run/mps", **options)
    assert said in offer.note
    assert (offer.ready, offer.devices) == (False, ())


@pytest.mark.parametrize("strategy", ["cdi-cri", "envvar,cdi-annotations"])
@pytest.mark.parametrize("discovery", ["auto", "tegra"])
def test_a_cdi_strategy_is_refused_without_nvml(bench, strategy, discovery):
    offer = bench.start(deviceListStrategy=strategy, deviceDiscoveryStrategy=discovery)
    assert "a CDI strategy needs NVML" in offer.note
    assert (offer.ready, offer.devices) == (False, ())


def test_options_are_checked_with_the_agents_own_config(bench):
    with pytest.raises(InputError, match=r"choose dra or classic.*migStrategy|migStrategy.*choose"):
        bench.start(serve="both", migStrategy="all")


def test_the_kubelet_socket_must_be_the_agents(bench):
    bench.install(A)
    assert "--device-plugin-dir" in bench.start(kubeletSocket="/elsewhere/kubelet.sock").note
    assert bench.start(kubeletSocket=f"{bench.directory}/kubelet/device-plugins/kubelet.sock").ready


@pytest.mark.parametrize("fails", [True, False])
def test_an_init_error_fails_readiness_if_asked_and_the_kind_waits_for_the_driver(bench, fails):
    offer = bench.start({"flags": {"failOnInitError": fails}})
    assert "install the NVIDIA driver" in offer.note
    assert offer.ready is not fails

    driver = bench.install()
    assert (bench.scan().ready, bench.offer.note) == (True, f"driver {driver.version}; no GPUs")

    driver.gpus.append(A)
    driver.describe()
    assert [device.problem for device in bench.scan().devices] == [None]

    driver.failing["nvmlInitWithFlags"] = pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH
    driver.describe()
    assert "version mismatch" in bench.scan().devices[0].problem
    assert bench.offer.ready is not fails


@pytest.mark.parametrize("bad", ["", shared(replicas=0), MPS | {"sharing": sharing("mps", 60)}])
def test_a_bad_new_file_keeps_the_old_config_until_it_is_mended(bench, bad, caplog):
    bench.install(A)
    before = bench.start(shared())

    bench.write(bad)
    assert (bench.scan().devices, bench.offer.classic) == (before.devices, before.classic)
    assert "keeping the old config" in bench.scan().note
    assert [record.levelname for record in caplog.records] == ["ERROR"]

    bench.write("version: v1")
    bench.scan()
    assert bench.ids == {GPU: [A.uuid]}


@pytest.mark.parametrize(
    ("names", "options", "outcome"),
    [
        (["2", "default"], {}, 9),
        (["3"], {}, 3),
        (["2", "3"], {"defaultConfig": "2"}, 2),
        (["2", "3"], {"fallbackStrategies": "named,empty"}, 1),
        (["2", "3"], {}, "label the node nvidia.com/device-plugin.config"),
        (["2"], {"defaultConfig": "../2"}, 'defaultConfig: "../2" is not in'),
        (["2"], {"configFile": "/etc/nvidia.yaml"}, "both set: keep one"),
    ],
)
def test_with_no_label_the_fallbacks_choose_among_several_files(bench, names, options, outcome):
    bench.install(A)
    directory = bench.directory / "configs"
    (directory / "..data").mkdir(parents=True)
    for name in names:
        (directory / name).write_text(json.dumps(shared(replicas=name.replace("default", "9"))))
    offer = bench.start(configDirectory=str(directory), **options)
    if isinstance(outcome, int):
        assert len(bench.ids[GPU]) == outcome
    else:
        assert outcome in offer.note


def test_check_config_reads_nvidias_file_where_it_is_present(bench):
    ours = bench.directory / "config.yaml"
    ours.write_text(json.dumps({"kinds": {"nvidiaGpu": {"configFile": str(bench.file)}}}))
    command = [sys.executable, "-m", "dra_driver", "check-config", ours]
    assert subprocess.run(command, env={}, capture_output=True).returncode == 0

    bench.write(shared(replicas=1) | {"flag": {}})
    done = subprocess.run(command, env={}, capture_output=True, text=True)
    assert done.returncode == 2
    assert [line.split(": ")[2] for line in done.stderr.splitlines()] == [
        "sharing.timeSlicing.resources[0].replicas",
        "flag",
    ]
