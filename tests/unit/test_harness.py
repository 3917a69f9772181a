"""`dra_driver.testing`, as the author of a kind uses it."""

import json

import pytest

from dra_driver.model.errors import ClaimError, DriverError, InputError
from dra_driver.testing import KindHarness
from dra_driver.testing.host import add_vm_devices
from tests.support.scripted_kind import BindingKind, ScriptedKind

DRA = {"serve": "dra"}


def script(harness, **steps):
    harness.host.write("/script.json", json.dumps({"cards": 2, **steps}))


@pytest.fixture
def binding(harness):
    script(harness)
    harness.host.write("/bus/card-0", "host")
    harness.start(BindingKind, DRA)
    return harness


def test_a_claim_is_prepared_rebuilt_after_a_restart_and_unprepared(harness):
    add_vm_devices(harness.host)
    harness.start("vm", {"vsock": True})
    claim, first_instance = harness.claim("tun-0", "vsock-0"), harness.kind

    container = harness.prepare(claim)
    assert sorted(container.nodes) == ["/dev/net/tun", "/dev/vhost-vsock"]

    harness.restart()
    assert harness.kind is not first_instance
    assert harness.container(claim) == container
    assert harness.has_traces_of(claim)

    harness.unprepare(claim)
    assert not harness.has_traces_of(claim)


def test_an_exclusive_device_goes_to_one_claim_and_to_an_administrator(binding):
    binding.prepare(binding.claim("card-0"))

    with pytest.raises(ClaimError, match="card-0 is held by claim default/claim-0"):
        binding.prepare(binding.claim("card-0"))
    assert binding.prepare(binding.claim("card-0", admin_access=True)).env == {"CARD_0": "1"}


def test_a_failed_change_is_undone(binding):
    script(binding, apply="fail")
    claim = binding.claim("card-0")

    with pytest.raises(DriverError, match="refuses to apply"):
        binding.prepare(claim)

    assert binding.host.read("/bus/card-0") == "host"
    assert not binding.has_traces_of(claim)


def test_a_restart_tries_a_failed_undo_again(binding):
    claim = binding.claim("card-0")
    binding.prepare(claim)
    script(binding, undo="fail")
    with pytest.raises(ClaimError, match="refuses to undo"):
        binding.unprepare(claim)
    binding.restart()
    assert binding.has_traces_of(claim)

    script(binding)
    binding.restart()

    assert binding.host.read("/bus/card-0") == "host"
    assert not binding.has_traces_of(claim)


def test_a_prepare_that_runs_out_of_time_says_what_it_waited_for(binding):
    script(binding, prepare="wait")

    with pytest.raises(ClaimError, match="the card to warm up"):
        binding.prepare(binding.claim("card-0"), timeout=1)


def test_parameters_are_checked_and_reach_the_kind(harness):
    harness.host.add_hypervisor()
    harness.start("hypervisor")

    def prepare(**fields):
        parameters = {"kind": "HypervisorConfig", **fields}
        return harness.prepare(harness.claim("kvm-0", parameters=parameters))

    assert prepare(uid=1234).nodes["/dev/kvm"]["uid"] == 1234
    with pytest.raises(ClaimError, match="colour"):
        prepare(colour="red")


@pytest.mark.parametrize("cdi", [{}, {"cdi": "too"}, {"cdi": "alone"}])
def test_allocate_gives_the_edits_whether_they_are_plain_or_in_a_spec(harness, cdi):
    paths = {"card-1": {"nodes": ["/dev/card1"], "mounts": ["/run"]}}
    script(harness, classic="example.com/card", paths=paths, **cdi)
    harness.host.add_node("/dev/card1")
    harness.start(ScriptedKind)

    container = harness.allocate("card-1")

    assert (list(container.nodes), container.env) == (["/dev/card1"], {"CARD_1": "1"})
    assert "ro" in container.mounts["/run"]["options"]
    assert harness.held_ids == {"card-1"}


def test_misuse_is_refused_with_the_fix(harness):
    with pytest.raises(DriverError, match="call start first"):
        harness.scan()
    with pytest.raises(InputError, match="unknown kind"):
        harness.start("vmm")
    with pytest.raises(DriverError, match="turn vm off"):
        harness.start("vm", {"enabled": False})
    script(harness, classic="example.com/card")
    harness.start(ScriptedKind)
    with pytest.raises(DriverError, match='"serve": "dra"'):
        harness.claim("card-0")
    with pytest.raises(DriverError, match=r"0 classic resources .* \['example.com/card'\]"):
        harness.allocate("card-7")


def test_it_removes_its_own_files_and_leaves_a_host_that_it_was_given(tmp_path):
    with KindHarness(tmp_path) as harness:
        harness.host.add_node("/dev/net/tun")
        harness.start("vm")
        harness.prepare(harness.claim("tun-0"))

    assert not harness.kubelet_dir.exists()
    assert [path.name for path in tmp_path.iterdir()] == ["dev"]
