"""What differs between the releases of NVIDIA's daemon, controller and checkpoint."""

import json

import pytest

from dra_driver.kinds.nvidia.compute_domain.kind import COMPUTE_DOMAINS, objection_to_starting
from dra_driver.model.errors import ClaimError
from dra_driver.testing.host import SimulatedHost
from tests.support.rig import uid
from tests.unit.test_compute_domain import NVIDIA, claim_for, compute_domain, start

ADDRESS, NODES_FILE = "{{ .IMEXCmdBindInterfaceIP }}", "{{ .IMEXDaemonNodesConfigPath }}"
OLD_NODES_FILE = "/etc/nvidia-imex/nodes_config.cfg"


def read_config(container, directory, name):
    lines = (container.mounted(directory) / name).read_text().splitlines()
    config = dict(line.split("=", 1) for line in lines)
    return config["IMEX_NODE_CONFIG_FILE"], config["IMEX_CMD_BIND_INTERFACE_IP"]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {
            "configTemplate": "IMEX_NODE_CONFIG_FILE={{ .IMEXDaemonNodesConfigPath }}\n"
            "IMEX_CMD_BIND_INTERFACE_IP={{ .IMEXCmdBindInterfaceIP }}\n"
        },
    ],
)
def test_each_release_of_the_daemon_finds_a_config_with_only_the_fields_that_it_fills_in(
    rig, settings
):
    start(rig, **settings)

    daemon = rig.run_claim(claim_for(rig, "daemon", uid(compute_domain(rig))), NVIDIA)

    assert read_config(daemon, "/imexd", "imexd.cfg.tmpl") == (NODES_FILE, ADDRESS)
    assert read_config(daemon, "/etc/nvidia-imex", "config.tmpl.cfg") == (OLD_NODES_FILE, ADDRESS)
    assert read_config(daemon, "/etc/nvidia-imex", "config.cfg") == (OLD_NODES_FILE, "")
    assert "rw" in daemon.mounts["/imexd"]["options"]


def test_the_config_that_a_daemon_made_from_the_template_is_kept(rig):
    start(rig)
    domain = uid(compute_domain(rig))
    directory = rig.run_claim(claim_for(rig, "daemon", domain), NVIDIA).mounted("/etc/nvidia-imex")
    (directory / "config.cfg").write_text("the daemon's own")

    rig.prepare(claim_for(rig, "daemon", domain), NVIDIA)

    assert (directory / "config.cfg").read_text() == "the daemon's own"


def test_a_channel_waits_for_the_whole_domain_where_nodes_have_no_status(rig):
    start(rig)
    rig.wait_until_ready()
    domain = compute_domain(rig, ready=False)
    claim = claim_for(rig, "channel", uid(domain))
    not_ready_here = [
        (2, {"status": "NotReady", "nodes": [{"name": rig.name}]}),
        (1, {"status": "Ready", "nodes": [{"name": "another", "status": "Ready"}]}),
        (0, {"status": "Ready", "nodes": []}),
    ]
    for size, status in not_ready_here:
        rig.api.patch(COMPUTE_DOMAINS, domain, {"spec": {"numNodes": size}})
        rig.api.patch(COMPUTE_DOMAINS, domain, {"status": status})
        with pytest.raises(ClaimError, match="to be Ready in ComputeDomain"):
            rig.prepare(claim, NVIDIA, seconds=3)

    rig.api.patch(COMPUTE_DOMAINS, domain, {"spec": {"numNodes": 1}})
    status = {"status": "Ready", "nodes": [{"name": rig.name}]}
    rig.api.patch(COMPUTE_DOMAINS, domain, {"status": status})

    assert rig.prepare(claim, NVIDIA)


def checkpoint_of(*states, **fields):
    """As NVIDIA's plugin writes it: `v1` repeats the completed claims."""
    claims = {f"uid-{number}": {"checkpointState": state} for number, state in enumerate(states)}
    completed = {uid: {} for uid, state in zip(claims, states, strict=True) if "Completed" in state}
    return {"v1": {"preparedClaims": completed}, "v2": {"preparedClaims": claims, **fields}}


def test_it_starts_when_nvidias_checkpoint_has_only_an_aborted_claim(rig):
    checkpoint = rig.kubelet.root / "plugins" / NVIDIA / "checkpoint.json"
    checkpoint.parent.mkdir(parents=True)
    checkpoint.write_text(json.dumps(checkpoint_of("PrepareAborted")))

    start(rig)

    assert rig.prepare(claim_for(rig, "daemon", uid(compute_domain(rig))), NVIDIA)


@pytest.mark.parametrize(
    ("checkpoint", "boot_id", "claims"),
    [
        (checkpoint_of("PrepareAborted", "PrepareStarted", "PrepareCompleted"), "now", 2),
        (checkpoint_of("PrepareCompleted", nodeBootID="now"), "now", 1),
        (checkpoint_of("PrepareCompleted", nodeBootID="earlier"), "now", 0),
        (checkpoint_of("PrepareCompleted", nodeBootID="earlier"), None, 1),
        (checkpoint_of("AStateOfALaterRelease"), "now", 1),
        ({"v1": {"preparedClaims": {"uid": [{"devices": []}]}}}, "now", 1),  # as 25.3.0-rc.2 has it
        ({"checksum": 1, "v1": {}, "v2": {"checksum": 2}}, "now", 0),
    ],
)
def test_only_claims_that_nvidias_plugin_would_unprepare_count(
    tmp_path, checkpoint, boot_id, claims
):
    host = SimulatedHost(tmp_path)
    host.write("/checkpoint.json", json.dumps(checkpoint))
    if boot_id:
        host.write("/proc/sys/kernel/random/boot_id", f"{boot_id}\n")

    found = objection_to_starting(tmp_path, host)

    assert f"still has {claims} claims" in found if claims else found is None
