"""`doctor` skips a check that it has no evidence for: it is neither fine nor broken."""

import os

import pytest

from dra_driver.infra.locks import Locks
from dra_driver.kinds.tap.cluster_addresses import CONFIG_MAP
from dra_driver.kube.resources import CONFIG_MAPS
from tests.unit.diagnosis.test_doctor_cluster import publish


def test_a_directory_that_no_agent_uses_says_nothing_of_records(clinic, rig):
    clinic.expect("records", "skipped", "no agent keeps", f"--kubelet-dir={rig.root / 'wrong'}")


def test_no_slices_and_no_agent_is_not_published_in_full(clinic):
    clinic.expect_from_afar("slices", "skipped", "no agent")


def test_slices_are_not_stale_because_the_agents_may_not_be_listed(clinic, rig):
    publish(rig, rig.name)
    clinic.refuse = lambda request: request.path.endswith("/pods") and "forbidden"

    clinic.expect("slices", "skipped", "may not list pods")


def test_without_the_agents_config_neither_its_slices_nor_its_rights_are_judged(clinic, rig):
    rig.run()
    rig.wait_until_ready()
    clinic.denied = {("create", "resourceslices")}

    clinic.expect("slices", "skipped", "--config", "--config=")
    clinic.expect("rbac", "skipped", "may not be an agent's", "--config=")


def test_a_server_that_hides_its_version_is_not_told_to_upgrade(clinic, server):
    server.dra_versions, clinic.version = [], None

    assert "upgrade to" not in clinic.expect("dra", "note", "1.34 or later")["fix"]


def test_an_selinux_mode_that_can_not_be_read_is_not_taken_for_permissive(clinic, rig):
    rig.host.path("/sys/fs/selinux/enforce").mkdir(parents=True)

    clinic.expect("selinux", "skipped", "can't be read")


@pytest.mark.parametrize("check", ["agents", "kubelet-root"])
def test_a_user_who_is_not_root_is_told_to_be(clinic, rig, monkeypatch, check):
    def refuse(_):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(Locks, "any_held", refuse)
    monkeypatch.setattr(os, "access", lambda *_: False)
    listening = "dra_driver.tools.diagnosis.doctor.read_node.is_listening"
    monkeypatch.setattr(listening, lambda _: False)

    clinic.expect(check, "skipped", "run doctor as root")


def test_a_deleted_tap_helper_and_unpublished_addresses_are_seen_from_afar(clinic):
    clinic.install(kinds={"tap": {}})
    found = clinic.results("taps", "--cluster", flags=False)
    [message] = [one["message"] for one in found if one["status"] == "broken"]
    assert "no DaemonSet drivers/pool.tap-helper" in message

    clinic.install_tap_helper()
    clinic.expect_from_afar("taps", "warning", "has not filled in the ConfigMap drivers/dra-driver")

    metadata = {"namespace": "drivers", "name": CONFIG_MAP}
    clinic.rig.api.create(CONFIG_MAPS, {"metadata": metadata, "data": {"addresses": "192.0.2.1"}})
    clinic.expect_from_afar("taps", "ok", "each pool has its tap helper")
