"""Whatever a parser is given, its only failure is our own error."""

import asyncio
import json
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import yaml
from hypothesis import given
from hypothesis import strategies as st

from dra_driver.agent.claims.records import NewerRecordError, Records
from dra_driver.agent.classic.holders import CHECKPOINT, ClassicHolders
from dra_driver.agent.config import DriverConfig, load_config
from dra_driver.infra.schema import validate
from dra_driver.infra.yaml_file import parse_yaml
from dra_driver.kinds.nvidia.compute_domain.kind import objection_to_starting
from dra_driver.kinds.nvidia.gpu.config import effective_config
from dra_driver.kinds.nvidia.gpu.options import Options
from dra_driver.kinds.nvidia.toolkit_spec import parse_spec
from dra_driver.kinds.registry import KINDS, load_kind
from dra_driver.model.errors import DriverError, InputError
from dra_driver.model.host import Host
from tests.unit.bad_input.strategies import SCALARS, damaged, damaged_text
from tests.unit.nvidia_gpu.test_config import EVERY_KEY

PARAMETERS = [schema for key in KINDS for schema in load_kind(key).parameter_schemas]


def keys_of(schema):
    described = schema.model_json_schema()
    parts = [described, *described.get("$defs", {}).values()]
    return sorted({key for part in parts for key in part.get("properties", {})})


def mappings(keys):
    def containers(inner):
        return st.lists(inner, max_size=3) | st.dictionaries(
            st.sampled_from(keys), inner, max_size=3
        )

    values = st.recursive(SCALARS, containers, max_leaves=5)
    return st.dictionaries(st.sampled_from(keys), values, max_size=3)


def kind_settings(key):
    settings = mappings(keys_of(load_kind(key).settings_schema))
    return st.fixed_dictionaries({key: settings | st.lists(settings, max_size=2)})


KIND_CONFIGS = st.fixed_dictionaries({"kinds": st.one_of(*map(kind_settings, KINDS))})


@given(KIND_CONFIGS | mappings(keys_of(DriverConfig)))
def test_a_config_file(document):
    with tempfile.TemporaryDirectory() as directory, suppress(InputError):
        path = Path(directory, "config.yaml")
        path.write_text(json.dumps(document))
        assert load_config(path, {}).agent.rescan_interval > 0


@given(st.sampled_from(PARAMETERS).flatmap(lambda s: st.tuples(st.just(s), mappings(keys_of(s)))))
def test_opaque_parameters(case):
    schema, fields = case
    with suppress(InputError):
        parsed = validate(schema, fields | {"kind": schema.__name__})
        names = [value for key, value in vars(parsed).items() if key != "api_version"]
        assert not any("/" in name or "\n" in name for name in names if isinstance(name, str))


RECORD_KEYS = ["format", "claim", "ref", "uid", "results", "prepared", "kinds", "states"]


@given(st.binary(max_size=20) | mappings(RECORD_KEYS).map(lambda one: json.dumps(one).encode()))
def test_a_record_that_makes_no_sense_is_kept_for_a_person_to_see(content):
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "a.json").write_bytes(content)

        with suppress(NewerRecordError):
            assert Records(Path(directory)).load("a") is None

        assert [path.read_bytes() for path in Path(directory).iterdir()] == [content]


@contextmanager
def saved(name, data):
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, name).write_bytes(data)
        yield Path(directory, name)


@contextmanager
def one_line_for_each_fault():
    try:
        yield
    except InputError as error:
        assert error.faults  # noqa: PT017 - there may be no error at all
        assert all(fault.isprintable() and len(fault) < 2_000 for fault in error.faults)  # noqa: PT017


CONFIG = """
cleanupInterval: 1h30m
httpAddress: "[::1]:8080"
kubeletDir: /var/lib/kubelet
kinds:
  hypervisor: {classicCount: 2000, serve: both}
  hostDevices: [{name: fuse, paths: [/dev/fuse], count: 10, classicName: example.com/fuse}]
  nitroEnclave: {count: 4}
  dpu: {socket: /run/vendor.sock}
  nvidiaGpu: {migStrategy: mixed, deviceListStrategy: [envvar]}
"""


@given(damaged(yaml.safe_load(CONFIG)) | damaged_text(CONFIG))
def test_a_damaged_config_file(data):
    with saved("config.yaml", data) as path, one_line_for_each_fault():
        assert load_config(path, {}).agent.cleanup_interval > 0


@given(damaged(yaml.safe_load(EVERY_KEY)) | damaged_text(EVERY_KEY))
def test_nvidias_config_file(data):
    with saved("config.yaml", data) as path, one_line_for_each_fault():
        options = effective_config(Options(), path).options
        assert options.mig_strategy in ("none", "single", "mixed")
        assert options.driver_root.startswith("/")


EDITS = {
    "env": ["A=b"],
    "deviceNodes": [{"path": "/dev/nvidia0", "hostPath": "/dev/nvidia0"}],
    "mounts": [{"hostPath": "/lib/libcuda.so.1.2", "containerPath": "/lib/a", "options": ["ro"]}],
    "hooks": [{"hookName": "createContainer", "path": "/bin/hook", "args": ["a", "b"]}],
}


@given(damaged({"containerEdits": EDITS, "devices": [{"containerEdits": EDITS}]}))
def test_the_toolkits_spec(data):
    with one_line_for_each_fault():
        spec = parse_spec(parse_yaml(data), "it", on_host=str)
        # These are looked for on the host, and a runtime voids a spec that has a relative one.
        assert all(path.startswith("/") and "\0" not in path for path in spec.files())


RECORD = {
    "format": 1,
    "claim": {
        "ref": {"namespace": "ci", "name": "vm", "uid": "a"},
        "results": [{"request": "vm", "pool": "node", "device": "kvm-0"}],
        "configs": [{"parameters": {"kind": "HypervisorConfig"}, "requests": ["vm"]}],
    },
    "prepared": True,
    "states": {"vm hypervisor": {"key": "value"}},
}


@given(damaged(RECORD))
def test_a_damaged_record_loads_as_its_own_claims_or_is_kept(data):
    with saved("a.json", data) as path:
        with suppress(NewerRecordError):
            record = Records(path.parent).load("a")
            assert record.claim.ref.uid == "a" if record else not path.exists()

        assert [kept.read_bytes() for kept in path.parent.iterdir()] == [data]


ENTRY = {"PodUID": "p", "ResourceName": "a/b", "DeviceIDs": {"-1": ["id"]}}


@given(damaged({"Data": {"PodDeviceEntries": [ENTRY]}}))
def test_the_kubelets_checkpoint(data):
    with saved(CHECKPOINT, data) as path, suppress(DriverError):
        held = asyncio.run(ClassicHolders(path.parent, path.parent).ids("a/b"))
        assert all(isinstance(one, str) for one in held)


@given(damaged({"v1": {"preparedClaims": {"a": {}}}, "v2": {"preparedClaims": {"b": {}}}}))
def test_the_checkpoint_of_nvidias_plugin(data):
    with saved("checkpoint.json", data) as path:
        reason = objection_to_starting(path.parent, Host(path.parent))

    assert reason is None or str(path) in reason
