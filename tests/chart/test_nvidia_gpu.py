"""What the chart adds for nvidiaGpu."""

import json

import pytest
import yaml

from dra_driver.kinds.nvidia.gpu.config import NvidiaGpuSettings

from .test_chart import (
    CHART,
    REPOSITORY,
    Object,
    RefusedError,
    agent_pod,
    container,
    helm_on_path,  # noqa: F401
    host_mounts,
    of_kind,
    render,
)

MPS = "dra-driver-gpu.nvidia-mps"


def pools(options: Object, **keys: object) -> Object:
    gpu = {
        "name": "gpu",
        "nodeSelector": {"gpu": "yes"},
        "config": {"kinds": {"nvidiaGpu": options}},
    }
    return {"pools": [gpu | keys, {"name": "default"}]}


def test_only_a_pool_with_the_kind_on_is_privileged_and_sees_the_driver() -> None:
    on, off = render(pools({})), render(pools({"enabled": False, "mpsRoot": "/run/mps"}))

    for pod, granted in [
        (agent_pod(on, "gpu"), True),
        (agent_pod(on), False),
        (agent_pod(off, "gpu"), False),
    ]:
        assert container(pod)["securityContext"]["privileged"] is granted
        assert host_mounts(pod).get("/") == ("/host:ro" if granted else None)
    assert MPS not in of_kind("DaemonSet", on) | of_kind("DaemonSet", off)


def test_the_classes_are_the_shipped_ones_and_no_classic_name_for_a_gpu_gets_a_replica() -> None:
    shipped = (REPOSITORY / "resourceclasses/deviceclasses-nvidia.yaml").read_text()
    rendered = of_kind("DeviceClass", render(pools({}), kubernetes="1.36.0"))

    for name, each in of_kind("DeviceClass", list(yaml.safe_load_all(shipped))).items():
        assert rendered[name]["spec"] == each["spec"]
    assert rendered["gpu.nvidia.com.dra.hypervisor"]["spec"] == {
        "extendedResourceName": "nvidia.com/gpu",
        **rendered["gpu.dra.hypervisor"]["spec"],
    }


@pytest.mark.parametrize(
    ("options", "variable"), [({"mpsRoot": "/run/mps/"}, "/beaten"), ({}, "/run/mps")]
)
def test_the_mps_daemon_runs_on_its_pools_nodes_and_shares_the_clients_shm(
    options: Object, variable: str
) -> None:
    objects = render(pools(options, env={"MPS_ROOT": variable}))

    daemon_set = of_kind("DaemonSet", objects)[MPS]["spec"]
    pod, agent = daemon_set["template"], agent_pod(objects, "gpu")
    assert daemon_set["updateStrategy"] == {"type": "OnDelete"}
    for key in ("nodeSelector", "tolerations", "priorityClassName"):
        assert pod["spec"][key] == agent["spec"][key]
    assert host_mounts(pod)["/run/mps"] == "/host/run/mps"
    assert host_mounts(pod)["/run/mps/shm"] == "/dev/shm"
    assert pod["spec"]["automountServiceAccountToken"] is False


def test_the_schema_takes_every_option_and_refuses_what_the_agent_would() -> None:
    definitions = json.loads((CHART / "values.schema.json").read_text())["definitions"]
    listed = definitions["config"]["properties"]["kinds"]["properties"]["nvidiaGpu"]["properties"]

    assert listed.keys() == {field.alias for field in NvidiaGpuSettings.model_fields.values()}
    with pytest.raises(RefusedError, match="serve"):
        render(pools({"serve": "both"}))
