"""One namespace's backlog or edits delay neither the Lease nor another namespace's members."""

import asyncio
import threading

import pytest

from dra_driver.controller.work_queue import WorkQueue
from dra_driver.domains.members import MEMBER_LABEL
from dra_driver.kube.resources import DOMAINS
from dra_driver.testing.node import wait_for
from tests.support.members import indexes, member, start_controller, status, wait_for_indexes
from tests.support.rig import new_namespace, owned_by


def test_a_backlog_of_slow_requests_delays_no_member_and_no_renewal(rig, server):
    crowded, stalled, answer = new_namespace(rig.api), [], threading.Event()
    for number in range(100):
        rig.api.create_domain(crowded, f"d{number}", claimTemplate={"name": f"d{number}"})

    def stall_the_crowded_namespace(request):
        if f"/{crowded}/" in request.path:
            stalled.append(request)
            answer.wait(60)

    def renewals():
        return sum(r.method == "PUT" and "/leases/" in r.path for r in server.requests)

    server.intercept = stall_the_crowded_namespace
    controller = start_controller(rig, "--lease-duration=6s")
    try:
        wait_for("the backlog", lambda: stalled)
        domain, before = rig.domain(), renewals()
        member(rig, domain, "a")

        wait_for_indexes(rig, domain, {"a": 0})
        wait_for("two renewals", lambda: renewals() >= before + 2)
        assert len(stalled) < 10
        assert "no longer leading" not in controller.log
    finally:
        answer.set()


def test_a_status_write_succeeds_though_the_spec_was_just_edited(rig, server):
    domain, writes = rig.domain(), []

    def edit_before_each_write(request):
        if request.path.endswith("/lab/status") and len(writes) < 1000:
            writes.append(request)
            rig.api.patch(DOMAINS, domain, {"spec": {"settings": {"edit": str(len(writes))}}})

    server.intercept = edit_before_each_write
    controller = start_controller(rig)
    member(rig, domain, "a")

    wait_for_indexes(rig, domain, {"a": 0})
    assert "can't update" not in controller.log


def test_a_status_write_fails_if_another_leader_has_changed_the_members(rig, server):
    domain = rig.domain()
    member(rig, domain, "a")
    other = member(rig, domain, "b")[0]
    theirs = {"members": [{"index": 0, "pod": "b", "podUID": other["metadata"]["uid"]}]}

    def get_in_first(request):
        if isinstance(request.body, list) and not status(rig, domain):
            rig.api.patch(DOMAINS, domain, {"status": theirs})

    server.intercept = get_in_first
    start_controller(rig)

    wait_for_indexes(rig, domain, {"b": 0, "a": 1})


def test_a_claim_that_asks_for_another_domain_makes_no_member(rig):
    domain = rig.domain("a")
    rig.domain("b")
    rig.domain_claim("b", labels={MEMBER_LABEL: "a"}, ownerReferences=owned_by(rig.pod("stray")))
    member(rig, domain, "proper")

    start_controller(rig)

    assert wait_for("a member", lambda: indexes(rig, domain)) == {"proper": 0}


@pytest.mark.parametrize(
    ("routine", "urgent", "expected"),
    [
        ("a1 a2 a3 b1 c1 b2", "", "a1 b1 c1 a2 b2 a3"),
        ("a1 a2 a1 b1", "a2", "a2 a1 b1"),
    ],
)
def test_urgent_domains_go_first_and_namespaces_take_turns(routine, urgent, expected):
    async def order():
        queue = WorkQueue(max_per_namespace=3)
        for name in routine.split():
            queue.add(tuple(name))
        for name in urgent.split():
            queue.add(tuple(name), urgent=True)
        return ["".join(await queue.take()) for _ in expected.split()]

    assert asyncio.run(order()) == expected.split()
