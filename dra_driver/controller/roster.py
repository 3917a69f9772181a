"""Who has which index. The Domain's status is the only memory, so a failover forgets nothing."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from dra_driver.controller.views import PodView
from dra_driver.model.members import MOST_MEMBERS, Member


@dataclass(frozen=True)
class Roster:
    members: tuple[Member, ...] = ()
    # The last index of each pod that has left. It is free, and remembered until someone takes it.
    departed: tuple[Member, ...] = ()
    turned_away: int = 0  # pods that found every index taken


def next_roster(before: Roster, live: Mapping[str, PodView], joining: Iterable[PodView]) -> Roster:
    """`live` holds, by UID, each member's pod that has neither gone nor finished."""
    seated = {one.index: live[one.pod_uid] for one in before.members if one.pod_uid in live}
    left = [one for one in before.members if one.pod_uid not in live]
    remembered = {one.pod: one.index for one in (*before.departed, *left)}
    known = {pod.uid for pod in seated.values()}
    new = {pod.uid: pod for pod in joining if pod.uid not in known}
    waiting = sorted(new.values(), key=lambda pod: (pod.created, pod.name))

    def seat(pod: PodView, index: int | None) -> bool:
        return index is not None and seated.setdefault(index, pod) is pod

    # A replacement can be seen before its predecessor's end. It then waits to inherit.
    names = {pod.name for pod in seated.values()}
    waiting = [pod for pod in waiting if pod.name not in names]
    waiting = [pod for pod in waiting if not seat(pod, remembered.get(pod.name))]
    waiting = [pod for pod in waiting if not seat(pod, pod.ordinal)]
    free = (index for index in range(MOST_MEMBERS) if index not in seated)
    waiting = [pod for pod in waiting if not seat(pod, next(free, None))]

    names = {pod.name for pod in seated.values()}
    return Roster(
        members=tuple(
            Member(index, pod.name, pod.uid, pod.node, pod.address)
            for index, pod in sorted(seated.items())
        ),
        departed=tuple(
            Member(index, name, "")
            for name, index in sorted(remembered.items())
            if index not in seated and name not in names
        ),
        turned_away=len(waiting),
    )
