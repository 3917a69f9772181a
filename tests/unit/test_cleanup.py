"""Cleanup removes what is stale, and only on proof."""

import shutil
import threading
import uuid

import pytest

from dra_driver.agent.kubelet.wire.pod_resources_pb2 import PodResources
from dra_driver.domains.directories import DomainDirectories, Origin
from dra_driver.infra.files import TEMPORARY
from dra_driver.infra.state import DriverState
from dra_driver.kube.resources import CLAIMS, DOMAINS
from dra_driver.model.claims import ObjectRef
from dra_driver.testing.api_server import Reply
from dra_driver.testing.node import wait_for
from tests.support.rig import uid

OFTEN = {"cleanupInterval": "100ms"}


def wait_until_clean(rig, *objects):
    wait_for("the cleanup", lambda: not any(rig.traces(one) for one in objects))


def wait_for_cleanups(rig):
    """Two orphans removed one after the other show that a whole cleanup has run between."""
    for _ in range(2):
        orphan = rig.claim({"vm": "kvm-0"})
        rig.prepare(orphan)
        rig.api.delete(CLAIMS, orphan)
        wait_until_clean(rig, orphan)


def test_claims_that_were_never_unprepared_go_and_live_ones_stay(rig, cards):
    rig.run(kinds={"scripted": {"serve": "dra"}}, **OFTEN)
    deleted = rig.claim({"card": "card-0"})
    replaced, moved, live = (rig.claim({"vm": "kvm-0"}) for _ in range(3))
    for claim in (deleted, replaced, moved):
        rig.prepare(claim)
    ids = rig.prepare(live)

    rig.api.delete(CLAIMS, deleted)
    rig.api.delete(CLAIMS, replaced)
    rig.claim({"vm": "kvm-0"}, name=replaced["metadata"]["name"])
    rig.api.patch(CLAIMS, moved, {"status": {"allocation": None}})
    rig.api.allocate(moved, "another-node", {"vm": "kvm-0"})

    wait_until_clean(rig, deleted, replaced, moved)
    assert rig.container(ids).nodes
    assert rig.prepare(rig.claim({"card": "card-0"}))


def test_an_orphan_that_blocks_an_exclusive_device_goes_at_once(rig, cards):
    rig.run(kinds={"scripted": {"serve": "dra"}})
    orphan = rig.claim({"card": "card-0"})
    rig.prepare(orphan)
    rig.api.delete(CLAIMS, orphan)

    assert rig.prepare(rig.claim({"card": "card-0"}))
    assert rig.traces(orphan) == []


def test_an_orphan_stays_while_the_kubelet_lists_a_container_with_it(rig):
    rig.run(**OFTEN)
    claim = rig.claim({"vm": "kvm-0"})
    [cdi_id] = rig.prepare(claim)
    used = {"claim_resources": [{"cdi_devices": [{"name": cdi_id}]}]}
    rig.kubelet.pods = [PodResources(name="p", containers=[{"dynamic_resources": [used]}])]
    rig.api.delete(CLAIMS, claim)

    wait_for_cleanups(rig)
    assert rig.container([cdi_id]).nodes

    rig.kubelet.pods = []
    wait_until_clean(rig, claim)


def test_a_domains_deletion_prompts_the_cleanup(rig):
    rig.run()
    domain, orphan = rig.domain(), rig.domain_claim()
    rig.prepare(orphan)
    rig.api.delete(CLAIMS, orphan)

    rig.api.delete(DOMAINS, domain)

    wait_until_clean(rig, domain, orphan)


def test_a_live_domains_directory_stays_and_one_deleted_while_stopped_goes(rig):
    rig.run(**OFTEN)
    live, deleted, replaced = (rig.domain(name) for name in ("live", "deleted", "replaced"))
    for name in ("live", "deleted", "replaced"):
        claim = rig.domain_claim(name)
        rig.prepare(claim)
        rig.unprepare(claim)
    rig.stop()
    rig.api.delete(DOMAINS, deleted)
    rig.api.delete(DOMAINS, replaced)
    rig.domain("replaced")

    rig.run()

    wait_until_clean(rig, deleted, replaced)
    wait_for_cleanups(rig)
    assert (rig.state / "domains" / uid(live) / "settings.json").exists()


def test_nameless_leftovers_go_only_if_their_object_is_gone(rig):
    rig.run(**OFTEN)
    live_domain, live_claim = rig.domain(), rig.claim({"vm": "kvm-0"})
    ids = rig.prepare(live_claim)
    rig.stop()
    shutil.rmtree(rig.state / "claims")
    [spec] = rig.cdi_dir.glob("*-claim-*")
    stray = {"metadata": {"uid": str(uuid.uuid4())}}
    stray_spec = spec.with_name(spec.name.replace(uid(live_claim), uid(stray)))
    stray_spec.write_text(spec.read_text().replace(uid(live_claim), uid(stray)))
    for domain in (live_domain, stray):
        (rig.state / "domains" / uid(domain)).mkdir(parents=True)

    rig.run()

    wait_until_clean(rig, stray)
    wait_for_cleanups(rig)
    assert rig.container(ids).nodes
    assert (rig.state / "domains" / uid(live_domain)).exists()


