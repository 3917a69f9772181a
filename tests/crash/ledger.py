"""What the kubelet has been told, and the four promises that the node's disk is held to."""

import json
import os
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from tenacity import retry, retry_if_exception_type, stop_after_delay, wait_exponential

from dra_driver.kube.resources import CLAIMS, DOMAINS
from dra_driver.model.errors import ClaimError, DriverError
from tests.support.rig import parameters, uid

CARDS = ("card-0", "card-1")
UID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")

# For a check that must come true while the agent is at work on the same files.
eventually = retry(
    retry=retry_if_exception_type((AssertionError, DriverError, FileNotFoundError)),
    wait=wait_exponential(multiplier=0.03, max=0.5),
    stop=stop_after_delay(60),
    reraise=True,
)


@dataclass(eq=False)
class Lab:
    """A Domain that shows its version in two files."""

    api: dict
    version: int = 0
    deleted: bool = False

    @property
    def name(self):
        return self.api["metadata"]["name"]


@dataclass(eq=False)
class Pod:
    claim: dict
    card: str | None
    lab: Lab | None
    ids: list[str] = field(default_factory=list)  # empty unless Prepare was acknowledged
    deleted: bool = False


def _spec(version):
    return {"settings": {"v": str(version)}, "files": {"v": str(version)}}


def version_in(directory):
    """Fails unless the directory shows one update, and all of it."""
    shown = (directory / "..data").resolve()
    version = json.loads((shown / "settings.json").read_text())["v"]
    assert (shown / "files/v").read_text() == version
    assert json.loads((shown / "peers.json").read_text()) == []
    return int(version)


class Ledger:
    def __init__(self, rig):
        self.rig = rig
        self.pods, self.labs = [], []  # those that may have files on the node

    def new_lab(self, name):
        self.labs.append(lab := Lab(self.rig.domain(name, **_spec(0))))
        return lab

    def update(self, lab):
        lab.version += 1
        self.rig.api.patch(DOMAINS, lab.api, {"spec": _spec(lab.version)})

    def delete_lab(self, lab):
        lab.deleted = True
        self.rig.api.delete(DOMAINS, lab.api)

    def new_pod(self, card, lab):
        devices = {"vm": "kvm-0"} | ({"card": card} if card else {})
        devices |= {"slot": "domain-0"} if lab else {}
        configs = [parameters("DomainConfig", domain=lab.name, uid=uid(lab.api))] if lab else []
        self.pods.append(pod := Pod(self.rig.claim(devices, *configs), card, lab))
        return pod

    def prepare(self, pod, plugin):
        """The refusal, if there is one."""
        answer = plugin.prepare(pod.claim)[uid(pod.claim)]
        ids = [cdi_id for device in answer.devices for cdi_id in device.cdi_device_ids]
        assert not pod.ids or ids == pod.ids, f"a repeated Prepare differs: {answer}"
        pod.ids = ids
        return answer.error

    def unprepare(self, pod, plugin):
        pod.ids = []
        if error := plugin.unprepare(pod.claim)[uid(pod.claim)].error:
            raise ClaimError(error)

    def delete(self, pod):
        pod.deleted = True
        self.rig.api.delete(CLAIMS, pod.claim)

    def forget(self, pod):
        """From here on, anything that it has on the node is a leak."""
        self.pods.remove(pod)

    @property
    def running(self):
        return [pod for pod in self.pods if pod.ids]

    def check_claims_resolve(self):
        for pod in self.running:
            container = self.rig.container(pod.ids)
            assert "/dev/kvm" in container.nodes
            assert not pod.card or pod.card.upper().replace("-", "_") in container.env
            if pod.lab:
                directory = container.mounted(f"/run/domains/{pod.lab.name}")
                assert uid(pod.claim) in (directory / "identity.json").read_text()
                assert version_in(directory) <= pod.lab.version

    def check_domains_are_current(self):
        for pod in self.running:
            if pod.lab and not pod.lab.deleted:
                directory = self.rig.state / "claims" / uid(pod.claim) / pod.lab.name
                assert version_in(directory) == pod.lab.version

    def check_files_are_whole(self):
        state = self.rig.state
        for path in (*self.rig.cdi_dir.glob("*.json"), *state.glob("*/*.json")):
            assert json.loads(path.read_bytes() or "null"), f"{path} is empty"
        for current in (*state.glob("domains/*/..data"), *state.glob("claims/*/*/..data")):
            # A directory that is being removed is no one's to see.
            if self._is_accounted_for(current):
                version_in(current.parent)
        assert not list(state.glob("claims/*.unreadable"))

    def check_one_holder_each(self):
        told = Counter(pod.card for pod in self.running if pod.card)
        assert set(told.values()) <= {1}, f"the kubelet was given a card twice: {told}"
        specs = [path.read_text() for path in self.rig.cdi_dir.glob("*-claim-*.json")]
        for card in CARDS:
            assert sum(card.upper().replace("-", "_") in spec for spec in specs) <= 1
            holders = self.rig.state.glob(f"holds/by-key/device.{card}/*")
            holders = {path.name for path in holders if not path.suffix}
            assert len(holders) <= 1
            assert {uid(pod.claim) for pod in self.running if pod.card == card} <= holders

    def check_nothing_leaked(self):
        allowed = {uid(pod.claim) for pod in self.pods} | self._needed_labs()
        # Nothing renders a deleted Domain again, so an update that was cut short goes with it.
        frozen = {uid(lab.api) for lab in self.labs if lab.deleted} & allowed
        for top in (self.rig.state, self.rig.cdi_dir):
            for parent, directories, names in os.walk(top):
                if Path(parent).name in frozen:
                    continue
                for name in directories + names:
                    if name.partition(".")[0] in frozen:
                        continue
                    path = Path(parent, name)
                    assert set(UID.findall(name)) <= allowed, f"{path} is no one's"
                    assert not name.endswith(".tmp"), f"{path} was left half written"
                versions = [name for name in directories if re.fullmatch(r"\.\.\w{8}", name)]
                assert len(versions) <= 1, f"{parent} keeps an old version"
                assert directories or names or "/by-key/" not in parent, f"{parent} is no one's"

    def _needed_labs(self):
        held = [pod.lab for pod in self.running if pod.lab]
        return {uid(lab.api) for lab in self.labs if not lab.deleted or lab in held}

    def _is_accounted_for(self, path):
        known = {uid(pod.claim) for pod in self.running} | self._needed_labs()
        return UID.search(str(path))[0] in known
