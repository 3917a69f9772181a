"""Who gets which index."""

from hypothesis import given
from hypothesis import strategies as st

from dra_driver.controller.membership import Membership, next_membership
from dra_driver.controller.views import PodView
from dra_driver.domains.members import MAX_MEMBERS, mac_address, sound_members
from dra_driver.kube.objects.domain import Member


def pod(name, life=0, ordinal=None):
    return PodView(f"{name}/{life}", "ci", name, created="", ordinal=ordinal)


def after(*moments):
    """Each moment is the pods that are alive then."""
    membership = Membership()
    for pods in moments:
        membership = next_membership(membership, {one.uid: one for one in pods}, pods, {})
    return membership


def indexes(*moments):
    return {member.pod: member.index for member in after(*moments).members}


def test_an_ordinal_is_used_if_it_is_free_and_otherwise_the_lowest_free_index():
    first = [pod("a"), pod("web-0", ordinal=0), pod("web-2", ordinal=2)]

    assert indexes(first) == {"web-0": 0, "a": 1, "web-2": 2}
    assert indexes(first, [*first, pod("web-1", ordinal=1)])["web-1"] == 3


def test_a_replacement_inherits_its_index_however_long_it_was_away():
    everyone = [pod("a"), pod("b"), pod("c")]

    assert indexes(everyone, [], [], [pod("c", 1, ordinal=0), pod("z")]) == {"z": 0, "c": 2}


def test_a_departed_pods_index_is_free_for_others():
    assert indexes(
        [pod("a"), pod("b")], [pod("b"), pod("c")], [pod("a", 1), pod("b"), pod("c")]
    ) == {
        "c": 0,
        "b": 1,
        "a": 2,
    }


def test_a_replacement_seen_before_its_predecessors_end_waits_to_inherit():
    old, new = pod("b"), pod("b", 1)

    [member] = after([pod("a"), old], [old, new]).members
    assert member.pod_uid == old.uid
    assert indexes([pod("a"), old], [old, new], [new]) == {"b": 1}


def test_pods_past_the_limit_wait_for_a_free_index():
    crowd = [pod(f"p{n:04}") for n in range(MAX_MEMBERS + 2)]

    assert (len(after(crowd).members), after(crowd).over_limit) == (MAX_MEMBERS, 2)
    assert indexes(crowd, crowd[1:])["p1024"] == 0


PODS = st.builds(pod, st.sampled_from("abcdef"), st.integers(0, 1), st.none() | st.integers(0, 3))


@given(st.lists(st.lists(PODS, unique_by=lambda one: one.name), min_size=1, max_size=6))
def test_live_pods_keep_distinct_indexes_whatever_comes_and_goes(moments):
    before = {}
    for count, alive in enumerate(moments, 1):
        membership = after(*moments[:count])
        now = {member.pod_uid: member.index for member in membership.members}

        assert now.keys() == {one.uid for one in alive}
        listed = [member.index for member in (*membership.members, *membership.departed)]
        assert len(listed) == len(set(listed))
        assert all(now[uid] == before[uid] for uid in now.keys() & before.keys())
        before = now


@given(st.uuids())
def test_macs_are_local_unicast_and_distinct_within_a_domain(domain):
    macs = {mac_address(str(domain), index) for index in range(MAX_MEMBERS)}

    assert len(macs) == MAX_MEMBERS
    assert {int(mac[:2], 16) & 0b11 for mac in macs} == {0b10}
    assert mac_address("another domain", 0) not in macs


def test_the_mac_rule_never_changes():
    """Running guests have these addresses."""
    assert mac_address("0c8a2d0e-57a3-4b7c-9d3a-6e1f5b2c4a90", 3) == "a2:14:e0:d2:98:03"


def test_a_status_entry_cannot_forge_a_hosts_line():
    entries = [
        {"index": 0, "pod": "a\n10.0.0.1 bank.example.com", "address": "192.0.2.1"},
        {"index": 1, "pod": "b", "address": "192.0.2.1 bank.example.com"},
        {"index": 2, "pod": "c", "address": "fe80::1%x\nbank"},
    ]

    members = sound_members(Member(**entry) for entry in entries)

    assert [(member.pod, member.address) for member in members] == [("b", ""), ("c", "")]
