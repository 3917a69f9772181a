"""`migrate` as it is run: its input, its output and its status."""

import json
from contextlib import suppress

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from dra_driver.model.errors import DriverError, InputError
from dra_driver.tools.migration.conversion import convert
from dra_driver.tools.migration.manifests import MAX_BYTES, parse_file, read_files
from dra_driver.tools.migration.notes import Notes
from dra_driver.tools.migration.workloads import rewrite_files
from dra_driver.tools.migration.yaml_text import dump_block_yaml
from tests.support.migration import (
    affinity,
    compute_domain_plugin,
    config_map,
    daemon_set,
    generic_plugin,
    nvidia_with_configs,
    run_migrate,
)

SOURCES = {"envFrom": [{"configMapRef": {"name": "settings"}}]}
PLUGIN = daemon_set("hyperlight", container=SOURCES)
SETTINGS = config_map("settings", {"DEVICE_COUNT": "500"})
WORKLOAD = daemon_set("app", container={"resources": {"limits": {"nvidia.com/gpu": 1}}})
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


def test_values_go_to_standard_output_and_notes_to_standard_error(tmp_path):
    file = tmp_path / "plugin.json"
    file.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": [PLUGIN]}))

    done = run_migrate(file, "-", stdin=yaml.safe_dump(SETTINGS).encode())

    kinds = yaml.safe_load(done.stdout)["agent"]["config"]["kinds"]
    assert (done.returncode, kinds["hypervisor"]) == (0, {"classicCount": 500})
    assert done.stderr.startswith(b"note: DaemonSet plugins/hyperlight: ")


def test_a_result_that_falls_short_has_status_1_and_says_why_in_json():
    done = run_migrate("-o", "json", stdin=yaml.safe_dump(PLUGIN).encode())

    result = json.loads(done.stdout)
    assert (done.returncode, done.stderr) == (1, b"")
    assert result["plugins"][0]["plugin"] == "hyperlight"
    assert result["notes"][0]["level"] == "error"
    assert '"settings" is not in the input' in result["notes"][0]["message"]


def test_a_name_can_neither_steer_the_terminal_nor_add_a_value():
    plugin = daemon_set("hyperlight", name="a\x1b[2J\nimage: {tag: x}")

    done = run_migrate("--by-label", stdin=yaml.safe_dump(plugin).encode())

    assert list(yaml.safe_load(done.stdout)) == ["agent"]
    assert b"\x1b" not in done.stdout + done.stderr


def test_a_name_cannot_steer_the_terminal_from_a_refusal():
    plugin = daemon_set("hyperlight", name="a\x1b[2J\nb", container={"env": 4})

    done = run_migrate(stdin=yaml.safe_dump(plugin).encode())

    [line] = done.stderr.splitlines()
    assert (done.returncode, rb"a\x1b[2J\nb: " in line) == (2, True)


def test_h_is_short_for_help():
    assert run_migrate("-h").stdout.startswith(b"Usage: dra-driver migrate ")


def test_each_environments_copy_of_a_workload_gets_the_template(tmp_path):
    files = [tmp_path / "staging.yaml", tmp_path / "production.yaml"]
    for file in files:
        file.write_text(yaml.safe_dump(WORKLOAD))

    run_migrate("--workloads", "--in-place", *files)

    assert [file.read_text().count("kind: ResourceClaimTemplate") for file in files] == [1, 1]


def test_in_place_writes_only_what_changes_and_keeps_links_and_modes(tmp_path):
    file, link, other = (tmp_path / name for name in ("app.yaml", "link.yaml", "other.yaml"))
    file.write_text(yaml.safe_dump(WORKLOAD))
    file.chmod(0o660)
    link.symlink_to(file)
    other.write_text(yaml.safe_dump(SETTINGS))
    untouched = other.stat().st_ino

    done = run_migrate("--workloads", "--in-place", link, other)

    assert done.stdout.decode() == f"{link}: DaemonSet plugins/app\n"
    assert "kind: ResourceClaimTemplate" in file.read_text()
    assert (link.is_symlink(), file.stat().st_mode & 0o777) == (True, 0o660)
    assert other.stat().st_ino == untouched


