"""Keeps every running tap in step with the agent's files, and tells its pod what is in force.

Each tap has a note beside the folder that its containers mount. The note's name has that of the
file in which the container runtime keeps the pod's namespace, so the next helper finds the tap.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import msgspec
from pyroute2 import NetlinkError

from dra_driver.infra import files
from dra_driver.kinds.tap import guest_facts
from dra_driver.kinds.tap.helper_files import HelperFiles, TapId
from dra_driver.model.errors import describe
from dra_driver.sdk.network_namespaces import entered_at
from dra_driver.tap_helper.following import Follower, Updates
from dra_driver.tap_helper.pod_network import has_link
from dra_driver.tap_helper.policies import PolicyFiles
from dra_driver.tap_helper.running_tap import RunningTap, TapNote
from dra_driver.tap_helper.supervisor import Supervisor

log = logging.getLogger(__name__)

_NOTES = ".running"
_INTERVAL, _REPORT_INTERVAL = 0.2, 1.0
_UPDATERS = 8  # Each `nft` mostly waits for the kernel.


@dataclass(eq=False)
class _Followed(Follower):
    tap: RunningTap
    policies: PolicyFiles
    notes: list[Path] = field(default_factory=list)  # several if classic containers share the tap
    reported: object = None

    def __str__(self) -> str:
        return f"the tap of {self.notes[0]}"

    @property
    def sources(self) -> Sequence[str]:
        return self.policies.paths

    def read(self) -> Callable[[], None]:
        return partial(self.tap.update, self.policies.read())

    def is_over(self) -> bool:
        return self.tap.has_ended() or not any(map(Path.exists, self.notes))

    @property
    def folders(self) -> list[Path]:
        return [note.parent.with_name(self.tap.plan.name) for note in self.notes]


class RunningTaps:
    def __init__(self, helper_files: HelperFiles, netns_dir: Path, supervisor: Supervisor) -> None:
        self._files, self._netns_dir, self._supervisor = helper_files, netns_dir, supervisor
        self._followed: dict[str, _Followed] = {}  # by the name of its notes: <tap>@<namespace>
        self.updates = Updates(_INTERVAL, _UPDATERS)
        self._next_report = 0.0

    def __len__(self) -> int:
        return len(self._followed)

    @contextmanager
    def starting(self, tap: TapId, note: TapNote, namespace: str) -> Iterator[RunningTap]:
        """Follow a new tap of the current namespace. The body installs its rules."""
        key = f"{note.plan.name}@{namespace}"
        self._forget(key)  # an attempt that the hook gave up on
        sources = PolicyFiles.of(self._files, tap, note.plan, note.domain_uids)
        policies = sources.read()
        running = RunningTap(note, self._netns_dir / namespace, policies)
        self._followed[key] = _Followed(running, sources)
        try:
            yield running
            running.installed(policies)
            self.share(tap, running.plan.name, namespace)
        except BaseException:
            self._forget(key)
            raise
        self._supervisor.serve(running)

    def share(self, tap: TapId, name: str, namespace: str) -> None:
        """Keep the tap's note and files in this home too."""
        key = f"{name}@{namespace}"
        if followed := self._followed.get(key):
            note = self._files.home(tap) / _NOTES / key
            note.parent.mkdir(exist_ok=True)  # and not its parents, which may have been removed
            followed.notes = list(dict.fromkeys([*followed.notes, note]))
            self._report(followed, followed.tap.check_refusals())
            config = guest_facts.network_config(followed.tap.plan, followed.tap.pod.search)
            _publish(followed.folders[-1:], guest_facts.NETWORK_CONFIG, config)
            self._show_generations([followed])

    def resume(self) -> None:
        """Follow the taps that an earlier helper made."""
        for home in self._files.homes():
            for path in (home / _NOTES).glob("*@*"):
                try:
                    if followed := self._followed.get(path.name) or self._resume(path):
                        followed.notes.append(path)
                    else:
                        path.unlink()
                except (OSError, NetlinkError, ValueError) as error:
                    log.warning("can't follow the tap of %s: %s", path, describe(error))

    def follow(self) -> None:
        """If it is time, start to update the taps whose files have changed, and report."""
        if updated := self.updates.follow(self._followed.values()):
            self._show_generations(updated)
        if (now := time.monotonic()) >= self._next_report:
            self._next_report = now + _REPORT_INTERVAL
            self.report()

    def report(self) -> None:
        """Forget the taps whose claim or sandbox has gone, and write what is new about the rest."""
        for key, followed in list(self._followed.items()):
            followed.notes = [note for note in followed.notes if note.exists()]
            if followed.tap.has_ended() or not followed.notes:
                self._forget(key)
            elif not followed.updating:
                with followed.logging():
                    if (state := followed.tap.check_refusals()) != followed.reported:
                        self._report(followed, state)

    def finish(self) -> None:
        """Write every note for the next helper, even of a tap that is being updated."""
        for followed in reversed(self._followed.values()):
            followed.finish()
        self.report()

    def upkeep(self) -> None:
        """Count the traffic, and try again whatever has failed."""
        taps = [followed.tap for followed in self._followed.values()]
        traffic = msgspec.json.encode({tap.id: tap.traffic() for tap in taps})
        files.replace(self._files.traffic, traffic)
        self._show_generations(self._followed.values())
        for followed in self._followed.values():
            followed.retry()

    def _resume(self, path: Path) -> _Followed | None:
        """Return None if its tap has gone."""
        namespace = self._netns_dir / path.name.partition("@")[2]
        if not namespace.exists():
            return None
        note = TapNote.model_validate_json(path.read_bytes())
        with entered_at(namespace):
            if not (has_link(note.plan.name, note.alias) and (tap := TapId.from_alias(note.alias))):
                return None
            sources = PolicyFiles.of(self._files, tap, note.plan, note.domain_uids)
            running = RunningTap(note, namespace, sources.read_or_closed())
        self._followed[path.name] = followed = _Followed(running, sources)
        self._supervisor.serve(running)
        return followed

    def _report(self, followed: _Followed, state: object) -> None:
        tap, notes = followed.tap, followed.notes
        _publish((note.parent for note in notes), notes[0].name, tap.note(), 0o600)
        _publish(followed.folders, "refused.json", tap.refused())
        followed.reported = state

    def _show_generations(self, changed: Iterable[_Followed]) -> None:
        """Pods that share a claim share its folder, which shows what is in force in all of them."""
        in_force = defaultdict(list)
        for followed in self._followed.values():
            for folder in followed.folders:
                in_force[folder].append(followed.tap.generations)
        for followed in changed:
            if (domains := followed.tap.generations) is None:
                continue
            only = next(iter(domains.values())) if len(domains) == 1 else None
            shown = files.as_json({"generation": only, "domains": domains})
            agreed = (one for one in followed.folders if all(g == domains for g in in_force[one]))
            with followed.logging():
                _publish(agreed, "egress.json", shown)

    def _forget(self, key: str) -> None:
        if followed := self._followed.pop(key, None):
            self._supervisor.drop(followed.tap)
            followed.finish()
            followed.tap.close()
            for note in followed.notes:
                note.unlink(missing_ok=True)


def _publish(folders: Iterable[Path], name: str, content: bytes, mode: int = 0o644) -> None:
    for folder in folders:
        with suppress(FileNotFoundError):  # Unprepare has just removed it.
            files.replace(folder / name, content, mode=mode, parents=False)
