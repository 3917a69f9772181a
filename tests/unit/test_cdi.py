import json

import pytest

from dra_driver.agent.cdi import kind_if_ours, render_spec
from dra_driver.model.edits import DeviceNode, Edits, Mount

PLAIN = Edits(nodes=(DeviceNode("/dev/kvm"),))


@pytest.mark.parametrize(
    ("kind", "name", "edits", "version"),
    [
        ("dra.hypervisor/claim", "a", PLAIN, "0.3.0"),
        ("dra.hypervisor/claim", "a", Edits(mounts=(Mount("/a", "/b"),)), "0.4.0"),
        ("dra.hypervisor/claim", "0", PLAIN, "0.5.0"),
        ("dra.hypervisor/claim", "a", Edits(nodes=(DeviceNode("/dev/a", "/dev/b"),)), "0.5.0"),
        ("example.com/a.b", "a", PLAIN, "0.6.0"),
    ],
)
def test_a_spec_states_the_lowest_version_that_it_needs(kind, name, edits, version):
    assert json.loads(render_spec(kind, {name: edits}))["cdiVersion"] == version


def test_a_device_with_no_edits_does_not_void_the_spec():
    assert json.loads(render_spec("example.com/a", {"a": Edits()}))["devices"][0]["containerEdits"]


def test_a_spec_is_ours_only_if_we_would_have_written_those_bytes():
    text = render_spec("example.com/a", {"a": PLAIN})
    spec = json.loads(text)
    of_the_first_release = json.dumps(spec, indent=2, sort_keys=True) + "\n"
    from_a_map_in_go = json.dumps(spec, separators=(",", ":"), sort_keys=True)
    from_a_struct = json.dumps({"cdiVersion": "", "kind": ""} | spec, indent=2) + "\n"

    assert kind_if_ours(text) == kind_if_ours(of_the_first_release.encode()) == "example.com/a"
    for other in (from_a_map_in_go, from_a_struct, "[]\n", "[" * 10_000, ""):
        assert kind_if_ours(other.encode()) is None
