"""What the chart adds for vm, hostDevices, Nitro and DPU."""

import pytest
import yaml

from dra_driver.agent.config import load_config
from dra_driver.kinds.registry import KINDS

from .test_chart import (
    REPOSITORY,
    Object,
    RefusedError,
    agent_pod,
    config,
    helm_on_path,  # noqa: F401
    host_mounts,
    of_kind,
    render,
)

FUSE = {"name": "fuse", "paths": ["/dev/fuse"], "count": 10, "classicName": "example.com/fuse"}
ALL = {
    "vm": {"kubevirt": True, "vsock": True},
    "hostDevices": [FUSE, FUSE | {"name": "off", "enabled": False, "classicName": "a.io/off"}],
    "nitroEnclave": {},
    "nitroCpu": {"serve": "dra"},
    "dpu": {},
}
ALONE = {"hypervisor": {"enabled": False}, "domain": {"enabled": False}}


def with_kinds(kinds: Object, **values: object) -> Object:
    return {"agent": {"config": {"kinds": kinds}}, **values}


def mapped(objects: list[Object]) -> dict[str, str]:
    """Each classic name, and the kind that its class selects."""
    specs = [each["spec"] for each in of_kind("DeviceClass", objects).values()]
    return {
        spec["extendedResourceName"]: spec["selectors"][0]["cel"]["expression"].split('"')[5]
        for spec in specs
        if "extendedResourceName" in spec
    }


def test_the_classes_of_every_kind_are_the_shipped_ones() -> None:
    files = REPOSITORY.glob("resourceclasses/deviceclasses*.yaml")
    shipped = [each for file in files for each in yaml.safe_load_all(file.read_text())]
    rendered = of_kind("DeviceClass", render(with_kinds({key: {} for key in KINDS} | ALL)))
    for each in rendered.values():
        del each["metadata"]["labels"]

    assert {"fuse.dra.hypervisor", "gpu.dra.hypervisor"} < rendered.keys()
    assert rendered.items() <= of_kind("DeviceClass", shipped).items()


def test_vsock_has_no_class_until_it_is_turned_on() -> None:
    objects = render(with_kinds({"vm": {"kubevirt": True}}), kubernetes="1.36.0")

    assert [name for name in of_kind("DeviceClass", objects) if "vsock" in name] == []


def test_each_classic_name_but_that_of_nitros_cpus_is_mapped_from_1_36() -> None:
    assert mapped(render(with_kinds(ALL), kubernetes="1.36.0")) == {
        "hyperlight.dev/hypervisor": "hypervisor",
        "dra.hypervisor/tun": "tun",
        "dra.hypervisor/vhost-net": "vhost-net",
        "dra.hypervisor/vsock": "vsock",
        "devices.kubevirt.io/kvm": "hypervisor",
        "devices.kubevirt.io/tun": "tun",
        "devices.kubevirt.io/vhost-net": "vhost-net",
        "example.com/fuse": "fuse",
        "aws.ec2.nitro/nitro_enclaves": "nitro-enclave",
        "openshift.io/dpu": "dpu",
    }


@pytest.mark.parametrize(
    ("setting", "kubernetes", "count"),
    [("auto", "1.35.0", 0), (True, "1.34.0", 4), (False, "1.36.0", 0)],
)
def test_the_mapping_follows_the_value_and_leaves_kubevirts_names_alone_unless_asked(
    setting: object, kubernetes: str, count: int
) -> None:
    values = with_kinds({"vm": {"vsock": True}}, extendedResources=setting)

    assert len(mapped(render(values, kubernetes=kubernetes))) == count


def test_no_name_is_mapped_where_the_api_server_would_refuse_the_class() -> None:
    values = with_kinds({"vm": {}}, extendedResources=True, resourceApiVersion="v1beta2")

    objects = render(values, kubernetes="1.33.4")

    assert of_kind("DeviceClass", objects)
    assert mapped(objects) == {}


