"""How much each row does."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sizes:
    prepares: int = 2000  # timed one by one, on each side
    prepares_under_load: int = 500
    rounds: int = 11  # of bursts, and of starts
    claims: int = 250  # a full node
    domains: int = 50  # that those claims are in
    many_claims: int = 2000
    pods: int = 20  # of each sort
    pods_at_once: int = 100
    manifests: int = 40  # in a usual input
    viewed_nodes: int = 3  # in a small cluster, each with 10 claims
    cycles: int = 20_000
    idle_seconds: float = 600  # takes in one cleanup, and the renewal of each watch
    edits: int = 200
    foreign_domains: int = 5000
    past_domains: int = 1120  # more than the usual limit on descriptors
    large_domains: int = 85
    large_bytes: int = 1_400_000  # nearly the most that etcd stores of one object
    members: int = 1024
    formings: int = 5  # of each size
    artifact_bytes: int = 2**30
    downloads: int = 5  # timed one by one, on each side
    is_image_stock: bool = True  # or else it is a megabyte of noise
    cold_pods: int = 10  # at once
    cold_rounds: int = 3
    # The kubelet's first Prepare ends after 45 s, and it tries again 60 to 90 s later.
    long_downloads: tuple[int, ...] = (55, 75, 95, 140)  # seconds
    taps: int = 100
    rules: int = 1000  # in a long `allow`
    egress_edits: int = 5  # of each length
    queries: int = 1000  # timed on each side, and during each flood
    large_answers: int = 9  # of 256 addresses, which is more than a guest may have open
    tap_idle_seconds: float = 30
    guests: int = 64  # in one Domain's network
    network_members: int = 1000
    members_at_once: int = 24  # on one node
    set_up_rounds: int = 7
    stream_seconds: float = 1
    quiet_seconds: float = 1  # with no work for this long, an agent has settled


# Every step runs, and no figure means anything.
SMOKE = Sizes(
    prepares=4,
    prepares_under_load=4,
    rounds=1,
    claims=4,
    domains=2,
    many_claims=4,
    pods=2,
    manifests=2,
    viewed_nodes=2,
    cycles=20,
    idle_seconds=0.2,
    edits=2,
    foreign_domains=4,
    past_domains=4,
    large_domains=2,
    large_bytes=3000,
    members=4,
    formings=1,
    artifact_bytes=2**20,
    downloads=1,
    is_image_stock=False,
    taps=2,
    rules=7,
    egress_edits=1,
    queries=4,
    large_answers=1,
    tap_idle_seconds=0.1,
    guests=3,
    network_members=4,
    members_at_once=2,
    set_up_rounds=1,
    stream_seconds=0.05,
    quiet_seconds=0.05,
)
