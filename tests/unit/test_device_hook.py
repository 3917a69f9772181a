"""Which specs name the device hook. tests/runtime has what the hook does."""

import os

import pytest

from dra_driver.agent.cdi import device_hook
from dra_driver.infra import hook_program
from dra_driver.testing.node import wait_for
from tests.support.rig import HYPERLIGHT


@pytest.fixture
def image(tmp_path, monkeypatch):
    monkeypatch.setattr(hook_program, "IN_IMAGE", tmp_path)
    monkeypatch.setattr(hook_program, "HOST_MOUNTS", tmp_path / "mountinfo")
    monkeypatch.setattr(hook_program, "_CHECK_INTERVAL", 0.05)
    (tmp_path / "device-hook").write_text("this release's")
    return tmp_path


def hooks_on_both_routes(rig):
    """Return a function that gives the hooks of a claim's container, and of a classic one."""
    ids = rig.prepare(rig.claim({"a": "kvm-0", "b": "kvm-1"}))
    [reply] = rig.classic(HYPERLIGHT).allocate(["kvm-0"])
    routes = ids, [device.name for device in reply.cdi_devices]
    return lambda: [[hook["args"] for hook in rig.container(names).hooks] for names in routes]


def test_an_agent_replaces_the_hook_and_a_container_with_nodes_runs_it_once(rig, image):
    hook = rig.state / "hooks/dra-device-hook"
    hook.parent.mkdir(parents=True)
    hook.write_text("the last release's")
    rig.run()
    rig.domain()

    assert hooks_on_both_routes(rig)() == [[[str(hook), "/dev/kvm"]]] * 2
    assert (hook.read_text(), hook.stat().st_mode & 0o777) == ("this release's", 0o700)
    assert rig.run_claim(rig.domain_claim()).hooks == []
    hook.unlink()
    wait_for("the hook to be back", hook.exists)


def test_an_agent_without_the_hook_names_none(rig, image):
    (image / "device-hook").unlink()
    rig.run()

    assert hooks_on_both_routes(rig)() == [[], []]


def test_specs_follow_whether_the_host_can_run_the_hook(rig, image):
    table = image / "mountinfo"
    table.write_text("1 0 0:0 / / rw,noexec - ext4 disk rw\n")
    rig.run()
    hooks = hooks_on_both_routes(rig)
    assert hooks() == [[], []]

    table.write_text("1 0 0:0 / / rw,nodev - ext4 disk rw\n")
    wait_for("both specs to have it", lambda: all(hooks()))

    table.write_text("1 0 0:0 / / rw,noexec - ext4 disk rw\n")
    wait_for("both specs to lose it", lambda: not any(hooks()))


@pytest.mark.parametrize(
    ("mounts", "runnable"),
    [
        (["OURS / / rw", "0:0 / /run rw,noexec"], True),
        (["OURS / / rw,noexec", "OURS /k KUBELET rw"], True),
        (["OURS / / rw", "OURS /k KUBELET rw,noexec"], False),
        (["OURS / / rw", "OURS /k KUBELET-2 rw,noexec"], True),
        (["OURS /k KUBELET rw,noexec", "OURS /k KUBELET rw"], True),
        (["0:0 / / rw", "OURS / /where/a/link/leads rw,noexec"], False),
        (["0:0 / / rw,noexec", "OURS / /where/a/link/leads rw"], True),
    ],
)
def test_the_hosts_mount_of_the_state_decides(image, mounts, runnable):
    device, hook = image.stat().st_dev, device_hook(image / "the kubelet")
    table = "".join(f"1 0 {mount} shared:1 - ext4 disk rw\n" for mount in mounts)
    table = table.replace("OURS", f"{os.major(device)}:{os.minor(device)}")
    (image / "mountinfo").write_text(table.replace("KUBELET", f"{image}/the\\040kubelet"))

    hook.install()

    assert bool(hook.if_runnable()) == runnable