def test_the_shipped_policies_know_every_class_and_name_that_leads_to_a_hypervisor() -> None:
    policies = REPOSITORY / "resourceclasses/policies"
    limits = yaml.safe_load((policies / "team-quota.yaml").read_text())["spec"]["hard"]
    objects = render(with_kinds(ALL), kubernetes="1.36.0")
    classes = [
        name
        for name, each in of_kind("DeviceClass", objects).items()
        if 'kind == "hypervisor"' in each["spec"]["selectors"][0]["cel"]["expression"]
    ]
    names = [name for name, kind in mapped(objects).items() if kind == "hypervisor"]

    assert (len(classes), len(names)) == (5, 2)
    assert {f"{name}.deviceclass.resource.k8s.io/devices" for name in classes} <= limits.keys()
    assert {f"requests.{name}" for name in names} <= limits.keys()
    assert all(f'"{name}"' in (policies / "slots-per-claim.yaml").read_text() for name in classes)


def test_the_entries_of_every_pool_get_their_classes() -> None:
    def pool(name: str) -> Object:
        kinds = {"hostDevices": [{"name": name, "paths": [f"/dev/{name}"]}]}
        return {"name": name, "nodeSelector": {"has": name}, "config": {"kinds": kinds}}

    classes = of_kind("DeviceClass", render({"pools": [pool("fuse"), pool("hwrng")]}))

    assert {"fuse.dra.hypervisor", "hwrng.dra.hypervisor"} <= classes.keys()


@pytest.mark.parametrize(
    ("kinds", "paths"),
    [
        ({"vm": {}}, ["/dev"]),
        ({"hostDevices": [FUSE]}, ["/dev", "/sys"]),
        ({"nitroCpu": {}}, ["/sys"]),
        ({"dpu": {}}, ["/sys", "/var/run/dpu-daemon"]),
        ({"dpu": {"socket": "/var/run/dpu-daemon/a/b.sock"}}, ["/sys", "/var/run/dpu-daemon"]),
        ({"dpu": {"socket": "/run/vendor/b.sock"}}, ["/run/vendor", "/sys"]),
    ],
)
def test_a_kind_reads_only_its_own_host_paths(kinds: Object, paths: list[str]) -> None:
    mounts = host_mounts(agent_pod(render(with_kinds(ALONE | kinds))))

    assert {path: at for path, at in mounts.items() if at.startswith("/host")} == {
        path: f"/host{path}:ro" for path in paths
    }


def test_the_agent_reads_every_key_that_the_chart_takes(tmp_path) -> None:
    path = {
        "path": "/dev/ttyUSB*",
        "containerPath": "/dev/s/",
        "permissions": "r",
        "optional": True,
        "type": "device",
        "readOnly": True,
        "limit": 2,
        "shared": True,
    }
    entry = {
        "name": "serial",
        "usb": [{"vendor": "0403", "product": "1e10", "serial": "007"}],
        "groups": [{"paths": [path], "usb": [], "count": 1}],
        "pairing": "order",
        "mode": "0666",
        "include": ["*"],
        "exclude": ["*0"],
        "mounts": [{"path": "/opt/a", "containerPath": "/a", "readOnly": False}],
        "env": {"ON": "yes"},
        "exclusive": True,
    }
    kinds = ALL | {"hostDevices": [entry], "dpu": {"pollInterval": "1s", "timeout": "2s"}}
    file = tmp_path / "config.yaml"
    file.write_text(yaml.safe_dump(config(agent_pod(render(with_kinds(kinds))))))

    loaded = load_config(file, {}).kinds["hostDevices.serial"].settings

    assert loaded.model_dump(mode="json", by_alias=True).items() >= entry.items()


@pytest.mark.parametrize(
    ("kinds", "named"),
    [
        ({"dpu": {"serve": "both"}}, "serve"),
        ({"nitroEnclave": {"count": 5}}, "count"),
        ({"hostDevices": [{"name": "a", "usb": [{"vendor": 1027}]}]}, "vendor"),
        ({"hostDevices": [{"name": "a", "paths": ["/opt/node"]}]}, "paths"),
    ],
)
def test_bad_settings_are_refused_by_name(kinds: Object, named: str) -> None:
    with pytest.raises(RefusedError, match=named):
        render(with_kinds(kinds))


def test_two_kinds_with_one_name_are_refused() -> None:
    kinds = {"vm": {}, "hostDevices": [{"name": "tun", "paths": ["/dev/net/tun"]}]}

    with pytest.raises(RefusedError, match=r"both use the DeviceClass tun\.dra\.hypervisor"):
        render(with_kinds(kinds))
