"""generic-device-plugin's DaemonSet as values."""

import json

import pytest
import yaml

from tests.support.migration import config_map, daemon_set, generic_plugin

from .test_plugins import Converted

FUSE = {"name": "fuse", "groups": [{"paths": [{"path": "/dev/fuse"}]}]}
CONFIG = {"configMap": {"name": "devices"}}


def resources(result):
    return [entry["classicName"] for entry in result.kinds["hostDevices"]]


def test_devices_become_host_devices_under_their_old_names():
    paths = [
        {"path": "/dev/kvm", "mountPath": "/dev/vm", "permissions": "wr"},
        {"path": "/dev/sev", "optional": True},
        {"path": "/opt/fw", "type": "Mount", "mountPath": "/lib/"},
    ]
    result = Converted(
        generic_plugin(
            {"name": "kvm", "groups": [{"count": 5, "paths": paths}]},
            {"name": "probe", "groups": [{"usb": [{"vendor": "403", "product": "1e10"}]}]},
            flags=["--domain", "example.com"],
            mounts={"/opt/fw": "/opt/fw"},
        )
    )

    as_before = {"pairing": "order", "mode": "host"}
    assert result.kinds["hostDevices"] == [
        {
            "name": "host-kvm",
            "classicName": "example.com/kvm",
            "count": 5,
            "searchHostRoot": True,
            **as_before,
            "paths": [
                {"path": "/dev/kvm", "permissions": "rw", "containerPath": "/dev/vm"},
                {"path": "/dev/sev", "permissions": "rwm", "optional": True},
                {"path": "/opt/fw", "containerPath": "/lib/", "type": "mount", "readOnly": False},
            ],
        },
        {
            "name": "probe",
            "classicName": "example.com/probe",
            **as_before,
            "groups": [{"usb": [{"vendor": "0403", "product": "1e10"}]}],
        },
    ]
    assert "--resource example.com/kvm=host-kvm.dra.hypervisor" in result.said("note")
    assert "not carried over" not in result.said("warning")


@pytest.mark.parametrize(
    ("tag", "domain", "warned"),
    [
        (":0.2.0", "devic.es", False),
        (":0.10.1@sha256:66c8", "devic.es", False),
        (":0.1.0", "squat.ai", False),
        ("", "devic.es", True),
        (":latest", "devic.es", True),
        (":amd64-36bfc606", "squat.ai", True),
        ("@sha256:66c8d5c270eb", "devic.es", True),
    ],
)
def test_the_default_domain_is_that_of_the_images_release(tag, domain, warned):
    image = f"registry.example:5000/generic-device-plugin{tag}"
    container = {"args": ["--device", json.dumps(FUSE)]}

    result = Converted(daemon_set(image, name="devices", container=container))

    assert resources(result) == [f"{domain}/fuse"]
    assert ("names no release" in result.said("warning")) == warned
    assert "--resource" not in result.said("note")


@pytest.mark.parametrize(
    ("flags", "env", "domain"),
    [
        (["--domain=flag.example"], {"DOMAIN": "variable.example"}, "flag.example"),
        ([], {"DOMAIN": "variable.example"}, "variable.example"),
        ([], {}, "file.example"),
    ],
)
def test_a_flag_beats_a_variable_which_beats_the_file(flags, env, domain):
    file = yaml.safe_dump({"Domain": "file.example", "log-level": "debug", "devices": [FUSE]})
    plugin = generic_plugin(flags=flags, env=env, mounts={"/etc/generic-device-plugin": CONFIG})

    result = Converted(plugin, config_map("devices", {"config.yaml": file}))

    assert resources(result) == [f"{domain}/fuse"]
    assert "not carried over" not in result.said("warning")
    assert "names no release" not in result.said("warning")


@pytest.mark.parametrize(
    ("mount", "container"),
    [
        ({"mountPath": "/etc/generic-device-plugin/"}, {}),
        ({"mountPath": "/etc/generic-device-plugin/config.yml", "subPath": "config.yaml"}, {}),
        ({"mountPath": "/config.yaml", "subPath": "config.yaml"}, {}),
        ({"mountPath": "/app"}, {"workingDir": "/app"}),
        ({"mountPath": "/app"}, {"args": ["--config", "app/mine.toml"]}),
        ({"mountPath": "/app"}, {"args": ["--config-file=/app/config.yaml"]}),
    ],
)
def test_the_config_file_is_found_wherever_the_plugin_finds_it(mount, container):
    files = {
        "config.bak": "devices: []",
        "config.yaml": yaml.safe_dump({"devices": [FUSE]}),
        "mine.toml": '[[devices]]\nname = "fuse"\ngroups = [{paths = [{path = "/dev/fuse"}]}]',
    }
    container = container | {"volumeMounts": [{"name": "v1", **mount}]}
    plugin = daemon_set("generic", mounts={"/unused": CONFIG}, container=container)

    assert resources(Converted(plugin, config_map("devices", files))) == ["devic.es/fuse"]