def test_a_file_that_is_no_manifest_gives_one_line_and_status_2():
    done = run_migrate(stdin=b"replicas: 3\n")

    assert (done.returncode, done.stdout) == (2, b"")
    assert done.stderr.decode().splitlines() == [
        "error: standard input: holds no Kubernetes manifest: each needs an apiVersion and a kind"
    ]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "holds no Kubernetes manifest"),
        (b"\x89PNG\xff", "not UTF-8"),
        (b"kind: \x07", "not YAML or JSON: unacceptable character #x0007"),
        (b"a: \x00", "not YAML or JSON"),
        (b"a:\n\tb: 1", "line 2: .*not tabs"),
        (b"kind: Pod\nimage: {{ .Values.image }}", "line 2: .*render it first"),
        (b"a: &a [*a]", 'the alias "a" has no anchor'),
        (b"<<: text", "takes a mapping"),
        (b"[" * 200 + b"]" * 200, "100 levels"),
        (b"[" * 100_000, "100 levels|nesting depth"),  # newer libyamls have a limit too
        (BOMB.encode(), "500,000 values"),
        (b"a: &a " + b"x" * 2**20 + b"\nb: [" + b"*a," * 999 + b"]", "500,000 values"),
        (b"#" * (MAX_BYTES + 1), "limit of 8 MiB"),
    ],
    ids=lambda value: str(value[:12]),
)
def test_bad_input_is_refused_with_its_cause(tmp_path, content, words):
    (tmp_path / "in").write_bytes(content)

    with pytest.raises(InputError, match=words) as refusal:
        read_files([str(tmp_path / "in")], Notes())
    assert len(str(refusal.value).splitlines()) == 1


def test_every_file_that_cannot_be_read_is_named(tmp_path):
    with pytest.raises(InputError, match=r"is a directory.*gone: can't be read"):
        read_files([str(tmp_path), str(tmp_path / "gone")], Notes())


def test_a_typed_list_in_another_case_and_helms_chatter_are_read():
    item = {key: PLUGIN[key] for key in ("metadata", "spec")}
    listed = {"apiVersion": "apps/v1", "kind": "daemonsetList ", "items": [item]}
    notes = Notes()

    file = parse_file("in", f"Pulled: chart\n---\n{json.dumps(listed)}".encode(), notes)

    assert [str(one) for one in file.manifests] == ["DaemonSet plugins/hyperlight"]
    assert ["line 1" in note.message for note in notes.log] == [True]


SAMPLES = [
    [PLUGIN, SETTINGS, WORKLOAD],
    nvidia_with_configs({"a": {}}, affinity=affinity([("a", "In", "1")])),
    [compute_domain_plugin(), generic_plugin({"name": "a", "groups": [{"paths": []}]})],
]


def places(data):
    for key, value in data.items() if isinstance(data, dict) else enumerate(data):
        yield data, key
        if isinstance(value, dict | list):
            yield from places(value)


@given(st.sampled_from(SAMPLES), st.data())
def test_no_damage_to_a_manifest_ends_in_a_traceback(sample, source):
    manifests = json.loads(json.dumps(sample))
    inside, key = source.draw(st.sampled_from(list(places(manifests))))
    inside[key] = source.draw(st.sampled_from([None, "", "'", "/", -1, [], {}, [None], {"a": []}]))

    with suppress(DriverError):
        file = parse_file("in", "\n---\n".join(map(json.dumps, manifests)).encode(), Notes())
        rewrite_files([file], Notes())
        values = convert(file.manifests, Notes(), by_label=True).values
        assert yaml.safe_load(dump_block_yaml(values)) == values
