"""Any order of prepare, unprepare, restart, reboot, delete and cleanup, against a model.

HISTORIES says how many. They are the same on every run.
"""

import itertools
import os
from collections import Counter

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from dra_driver.agent.kubelet.wire.pod_resources_pb2 import PodResources
from tests.crash import lives
from tests.crash.ledger import CARDS, Ledger, eventually

HISTORIES = int(os.environ.get("HISTORIES", "10"))
ANY = st.integers(0, 5)  # which of those that there are


def one_of(things, which):
    return things[which % len(things)]


class Node(RuleBasedStateMachine):
    """A deleted claim's container runs on until `cleanup` or `reboot`, and so must its files."""

    def __init__(self, rig, names, steps):
        super().__init__()
        self.rig, self.ledger, self._names, self._steps = rig, Ledger(rig), names, steps
        self.lab = self.ledger.new_lab(next(names))

    def _live(self):
        return [pod for pod in self.ledger.running if not pod.deleted]

    def _list_containers(self):
        devices = [{"name": cdi_id} for pod in self.ledger.running for cdi_id in pod.ids]
        used = {"claim_resources": [{"cdi_devices": devices}]}
        self.rig.kubelet.pods = [PodResources(containers=[{"dynamic_resources": [used]}])]

    def _end_deleted_pods(self):
        for pod in [pod for pod in self.ledger.pods if pod.deleted]:
            self.ledger.forget(pod)
        self._list_containers()

    @rule(card=st.sampled_from([*CARDS, None]), joins=st.booleans())
    def prepare(self, card, joins):
        self._steps["prepare"] += 1
        holder = next((pod for pod in self.ledger.running if card and pod.card == card), None)
        pod = self.ledger.new_pod(card, self.lab if joins else None)
        refusal = self.ledger.prepare(pod, self.rig.plugin())
        if holder:
            assert holder.claim["metadata"]["name"] in refusal
            assert self.rig.traces(pod.claim) == []
            self.ledger.forget(pod)
        else:
            assert not refusal
        self._list_containers()

    @precondition(_live)
    @rule(which=ANY)
    def prepare_again(self, which):
        self._steps["prepare"] += 1
        assert not self.ledger.prepare(one_of(self._live(), which), self.rig.plugin())

    @precondition(lambda self: self.ledger.running)
    @rule(which=ANY)
    def unprepare(self, which):
        self._steps["unprepare"] += 1
        pod = one_of(self.ledger.running, which)
        self.ledger.unprepare(pod, self.rig.plugin())
        assert self.rig.traces(pod.claim) == []
        self.ledger.forget(pod)

    @precondition(_live)
    @rule(which=ANY)
    def delete_a_claim(self, which):
        self._steps["delete"] += 1
        self.ledger.delete(one_of(self._live(), which))

    @precondition(lambda self: self.ledger.running)
    @rule(namesake=st.booleans())
    def delete_the_domain(self, namesake):
        self._steps["delete"] += 1
        self.ledger.delete_lab(self.lab)
        self.lab = self.ledger.new_lab(self.lab.name if namesake else next(self._names))

    @precondition(lambda self: any(pod.lab is self.lab for pod in self.ledger.running))
    @rule()
    def update_the_domain(self):
        self._steps["update"] += 1
        self.ledger.update(self.lab)
        eventually(self.ledger.check_domains_are_current)()

    @precondition(lambda self: self.ledger.running)
    @rule()
    def restart(self):
        self._steps["restart"] += 1
        with lives.killed(self.rig):
            self.ledger.check_claims_resolve()
            self.ledger.check_files_are_whole()
        self.rig.plugin()

    @precondition(lambda self: self.ledger.running)
    @rule()
    def reboot(self):
        """The kubelet does not prepare again the claims that its checkpoint calls prepared."""
        self._steps["reboot"] += 1
        with lives.killed(self.rig):
            self.rig.kubelet.stop()
            lives.cut_the_power(self.rig)
            self._end_deleted_pods()
            self.rig.kubelet.start()
        self.rig.plugin()
        eventually(self._check_after_reboot)()

    def _check_after_reboot(self):
        self.ledger.check_nothing_leaked()
        self.ledger.check_claims_resolve()

    @precondition(lambda self: any(one.deleted for one in self.ledger.pods + self.ledger.labs))
    @rule()
    def cleanup(self):
        self._steps["cleanup"] += 1
        self._end_deleted_pods()
        eventually(self.ledger.check_nothing_leaked)()

    @invariant()
    @eventually
    def running_pods_have_what_they_were_given(self):
        self.ledger.check_claims_resolve()
        self.ledger.check_one_holder_each()

    def teardown(self):
        for pod in self._live():
            self.ledger.delete(pod)
        self.ledger.delete_lab(self.lab)
        self._end_deleted_pods()
        eventually(self.ledger.check_nothing_leaked)()


def test_any_history_keeps_what_runs_and_leaves_nothing_else(rig, cards, record_property):
    lives.start(rig, cleanupInterval="100ms", rescanInterval="1h")
    names, steps = (f"lab-{number}" for number in itertools.count()), Counter()

    run_state_machine_as_test(
        lambda: Node(rig, names, steps),
        settings=settings(
            max_examples=HISTORIES,
            stateful_step_count=25,
            phases=[Phase.generate],  # a failure takes a minute, which is too long to shrink by
            suppress_health_check=list(HealthCheck),
        ),
    )

    record_property(f"steps in {HISTORIES} histories", dict(steps.most_common()))
    assert steps.keys() >= {"prepare", "unprepare", "restart", "reboot", "delete", "cleanup"}