@pytest.mark.parametrize("outcome", ["written", "removed"])
def test_an_origin_that_is_being_changed_causes_no_list_of_all_domains(
    rig, server, monkeypatch, outcome
):
    domain = rig.domain()
    directories = DomainDirectories(DriverState(rig.kubelet.root))
    origin = Origin(resource=str(DOMAINS), ref=ObjectRef(rig.namespace, "lab", uid(domain)))
    temporary = rig.state / "origins" / f"{uid(domain)}.json{TEMPORARY}"
    rig.run(**OFTEN)
    wait_for_cleanups(rig)
    locked, asked = DomainDirectories.locked, threading.Event()

    with directories.locked(uid(domain)):  # as a Prepare holds it while the disk syncs
        monkeypatch.setattr(DomainDirectories, "locked", lambda *args: asked.set() or locked(*args))
        temporary.parent.mkdir(exist_ok=True)
        temporary.write_text(origin.model_dump_json())
        wait_for("a cleanup to ask for the lock", asked.is_set)
        if outcome == "written":
            temporary.rename(temporary.with_suffix(""))
        else:
            temporary.unlink()
    wait_for_cleanups(rig)

    lists = [request for request in server.requests if "limit" in request.query]
    assert [request.path for request in lists if "fieldSelector" not in request.query] == []


def test_cleanup_follows_no_symlink_and_leaves_others_files(rig):
    precious = rig.root / "precious"
    precious.mkdir()
    (precious / "data").write_text("keep")
    stale = rig.state / "domains" / str(uuid.uuid4())
    stale.mkdir(parents=True)
    (stale / "escape").symlink_to(precious)
    link = rig.state / "domains" / str(uuid.uuid4())
    link.symlink_to(precious)
    rig.cdi_dir.mkdir()
    others = [rig.cdi_dir / "nvidia.yaml", rig.state / "domains" / "README"]
    for path in others:
        path.write_text("")

    rig.run(**OFTEN)

    wait_for("the stale directory to go", lambda: not stale.exists())
    wait_for_cleanups(rig)
    assert (precious / "data").read_text() == "keep"
    assert all(path.exists() for path in [link, *others])


@pytest.mark.parametrize("status", [403, 404, 500])
def test_an_error_is_never_proof(rig, server, status):
    """The 404 is a bare one, as from a proxy or for an API version that has gone."""
    rig.run(**OFTEN)
    domain, idle, orphan = rig.domain(), rig.domain_claim(), rig.claim({"vm": "kvm-0"})
    rig.prepare(idle)
    rig.unprepare(idle)
    rig.prepare(orphan)
    refused = []

    def refuse_live_reads(request):
        if request.method == "GET" and request.path.endswith(("/lab", orphan["metadata"]["name"])):
            refused.append(request.path.split("/")[-2])
            return Reply(status, {"kind": "Status", "code": status, "details": {}})
        return None

    server.intercept = refuse_live_reads
    rig.api.delete(CLAIMS, orphan)
    rig.api.delete(DOMAINS, domain)

    wait_for("retries", lambda: min(map(refused.count, ("domains", "resourceclaims"))) >= 2)
    assert rig.traces(orphan)
    assert rig.traces(domain)
    server.intercept = lambda request: None
    wait_until_clean(rig, orphan, domain)


def test_an_informer_that_lacks_a_live_domain_is_not_proof(rig, server):
    rig.run(**OFTEN)
    domain, claim = rig.domain(), rig.domain_claim()
    rig.prepare(claim)
    rig.unprepare(claim)
    rig.stop()
    stale_list = Reply(200, {"metadata": {"resourceVersion": "999999"}, "items": []})
    server.intercept = lambda r: (
        stale_list if r.path.endswith("/domains") and "limit" in r.query else None
    )
    server.requests.clear()

    rig.run()

    wait_for("live reads", lambda: sum(r.path.endswith("/lab") for r in server.requests) >= 2)
    assert rig.traces(domain)


def test_one_claim_that_cannot_be_judged_does_not_stop_the_cleanup_of_others(rig, server):
    rig.run(**OFTEN)
    doubtful, *others = sorted((rig.claim({"vm": "kvm-0"}) for _ in range(3)), key=uid)
    for claim in (doubtful, *others):
        rig.prepare(claim)
    name = doubtful["metadata"]["name"]
    server.intercept = lambda request: Reply(500, {}) if request.path.endswith(name) else None

    for claim in others:
        rig.api.delete(CLAIMS, claim)

    wait_until_clean(rig, *others)
    assert rig.traces(doubtful)
