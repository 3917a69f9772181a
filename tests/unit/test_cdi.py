import json

import pytest

from dra_driver.agent.cdi import write_spec
from dra_driver.model.edits import DeviceNode, Edits

PLAIN = Edits(nodes=(DeviceNode("/dev/kvm"),))


@pytest.mark.parametrize(
    ("kind", "name", "edits", "version"),
    [
        ("dra.hypervisor/claim", "a", PLAIN, "0.3.0"),
        ("dra.hypervisor/claim", "0", PLAIN, "0.5.0"),
        ("dra.hypervisor/claim", "a", Edits(nodes=(DeviceNode("/dev/a", "/dev/b"),)), "0.5.0"),
        ("example.com/a.b", "a", PLAIN, "0.6.0"),
    ],
)
def test_a_spec_states_the_lowest_version_that_it_needs(tmp_path, kind, name, edits, version):
    write_spec(tmp_path / "spec.json", kind, {name: edits})

    assert json.loads((tmp_path / "spec.json").read_text())["cdiVersion"] == version


def test_a_device_with_no_edits_does_not_void_the_spec(tmp_path):
    write_spec(tmp_path / "spec.json", "example.com/a", {"a": Edits()})

    assert json.loads((tmp_path / "spec.json").read_text())["devices"][0]["containerEdits"]
