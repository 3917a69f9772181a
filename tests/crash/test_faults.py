"""While the disk or the API server fails, running pods are unharmed. Afterwards all recovers."""

import json
from contextlib import suppress

import pytest

from dra_driver.cluster.resources import DOMAINS, SLICES
from dra_driver.model.errors import ClaimError
from dra_driver.simulator.api_server import Reply
from dra_driver.simulator.node import wait_for
from tests.support.rig import parameters


def settings_in(directory):
    with suppress(FileNotFoundError):
        return json.loads((directory / "settings.json").read_text())


def run_a_pod(rig):
    domain = rig.domain(settings={"v": "1"})
    claim = rig.claim({"vm": "kvm-0", "seat": "domain-0"}, parameters("DomainConfig", domain="lab"))
    ids = rig.prepare(claim)
    return domain, ids, rig.container(ids).mounted("/run/domains/lab")


@pytest.mark.parametrize(("fault", "words"), [("ENOSPC", "No space left"), ("EROFS", "Read-only")])
def test_a_disk_that_takes_no_writes(rig, fault, words):
    trigger = rig.root / "fault"
    rig.program[-1:] = ["tests.crash.crashing_agent"]
    agent = rig.run(environ={"CRASH_FILE": str(trigger)}, cleanupInterval="200ms")
    rig.wait_until_ready()
    domain, ids, directory = run_a_pod(rig)
    late = rig.seat()
    (rig.root / "draft").write_text(fault)
    (rig.root / "draft").rename(trigger)

    rig.api.patch(DOMAINS, domain, {"spec": {"settings": {"v": "2"}}})
    with pytest.raises(ClaimError, match=words):
        rig.prepare(late)
    agent.wait_for_log("can't follow domain")
    assert rig.container(ids).nodes
    assert settings_in(directory) == {"v": "1"}

    trigger.unlink()

    wait_for("the edit", lambda: settings_in(directory) == {"v": "2"})
    assert rig.prepare(late)
    assert agent.log.count("starting on node") == 1


@pytest.mark.parametrize("status", [401, 409, 410, 429, 500])
def test_an_api_server_that_refuses_everything(rig, server, status):
    rig.run(cleanupInterval="200ms")
    rig.wait_until_ready()
    domain, ids, directory = run_a_pod(rig)
    late, [published] = rig.seat(), rig.api.slices(rig.name)
    refused = []

    def refuse(request):
        refused.append(request)
        return Reply(status, {"message": "staged"})

    server.stop()  # which ends the watches
    server.intercept = refuse
    server.start()
    with pytest.raises(ClaimError, match="staged"):
        rig.prepare(late, seconds=3)
    wait_for("more attempts", lambda: len(refused) >= 15)
    assert rig.container(ids).nodes
    assert settings_in(directory) == {"v": "1"}

    server.intercept = lambda request: None
    rig.api.patch(DOMAINS, domain, {"spec": {"settings": {"v": "2"}}})
    rig.api.delete(SLICES, published)

    wait_for("the edit", lambda: settings_in(directory) == {"v": "2"})
    wait_for("the slice", rig.published)
    assert rig.prepare(late)
