"""Which DaemonSets are taken for a plugin. Each has the traits of a real one's manifest."""

import pytest
import yaml

from tests.support.migration import (
    IMAGES,
    compute_domain_plugin,
    config_map,
    daemon_set,
    generic_plugin,
    run_migrate,
)
from tests.unit.migration.test_plugins import Converted

RENAMED = "mirror.example:5000/team/a:1"
ON_GPUS = {"tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}]}
NVIDIAS_VARIABLES = {"PASS_DEVICE_SPECS": "true", "DEVICE_LIST_STRATEGY": "envvar"}
FUSE = {"name": "fuse", "groups": [{"paths": [{"path": "/dev/fuse"}]}]}
SCRIPT = {"command": ["/bin/sh", "-c"], "args": ["/bin/entrypoint.sh"]}


def running(image=RENAMED, *, env=None, mounts=None, pod=None, **container):
    return daemon_set(image, name="a", env=env, mounts=mounts, container=container, **pod or {})


def containers(plugin):
    return plugin["spec"]["template"]["spec"]["containers"]


@pytest.mark.parametrize(
    ("name", "plugin"),
    [
        ("hyperlight", running("mirror.example:5000/hyperlight-device-plugin@sha256:00")),
        ("hyperlight", running(env={"DEVICE_UID": "1", "DEVICE_GID": "1", "TZ": "UTC"})),
        ("hyperlight", running(command=["/hyperlight-device-plugin"], args=["-v=2"])),
        ("hyperlight", running(name="hyperlight-device-plugin")),
        ("nitro", running(env={"MAX_ENCLAVES_PER_NODE": "4"})),
        ("nitro", running(name="aws-nitro-enclaves-k8s-dp")),
        ("nvidia", running("mirror.example/cache/nvidia/k8s-device-plugin:v0.17.4")),
        ("nvidia", running("mirror.example/nvidia-k8s-device-plugin")),
        ("nvidia", running(name="nvidia-device-plugin-ctr", pod=ON_GPUS)),
        ("nvidia", running(args=["-mig-strategy", "mixed", "--fail-on-init-error=false"])),
        ("nvidia", running(env=NVIDIAS_VARIABLES, **SCRIPT)),
        ("nvidia", running(IMAGES["nvidia"], **SCRIPT)),
        ("nvidia", running(IMAGES["nvidia"], args=["--of-a-newer-release"])),
        ("generic", running(args=["--device", yaml.safe_dump(FUSE)])),
        ("generic", running(mounts={"/etc/generic-device-plugin": {"configMap": {"name": "c"}}})),
        ("dpu", running(mounts={"/var/run/dpu-daemon/": "/var/run/dpu-daemon"})),
        ("dpu", running(name="dpu-daemon")),
        ("kubevirt", running(command=["virt-handler"], args=["--port", "8443"])),
    ],
)
def test_a_plugin_is_known_by_what_it_does_whatever_its_image_is_called(name, plugin):
    result = Converted(
        plugin, config_map("c", {"config.yaml": yaml.safe_dump({"devices": [FUSE]})})
    )

    assert ([found.plugin for found in result.plugins], result.said("error")) == ([name], "")


@pytest.mark.parametrize(
    ("other", "words"),
    [
        (running("example/kubevirt-nvidia-device-plugin:v1.0"), "kinds.vfio"),
        (running("nvidia/kubevirt-gpu-device-plugin", pod=ON_GPUS), "kinds.vfio"),
        (running(env=NVIDIAS_VARIABLES, mounts={"/dev/vfio": "/dev/vfio"}), "mounts /dev/vfio"),
        (
            running("hami", command=["nvidia-device-plugin", "--disable-core-limit=false"]),
            "--disable-core-limit",
        ),
        (running(env=NVIDIAS_VARIABLES, args=["--device-split-count=10"]), "--device-split-count"),
        (running(env=NVIDIAS_VARIABLES, command=["/usr/bin/nvidia-gpu-device-plugin"]), "unknown"),
        (running("rocm/k8s-device-plugin", env={"FAIL_ON_INIT_ERROR": "true"}), "unknown"),
        (running("not-nvidia/k8s-device-plugin"), "unknown"),
        (running("nvidia-device-plugin/exporter"), "unknown"),
        (running("hyperlight-wasm-plugin", env={"DEVICE_UID": "1"}), "unknown"),
        (running("nitro-enclaves-vsock-plugin"), "unknown"),
        (running("my-generic-device-plugin-ng", args=["--device", "/dev/x"]), "no settings"),
        (running("virt-handler-exporter", name="virt-handler-metrics"), "unknown"),
        (running("bluefield-dpu-device-plugin"), "unknown"),
        (daemon_set(RENAMED, name="nvidia-device-plugin"), "as its command"),
    ],
)
def test_a_lookalike_is_an_error_even_beside_a_plugin_that_is_converted(other, words):
    result = Converted(other, daemon_set("nitro"))

    assert list(result.kinds) == ["nitroEnclave"]
    assert words in result.said("error")
    assert "Keep it running" in result.said("error")


@pytest.mark.parametrize(
    "other",
    [
        running(IMAGES["nvidia"], command=["gpu-feature-discovery"]),
        running(IMAGES["nvidia"], command=["mps-control-daemon"]),
        running(IMAGES["nvidia"], command=["sleep", "inf"], volumeMounts=[]),
        running(env=NVIDIAS_VARIABLES, volumeMounts=[]),
        running(
            "csi",
            mounts={"/kubelet": "/var/lib/kubelet"},
            volumeMounts=[{"name": "v1", "mountPath": "/kubelet"}],
        ),
        running(
            "vendors-plugin",
            mounts={"/var/run/dpu-daemon": "/var/run/dpu-daemon"},
            volumeMounts=[{"name": "v1", "mountPath": "/var/run/dpu-daemon"}],
        ),
    ],
)
def test_a_daemon_that_serves_no_device_is_neither_converted_nor_an_error(other):
    result = Converted(other, daemon_set("nitro"))

    assert (list(result.kinds), result.said("error")) == (["nitroEnclave"], "")


def test_a_passthrough_plugin_gives_no_values_and_a_failing_status():
    plugin = running("registry.example/kubevirt-nvidia-device-plugin:v1.0")

    done = run_migrate(stdin=yaml.safe_dump(plugin).encode())

    assert (done.returncode, done.stdout) == (1, b"")
    assert b"kinds.vfio passes PCI devices to VMs" in done.stderr


def test_nvidias_dra_plugin_for_gpus_is_not_dropped_in_silence():
    plugin = compute_domain_plugin()
    gpus = {"name": "gpus", "args": ["gpu-kubelet-plugin -v 4"]}
    containers(plugin).append(containers(plugin)[0] | gpus)

    result = Converted(plugin)

    assert list(result.kinds) == ["computeDomain"]
    assert '"gpus" is not carried over: it is NVIDIA\'s DRA plugin' in result.said("error")


def test_a_second_plugin_of_one_sort_in_a_pod_is_an_error():
    plugin = generic_plugin(FUSE)
    containers(plugin).append(containers(plugin)[0] | {"name": "second"})

    assert "give it a DaemonSet of its own" in Converted(plugin).said("error")
