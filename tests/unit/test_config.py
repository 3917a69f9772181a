"""The config file, as people really save it, through `check-config`."""

import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dra_driver.agent.config import load_config
from dra_driver.infra.yaml_file import parse_yaml
from dra_driver.model.errors import InputError

CLEAN = """\
apiVersion: dra.hypervisor/v1alpha1
kind: DriverConfig
cleanupInterval: 1h30m
kinds:
  hypervisor:
    classicCount: 100
    serve: classic
  domain:
    enabled: false
"""


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "config.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_config(path, {})

    return load


def test_with_no_file_the_hypervisor_and_domains_are_on():
    config = load_config(None, {})

    assert list(config.kinds) == ["hypervisor", "domain"]
    assert (config.agent.cleanup_interval, config.agent.rescan_interval) == (600, 30)
    assert str(config.agent.classic_dir) == "/var/lib/kubelet/device-plugins"


def test_two_kinds_with_one_name_are_a_fault_of_the_config(load):
    with pytest.raises(InputError, match=r"both use the DeviceClass tun\.dra\.hypervisor"):
        load("kinds: {vm: {}, hostDevices: [{name: tun, paths: [/dev/net/tun]}]}")


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("100", '"100"').replace("false", "'False'"),
        CLEAN.replace("100", "0100").replace("classic\n", "Classic\n"),
        CLEAN.replace("100", "!!int 0100").replace("classic\n", "classic\n    enabled: True\n"),
        f"---\n{CLEAN}---\n",
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(load, saved):
    config = load(saved)

    assert config.agent.cleanup_interval == 5400
    assert list(config.kinds) == ["hypervisor"]
    settings = config.kinds["hypervisor"].settings
    assert (settings.classic_count, settings.serve) == (100, "classic")


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        ("cleanupinterval: 1m", "cleanupinterval: unknown key: did you mean cleanupInterval?"),
        ("rescanInterval: 30", 'rescanInterval: "30" should be a duration with a unit'),
        ("rescanInterval: 0s", "should be at least 10ms"),
        ("kind: Domain", "kind: \"Domain\" should be 'DriverConfig'"),
        ("httpAddress: 8080", "should be HOST:PORT"),
        ("kinds: {Hypervisor: {}}", "kinds.Hypervisor: unknown kind: did you mean hypervisor?"),
        ("kinds: {hypervisor: true}", 'kinds.hypervisor: "true" should be a mapping'),
        ("kinds: {hypervisor: {slots: 4096}}", "less than or equal to 2048"),
        ("kinds: {hypervisor: {enabled: maybe}}", "kinds.hypervisor.enabled"),
        ("kinds: {domain: {serve: classic}}", "choose dra"),
        ("kinds: [hypervisor]", "should be a mapping"),
        ("- a list", "the document"),
        ("kinds: {}\nkinds: {}", 'line 2, column 1: key "kinds" is repeated'),
        ("kinds:\n\tdomain: {}", "indent with spaces"),
        ("kind:\u00a0DriverConfig\nkinds: {}", "line 1 has a no-break space"),
        ("kinds: {}\n---\nkinds: {}", "a second document"),
        (b"# caf\xe9", "save the file as UTF-8"),
        pytest.param("#" * 300_000, "limit of 256 KiB", id="large"),
        pytest.param("[" * 10_000, "deeper than 32", id="deep"),
        pytest.param(BOMB, "once aliases are expanded", id="bomb"),
        ("&loop [*loop]", "once aliases are expanded"),
    ],
)
def test_a_fault_names_the_key_the_value_and_the_fix(load, content, fault):
    with pytest.raises(InputError) as raised:
        load(content)

    assert fault in str(raised.value)


YAML_PARTS = [
    *"[]{}:,-?|>'\"\n\t\0",
    " ",
    "a",
    "&a ",
    "*a",
    "<<: ",
    "!!int ",
    "!!bool ",
    "!!timestamp ",
]


@given(st.lists(st.sampled_from(YAML_PARTS), max_size=12).map("".join))
def test_any_text_is_read_or_refused_in_our_own_words(text):
    try:
        parse_yaml(text.encode())
    except InputError as error:
        [fault] = error.faults
        assert "\n" not in fault


def check_config(*arguments):
    command = [sys.executable, "-m", "dra_driver", "check-config", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def test_check_config_passes_a_good_file_and_lists_every_fault_of_a_bad_one(tmp_path):
    good, bad = tmp_path / "good.yaml", tmp_path / "bad.yaml"
    good.write_text(CLEAN)
    bad.write_text("rescanInterval: soon\nkinds: {hypervisor: {slots: 0, serve: all}, gpu: {}}")

    assert check_config(good).returncode == check_config("--config", good).returncode == 0
    refused = check_config(bad)
    assert (refused.returncode, len(refused.stderr.splitlines())) == (2, 4)
    as_json = check_config(bad, "-o", "json")
    assert (as_json.returncode, len(json.loads(as_json.stdout)["faults"])) == (2, 4)
    assert "No such file" in check_config(tmp_path / "absent.yaml").stderr
