"""One tenant's Domains cost the agent only while they are held, and delay no other claim."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from dra_driver.domains.directories import DomainDirectories
from dra_driver.domains.members import MEMBER_LABEL
from dra_driver.domains.watches import MAX_IDLE_WATCHES
from dra_driver.infra.state import DriverState
from dra_driver.model.errors import ClaimError
from dra_driver.testing.node import wait_for
from tests.support.rig import owned_by, uid
from tests.unit.test_domain_files import read

MANY = 40  # more than the agent has disk threads, or connections for requests


def claims_in_many_domains(rig):
    names = [rig.domain(f"lab-{number}")["metadata"]["name"] for number in range(MANY)]
    return [rig.domain_claim(name) for name in names]


def descriptors(rig):
    return len(os.listdir(f"/proc/{rig.agent.process.pid}/fd"))


@pytest.mark.apart
def test_domains_that_no_claim_holds_leave_few_watches_and_directories(rig):
    rig.run()
    rig.wait_until_ready()
    before = descriptors(rig)
    claims = claims_in_many_domains(rig)
    for claim in claims:
        rig.prepare(claim)
    wait_for("a watch for each", lambda: descriptors(rig) >= before + MANY)

    for claim in claims:
        rig.unprepare(claim)

    wait_for("the watches to end", lambda: descriptors(rig) <= before + MAX_IDLE_WATCHES + 12)
    wait_for("their removal", lambda: len(os.listdir(rig.state / "domains")) <= MAX_IDLE_WATCHES)
    assert read(rig.run_claim(claims[0]).mounted("/run/domains/lab-0")) == {}


def test_a_prepare_does_not_queue_behind_the_domains_of_a_restart(rig, server):
    rig.run()
    for claim in claims_in_many_domains(rig):
        rig.prepare(claim)
    claim = rig.claim({"vm": "kvm-0"})
    rig.stop()
    stalled, answer = [], threading.Event()

    def stall_domains(request):
        if "/domains" in request.path:
            stalled.append(request)
            answer.wait(60)

    server.intercept = stall_domains
    rig.run()
    wait_for("the watches' lists", lambda: len(stalled) >= 8)
    try:
        assert rig.prepare(claim, seconds=8)  # before any stalled request has timed out
    finally:
        answer.set()


def test_claims_that_wait_for_a_lock_say_so_and_delay_no_other(rig):
    rig.run()
    domain, other = rig.domain(), rig.claim({"vm": "kvm-0"})
    claims = [rig.domain_claim() for _ in range(20)]
    rig.wait_until_ready()
    frozen_agent = DomainDirectories(DriverState(rig.kubelet.root))

    with frozen_agent.locked(uid(domain)), ThreadPoolExecutor(len(claims)) as pool:
        waiting = [pool.submit(rig.prepare, claim, seconds=10) for claim in claims]
        wait_for("their intents", lambda: len([*rig.state.glob("claims/*.json")]) == len(claims))

        assert rig.prepare(other)
        assert not any(call.done() for call in waiting)
        for call in waiting:
            with pytest.raises(ClaimError, match=r"still waiting .* lock"):
                call.result()

    assert rig.prepare(claims[0])


def test_a_member_label_must_name_a_domain_that_the_claim_asks_for(rig):
    rig.run()
    rig.domain("a")
    rig.domain("b")
    owner = owned_by(rig.pod("pod"))
    claim = rig.domain_claim("b", labels={MEMBER_LABEL: "a"}, ownerReferences=owner)

    with pytest.raises(ClaimError, match='names domain "a", but its requests name only "b"'):
        rig.prepare(claim)

    assert rig.traces(claim) == []
