"""Assigns an index to each member of a Domain.

The Domain's status is the only place where indexes are stored, so a new leader loses nothing.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from dra_driver.controller.views import PodView
from dra_driver.domains.members import MAX_MEMBERS, sound_members
from dra_driver.kube.objects.domain import DomainStatus, Member


@dataclass(frozen=True)
class Membership:
    members: tuple[Member, ...] = ()
    # The last index of each pod that has left. The index is free, but it is remembered until
    # another pod takes it.
    departed: tuple[Member, ...] = ()
    over_limit: int = 0  # The number of pods that wait because every index is taken.
    pods: tuple[PodView, ...] = ()  # The members' pods, which a stored status does not give.

    @classmethod
    def of(cls, status: DomainStatus) -> "Membership":
        return cls(tuple(sound_members(status.members)), tuple(sound_members(status.departed)))


def next_membership(
    previous: Membership,
    live: Mapping[str, PodView],
    joining: Iterable[PodView],
    keys: Mapping[str, str],
) -> Membership:
    """Return the membership after departed pods are removed and joining pods get an index.

    `live` maps a UID to the pod of each current member that still exists and has not finished.
    `keys` maps a pod's UID to its key. A member that it lacks keeps the key that it had.
    """
    assigned = {
        member.index: live[member.pod_uid] for member in previous.members if member.pod_uid in live
    }
    just_departed = [member for member in previous.members if member.pod_uid not in live]
    last_indexes = {member.pod: member.index for member in (*previous.departed, *just_departed)}
    assigned_uids = {pod.uid for pod in assigned.values()}
    new = {pod.uid: pod for pod in joining if pod.uid not in assigned_uids}
    waiting = sorted(new.values(), key=lambda pod: (pod.created, pod.name))

    def try_assign(pod: PodView, index: int | None) -> bool:
        return index is not None and assigned.setdefault(index, pod) is pod

    # A replacement pod can appear before the old pod of that name is seen to end. It then waits, so
    # that it can inherit the old pod's index.
    names = {pod.name for pod in assigned.values()}
    waiting = [pod for pod in waiting if pod.name not in names]
    waiting = [pod for pod in waiting if not try_assign(pod, last_indexes.get(pod.name))]
    waiting = [pod for pod in waiting if not try_assign(pod, pod.ordinal)]
    free = (index for index in range(MAX_MEMBERS) if index not in assigned)
    waiting = [pod for pod in waiting if not try_assign(pod, next(free, None))]

    names = {pod.name for pod in assigned.values()}
    known = {**{member.pod_uid: member.public_key for member in previous.members}, **keys}

    def as_member(index: int, pod: PodView) -> Member:
        # A key is of no use before the address, and a write for it alone would delay that.
        key = known.get(pod.uid, "") if pod.address else ""
        return Member(index, pod.name, pod.uid, pod.node, pod.address, pod.ready, key)

    return Membership(
        members=tuple(as_member(index, pod) for index, pod in sorted(assigned.items())),
        departed=tuple(
            Member(index, name, "")
            for name, index in sorted(last_indexes.items())
            if index not in assigned and name not in names
        ),
        over_limit=len(waiting),
        pods=tuple(pod for _, pod in sorted(assigned.items())),
    )
