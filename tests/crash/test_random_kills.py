"""SIGKILL at random moments, under every kind of work at once.

KILLS says how many, and SEED where the choices start. The seed fixes each actor's choices, but not
how the kernel interleaves them.
"""

import itertools
import os
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import grpc
import pytest

from tests.crash import lives
from tests.crash.ledger import CARDS, Ledger, eventually

KILLS = int(os.environ.get("KILLS", "36"))
FIRST_SEED = int(os.environ.get("SEED", "0"))
NODES = 3
KUBELET_WORKERS = 4


class Storm:
    def __init__(self, rig, seed):
        self.rig, self.seed, self.ledger = rig, seed, Ledger(rig)
        self.seen = []  # what happened, for the summary
        self._numbers = itertools.count()
        self._labs = [self._new_lab(), self._new_lab()]
        self._own = [[] for _ in range(KUBELET_WORKERS)]  # each worker's running pods
        self._calls, self._edits = threading.Semaphore(0), threading.Semaphore(0)
        self._dead = threading.Event()

    def kill_and_check(self, number):
        def dice(actor):
            return random.Random(f"{self.seed} {number} {actor}")

        ledger = self.ledger
        self._kill_under_load(dice)
        if dice("again").random() < 0.2:
            time.sleep(dice("delay").uniform(0, 0.3))
            with lives.killed(self.rig):
                self.seen.append("further kills during recovery")
                self._check_the_disk()
        plugin = self.rig.plugin()
        self._settle_doubts(plugin, dice("kubelet"))
        for pod in ledger.running:
            if pod.card:
                assert not ledger.prepare(pod, plugin)
                rival = ledger.new_pod(pod.card, None)
                assert "is held by" in ledger.prepare(rival, plugin)
                ledger.forget(rival)
        eventually(ledger.check_domains_are_current)()
        eventually(ledger.check_nothing_leaked)()
        eventually(self._check_the_disk)()

    def _check_the_disk(self):
        self.ledger.check_claims_resolve()
        self.ledger.check_files_are_whole()
        self.ledger.check_one_holder_each()

    def _kill_under_load(self, dice):
        plugin, moment = self.rig.plugin(), dice("moment")
        self._calls, self._edits = threading.Semaphore(0), threading.Semaphore(0)
        self._dead.clear()
        with ThreadPoolExecutor(KUBELET_WORKERS + 1) as pool:
            actors = [pool.submit(self._edit_domains, dice("admin"))]
            for worker, own in enumerate(self._own):
                actors.append(pool.submit(self._work, own, plugin, dice(worker)))
            try:
                # Counting calls, rather than seconds, gives a slow machine the same load.
                for _ in range(moment.randint(1, 10)):
                    self._calls.acquire(timeout=10)
                    if moment.random() < 0.4:
                        self._edits.release()
                time.sleep(moment.uniform(0, 0.08))
                with lives.killed(self.rig):
                    self._stop_the_actors()
                    for actor in actors:
                        actor.result()
                    self.seen.append("kills under load")
                    self._note_what_was_cut_short()
                    self._check_the_disk()
            finally:
                self._stop_the_actors()

    def _stop_the_actors(self):
        self._dead.set()
        self._edits.release()

    def _work(self, own, plugin, dice):
        with suppress(grpc.RpcError):
            while not self._dead.is_set():
                if len(own) > dice.randrange(3):
                    self._end(own.pop(dice.randrange(len(own))), plugin, dice)
                else:
                    card, lab = dice.choice([*CARDS, None]), dice.choice([*self._labs, None])
                    self._start(self.ledger.new_pod(card, lab), own, plugin)

    def _start(self, pod, own, plugin):
        self._calls.release()
        if refusal := self.ledger.prepare(pod, plugin):
            contended = "is held by" in refusal
            assert contended or (pod.lab and pod.lab.deleted), refusal
            self.seen.append("refused a held card" if contended else "refused a deleted Domain")
            self.ledger.forget(pod)
        else:
            self.seen.append("prepared")
            own.append(pod)

    def _end(self, pod, plugin, dice):
        self._calls.release()
        if dice.random() < 0.6:
            self.ledger.unprepare(pod, plugin)
            self.seen.append("unprepared")
        else:
            pod.ids = []
            self.ledger.delete(pod)
            self.seen.append("left to cleanup")
        self.ledger.forget(pod)

    def _edit_domains(self, dice):
        while self._edits.acquire() and not self._dead.is_set():
            which = dice.randrange(len(self._labs))
            if dice.random() < 0.85:
                self.ledger.update(self._labs[which])
                self.seen.append("Domain updates")
            else:
                old, self._labs[which] = self._labs[which], self._new_lab()
                self.ledger.delete_lab(old)
                self.seen.append("Domains deleted")

    def _new_lab(self):
        return self.ledger.new_lab(f"lab-{next(self._numbers)}")

    def _in_doubt(self):
        return [pod for pod in self.ledger.pods if not pod.ids]

    def _settle_doubts(self, plugin, dice):
        """The kubelet repeats a call that got no answer, gives up on the pod, or forgets it."""
        for pod in self._in_doubt():
            if dice.random() < 0.4 and not (pod.lab and pod.lab.deleted):
                self._start(pod, dice.choice(self._own), plugin)
            else:
                self._end(pod, plugin, dice)

    def _note_what_was_cut_short(self):
        self.seen += ["calls cut short"] * len(self._in_doubt())
        if any(self.rig.state.rglob("*.tmp")) or any(self.rig.cdi_dir.glob("*.tmp")):
            self.seen.append("kills in the middle of a write")


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + NODES))
def test_a_kill_at_any_moment_loses_and_leaks_nothing(rig, cards, seed, record_property):
    lives.start(rig, cleanupInterval="300ms", rescanInterval="1h")
    lives.order(rig, "slow")  # so that more kills land between two steps of one change
    storm = Storm(rig, seed)

    for number in range(seed - FIRST_SEED, KILLS, NODES):
        storm.kill_and_check(number)

    seen = Counter(storm.seen)
    record_property(f"seed {seed}", dict(seen.most_common()))
    assert seen["prepared"]
    assert seen["calls cut short"]
