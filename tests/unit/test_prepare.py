"""Prepare and Unprepare, as the kubelet sees them."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from dra_driver.agent.claims.records import Record
from dra_driver.kube.resources import CLAIMS
from dra_driver.model.errors import ClaimError
from dra_driver.testing.api_server import Reply
from dra_driver.testing.node import wait_for
from tests.support.rig import parameters, uid

CARDS = {"scripted": {"serve": "dra"}}


def opaque(config, *requests, source="FromClaim", driver="dra.hypervisor"):
    entry = {"source": source, "opaque": {"driver": driver, "parameters": config}}
    return entry | ({"requests": list(requests)} if requests else {})


@pytest.mark.parametrize("version", ["v1", "v1beta1"])
def test_a_claim_gets_the_hypervisor_until_it_is_unprepared(rig, version):
    rig.run()
    claim = rig.claim({"vm": "kvm-1"})

    [device] = rig.plugin().prepare(claim, version=version)[uid(claim)].devices

    assert (device.request_names, device.pool_name, device.device_name) == (
        ["vm"],
        rig.name,
        "kvm-1",
    )
    container = rig.container(device.cdi_device_ids)
    assert container.nodes == {
        "/dev/kvm": {"path": "/dev/kvm", "permissions": "rw", "fileMode": 0o660}
    }
    assert container.env.pop("DRA_CPU_FINGERPRINT")
    assert container.env == {"HYPERLIGHT_HYPERVISOR": "kvm", "HYPERLIGHT_DEVICE_PATH": "/dev/kvm"}
    assert (rig.state / "claims" / uid(claim)).is_dir()

    assert rig.plugin().unprepare(claim, version=version)[uid(claim)].error == ""
    assert rig.traces(claim) == []


def test_each_result_is_one_cdi_device_with_no_spec_wide_edits(rig):
    rig.run()
    rig.domain()
    claim = rig.claim({"vm": "kvm-0", "slot": "domain-0"}, parameters("DomainConfig", domain="lab"))

    vm, slot = rig.prepare(claim)

    assert (list(rig.container([vm]).nodes), rig.container([vm]).mounts) == (["/dev/kvm"], {})
    assert (rig.container([slot]).nodes, list(rig.container([slot]).mounts)) == (
        {},
        ["/run/domains/lab"],
    )
    [spec] = rig.cdi_dir.glob(f"*{uid(claim)}*")
    assert json.loads(spec.read_text()).keys() == {"cdiVersion", "kind", "devices"}
    assert str(rig.host.root) not in spec.read_text()


def test_the_claims_config_beats_the_classs_and_applies_only_to_its_requests(rig):
    rig.run()
    claim = rig.claim(
        {"a": "kvm-0", "b": "kvm-1"},
        opaque(parameters("HypervisorConfig", uid=1000, gid="0"), "a"),
        opaque(parameters("HypervisorConfig", uid=7), source="FromClass"),
        opaque({"kind": "SomethingElse"}, driver="other.example.com"),
    )

    a, b = (rig.container([one]).nodes["/dev/kvm"] for one in rig.prepare(claim))

    assert (a["uid"], a["gid"]) == (1000, 0)
    assert (b["uid"], b.get("gid")) == (7, None)


def emptied(rig, devices, config, *requests, source="FromClaim"):
    """A claim as the scheduler of 1.37 allocates it, if the config covers all of its requests."""
    wanted = [{"name": name, "exactly": {"deviceClassName": "dra.hypervisor"}} for name in devices]
    written = {"requests": list(requests), "opaque": opaque(config)["opaque"]}
    spec = {"devices": {"requests": wanted, "config": [written] if source == "FromClaim" else []}}
    metadata = {"namespace": rig.namespace, "name": "emptied"}
    claim = rig.api.create(CLAIMS, {"metadata": metadata, "spec": spec})
    return rig.api.allocate(claim, rig.name, devices, [opaque(config, source=source)])


@pytest.mark.parametrize("source", ["FromClaim", "FromClass"])
def test_a_config_of_the_wrong_kind_is_refused_though_the_scheduler_empties_its_requests(
    rig, source
):
    rig.run()
    config = parameters("DomainConfig", domain="lab")
    claim = emptied(rig, {"a": "kvm-0", "b": "kvm-1"}, config, "a", "b", source=source)

    with pytest.raises(ClaimError, match='DomainConfig does not apply to request "a"'):
        rig.prepare(claim)


def test_a_config_may_fit_nothing_if_its_author_named_no_request(rig):
    rig.run()
    claim = emptied(rig, {"vm": "kvm-0"}, parameters("DomainConfig", domain="lab"))

    assert list(rig.run_claim(claim).nodes) == ["/dev/kvm"]


def test_an_emptied_config_applies_and_matches_the_record_of_an_older_agent(rig):
    rig.run()
    claim = emptied(rig, {"vm": "kvm-0"}, parameters("HypervisorConfig", uid=5), "vm")
    assert rig.run_claim(claim).nodes["/dev/kvm"]["uid"] == 5

    stored = json.loads((rig.state / "claims" / f"{uid(claim)}.json").read_text())
    ours = Record.model_validate(stored)
    assert stored["claim"]["configs"][0].pop("names_all")
    assert Record.model_validate(stored).claim.same_allocation(ours.claim)


def test_another_drivers_results_are_left_alone(rig):
    rig.run()
    claim = rig.claim({"gpu": [{"device": "gpu-0", "driver": "other.example.com"}], "vm": "kvm-0"})

    devices = rig.plugin().prepare(claim)[uid(claim)].devices

    assert [device.device_name for device in devices] == ["kvm-0"]


def test_a_config_for_a_request_applies_to_its_subrequests(rig, server):
    rig.run()
    claim = rig.claim({"vm/fast": "kvm-0"}, opaque(parameters("HypervisorConfig", uid=5), "vm"))

    assert rig.run_claim(claim).nodes["/dev/kvm"]["uid"] == 5


def test_a_container_that_names_a_first_available_request_gets_its_device(rig, server):
    rig.run()
    rig.domain()
    config = parameters("DomainConfig", domain="lab")
    claim = rig.claim({"vm/kvm": "kvm-0", "slot": "domain-0"}, config)

    container = rig.container(rig.prepare(claim, request="vm"))

    assert (list(container.nodes), container.mounts) == (["/dev/kvm"], {})


def test_a_container_runs_each_hook_once_whichever_requests_it_takes(rig, cards):
    rig.host.write("/opt/hook", "")
    cards(7, paths={f"card-{number}": {"hooks": ["/opt/hook"]} for number in range(7)})
    rig.run(kinds=CARDS)
    alike = rig.claim({"a": ["card-0", "card-1"], "b": ["card-2", "card-3"]})
    mixed = rig.claim({"a": ["card-4", "card-5", "card-6"], "vm": "kvm-0"})

    def hooks(claim, request=""):
        return len(rig.container(rig.prepare(claim, request=request)).hooks)

    assert [hooks(alike), hooks(alike, "a"), hooks(alike, "b")] == [1, 1, 1]
    assert [hooks(mixed), hooks(mixed, "a"), hooks(mixed, "vm")] == [1, 1, 0]


def test_allocations_in_either_form_of_a_shared_device_are_valid(rig):
    rig.run()
    for name in ("kvm", "kvm-3", "kvm-249"):
        assert "/dev/kvm" in rig.run_claim(rig.claim({"vm": name})).nodes


def test_each_bad_claim_fails_alone_and_leaves_nothing(rig):
    rig.run()
    rig.domain()

    def vm(*configs):
        return rig.claim({"vm": "kvm-0"}, *configs)

    def for_domain(**fields):
        return rig.claim({"vm": "kvm-0", "slot": "domain-0"}, parameters("DomainConfig", **fields))

    replaced, deleted = vm(), vm()
    replaced["metadata"]["uid"] = "an-older-uid"
    rig.api.delete(CLAIMS, deleted)
    bad = [
        (rig.claim({"vm": "xen-0"}), 'device "xen-0" is not on node'),
        (rig.claim({"vm": "kvm-99999"}), 'device "kvm-99999" is not on node'),
        (rig.claim({"vm": [{"device": "kvm-0", "pool": "elsewhere"}]}), 'in pool "elsewhere"'),
        (
            rig.api.create_claim({"namespace": rig.namespace, "name": "new"}, ["vm"]),
            "not allocated",
        ),
        (replaced, "not an-older-uid"),
        (deleted, "not found"),
        (vm(parameters("HypervisorConfig", uid=-1)), "uid: -1 should be greater than"),
        (vm(parameters("HypervisorConfig", uid=True)), "uid: true should be a number"),
        (vm(parameters("HypervisorConfig", Uid=1)), "Uid: unknown key: did you mean uid?"),
        (vm(parameters("HypervisorConfig", path="/etc")), "path: unknown key"),
        (vm(parameters("HypervisorConfg")), "did you mean HypervisorConfig?"),
        (vm({"kind": "HypervisorConfig", "apiVersion": "v2"}), 'apiVersion: "v2" should be'),
        (vm(opaque(parameters("DomainConfig", domain="lab"), "vm")), 'not apply to request "vm"'),
        (rig.claim({"slot": "domain-0"}), "must name its Domain"),
        (for_domain(), "domain: is required"),
        (for_domain(domain="../../etc"), '"../../etc" should be a Kubernetes name'),
        (for_domain(domain="lab\nx"), r'"lab\nx" should be a Kubernetes name'),
        (for_domain(domain="lab", uid="../x"), '"../x" should be an object\'s metadata.uid'),
        (for_domain(domain="lab", uid="another"), "not another"),
        (for_domain(domain="gone"), f'domain "gone" not found in namespace "{rig.namespace}"'),
    ]
    good = vm()

    answers = rig.plugin().prepare(good, *(claim for claim, _ in bad))

    assert answers[uid(good)].error == ""
    for claim, reason in bad:
        assert reason in answers[uid(claim)].error
        assert rig.traces(claim) == []
        rig.unprepare(claim)
    assert not (rig.state / "domains").exists()


@pytest.mark.parametrize("hostile", ["..", "../../host", "", "a/b"])
def test_a_uid_that_is_a_path_touches_no_file_and_still_unprepares(rig, server, hostile):
    rig.run()
    neighbour = rig.claim({"vm": "kvm-0"})
    ids = rig.prepare(neighbour)
    claim = {"metadata": neighbour["metadata"] | {"uid": hostile}}

    with pytest.raises(ClaimError, match="not one that Kubernetes could have made"):
        rig.prepare(claim)
    rig.unprepare(claim)

    assert rig.container(ids).nodes
    assert rig.host.exists("/dev/kvm")


def test_specs_come_back_after_a_reboot_with_the_same_ids(rig):
    rig.run()
    rig.domain(settings={"a": "b"})
    claim = rig.claim({"vm": "kvm-0", "slot": "domain-0"}, parameters("DomainConfig", domain="lab"))
    ids = rig.prepare(claim)
    before = rig.container(ids)
    rig.stop()
    shutil.rmtree(rig.cdi_dir)
    shutil.rmtree(rig.state / "claims" / uid(claim))

    rig.run()

    wait_for("the spec, with no Prepare", lambda: list(rig.cdi_dir.glob(f"*{uid(claim)}.json")))
    assert rig.container(ids) == before
    assert json.loads((before.mounted("/run/domains/lab") / "settings.json").read_text()) == {
        "a": "b"
    }
    assert rig.prepare(claim) == ids


def test_a_repeated_prepare_renders_todays_edits(rig, cards):
    rig.run(kinds=CARDS)
    claim = rig.claim({"card": "card-0"})
    ids = rig.prepare(claim)
    cards(value="2")

    assert rig.prepare(claim) == ids
    assert rig.container(ids).env == {"CARD_0": "2"}


def test_a_lost_spec_is_rebuilt_periodically(rig):
    rig.run(cleanupInterval="100ms")
    claim = rig.claim({"vm": "kvm-0"})
    ids = rig.prepare(claim)
    [spec] = rig.cdi_dir.glob(f"*{uid(claim)}*")
    spec.unlink()

    wait_for("the spec", spec.exists)
    assert rig.container(ids).nodes


def test_a_claim_allocated_anew_under_its_old_uid_lets_go_of_the_old_device(rig, cards):
    rig.run(kinds=CARDS)
    claim = rig.claim({"card": "card-0"})
    rig.prepare(claim)
    rig.api.patch(CLAIMS, claim, {"status": {"allocation": None}})
    rig.api.allocate(claim, rig.name, {"card": "card-1"})

    assert rig.run_claim(claim).env == {"CARD_1": "1"}
    assert rig.run_claim(rig.claim({"card": "card-0"})).env == {"CARD_0": "1"}


def test_an_exclusive_device_has_one_holder_however_many_ask_at_once(rig, cards):
    rig.run(kinds=CARDS)
    claims = [rig.claim({"card": ["card-0", "card-1"]}) for _ in range(12)]

    answers = rig.plugin().prepare(*claims)

    [winner] = [claim for claim in claims if not answers[uid(claim)].error]
    losers = [claim for claim in claims if claim is not winner]
    assert all(winner["metadata"]["name"] in answers[uid(claim)].error for claim in losers)
    assert [rig.traces(claim) for claim in losers] == [[]] * len(losers)
    rig.unprepare(winner)
    assert rig.prepare(losers[0])


def test_unprepare_works_twice_with_the_api_server_down_even_after_a_restart(rig, server):
    rig.run()
    rig.domain()
    claims = [rig.domain_claim(), rig.domain_claim()]
    for claim in claims:
        rig.prepare(claim)
    server.stop()

    for claim in claims:
        rig.unprepare(claim)
        rig.unprepare(claim)
        assert rig.traces(claim) == []
        rig.stop()
        rig.run()


def test_prepare_rides_out_a_short_api_fault(rig, server):
    rig.run()
    claim = rig.claim({"vm": "kvm-0"})
    faults = [Reply(500, {}), Reply(429, {}, (("Retry-After", "1"),)), Reply(503, {})]
    server.intercept = lambda r: faults.pop() if faults and "resourceclaims/" in r.path else None

    assert rig.prepare(claim)
    assert faults == []


def test_a_prepare_that_runs_out_of_time_says_what_it_waited_for(rig, server, cards):
    """Python 3.11.2, which CI has, chains a timeout to its cancellation in another way."""
    cards(prepare="wait")
    rig.run(kinds=CARDS)
    rig.wait_until_ready()
    card, vm = rig.claim({"card": "card-0"}), rig.claim({"vm": "kvm-0"})

    with pytest.raises(ClaimError, match="for the card to warm up"):
        rig.prepare(card, seconds=4)
    server.stop()
    with pytest.raises(ClaimError, match="no answer from the API server"):
        rig.prepare(vm, seconds=4)


def test_a_waiting_prepare_delays_no_other_and_is_ended_by_unprepare(rig, cards):
    cards(prepare="wait")
    rig.run(kinds=CARDS)
    waiting = rig.claim({"card": "card-0"})
    with ThreadPoolExecutor() as pool:
        outcome = pool.submit(rig.prepare, waiting)
        wait_for("the intent", (rig.state / "claims" / f"{uid(waiting)}.json").exists)

        assert rig.prepare(rig.claim({"vm": "kvm-0"}))
        assert not outcome.done()
        rig.unprepare(waiting)

        with pytest.raises(ClaimError, match="unprepared while"):
            outcome.result()
    assert rig.traces(waiting) == []


def test_a_held_claim_can_be_unprepared_while_the_cluster_seems_to_have_no_dra(rig, server):
    claim = rig.claim({"vm": "kvm-0"})
    rig.run()
    rig.prepare(claim)
    rig.stop()
    server.dra_versions = []

    rig.run().wait_for_log("serving classic resources only")

    rig.unprepare(claim)
    assert rig.traces(claim) == []