def test_an_unquoted_usb_id_is_hex_digits_in_a_flag_and_a_number_in_the_file():
    device = "{name: serial, groups: [{usb: [{vendor: 0x1a86, product: 7523}]}]}"
    flagged = daemon_set("generic", container={"args": ["--device", device]})
    filed = generic_plugin(mounts={"/etc/generic-device-plugin": CONFIG})
    in_toml = generic_plugin(flags=["--config=/c/c.toml"], mounts={"/c": CONFIG})
    toml = 'devices = [{name = "serial", groups = [{usb = [{vendor = 0x1a86, product = 7523}]}]}]'
    file = config_map("devices", {"config.yaml": f"devices: [{device}]", "c.toml": toml})

    for plugin, product in [(flagged, "7523"), (filed, "1d63"), (in_toml, "1d63")]:
        [entry] = Converted(plugin, file).kinds["hostDevices"]
        assert entry["groups"] == [{"usb": [{"vendor": "1a86", "product": product}]}]


@pytest.mark.parametrize(
    ("group", "words"),
    [
        ({"paths": [{"path": "/dev/x"}], "usb": [{"vendor": "1"}]}, "both paths and usb"),
        ({"paths": []}, "names no device"),
    ],
)
def test_a_device_that_has_no_equal_is_an_error_and_the_rest_go_on(group, words):
    result = Converted(generic_plugin({"name": "odd", "groups": [group]}, FUSE))

    assert resources(result) == ["devic.es/fuse"]
    assert "devic.es/odd is not carried over" in result.said("error")
    assert words in result.said("error")


@pytest.mark.parametrize(
    ("group", "words"),
    [
        ({"count": 10**6, "paths": [{"path": "/dev/fuse"}]}, "lowered from 1000000"),
        ({"paths": [{"path": "/dev/fuse", "count": 3}]}, 'ignores ["count"]'),
        ({"paths": [{"path": "/opt", "type": "Mount"}]}, "set searchHostRoot"),
        ({"paths": [{"path": "/run/x"}]}, "set searchHostRoot"),
        ({"paths": [{"path": "/dev/video*", "mountPath": "/dev/eye"}]}, "can be /dev/eye"),
    ],
)
def test_a_difference_is_a_warning_that_says_what_changes(group, words):
    result = Converted(generic_plugin({"name": "odd", "groups": [group]}))

    assert resources(result) == ["devic.es/odd"]
    assert words in result.said("warning")
    assert result.said("error") == ""


def test_groups_with_the_same_paths_are_warned_of():
    result = Converted(generic_plugin(FUSE | {"groups": FUSE["groups"] * 2}))

    assert "several groups have the same paths" in result.said("warning")


def test_a_null_key_in_the_file_is_passed_over_with_a_warning():
    file = f"null: 1\ndevices: [{json.dumps(FUSE)}]"
    plugin = generic_plugin(mounts={"/etc/generic-device-plugin": CONFIG})

    result = Converted(plugin, config_map("devices", {"config.yaml": file}))

    assert resources(result) == ["devic.es/fuse"]
    assert "its config file's" in result.said("warning")


def test_every_resource_gets_an_entry_whose_name_clashes_with_no_other():
    result = Converted(
        generic_plugin(FUSE, FUSE | {"name": "fuse-1"}, FUSE | {"name": "tun"}),
        generic_plugin(FUSE, name="second", flags=["--domain=squat.ai"]),
        daemon_set("kubevirt"),
    )

    assert {entry["classicName"]: entry["name"] for entry in result.kinds["hostDevices"]} == {
        "devic.es/fuse": "fuse",
        "devic.es/fuse-1": "host-fuse-1",
        "devic.es/tun": "host-tun",
        "squat.ai/fuse": result.kinds["hostDevices"][3]["name"],
    }
    assert len({entry["name"] for entry in result.kinds["hostDevices"]}) == 4
    assert "--resource devic.es/tun=host-tun.dra.hypervisor" in result.said("note")
