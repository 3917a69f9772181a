"""All that the checks go by. `read_cluster` and `read_node` gather it before any check runs.

What could not be looked up is unknown, and never absent. Asking for it raises, and the check that
asked is reported as skipped, with the reason.
"""

import os
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from dra_driver.agent.claims.records import StoredClaim
from dra_driver.agent.config import Config
from dra_driver.agent.inventory.catalog import Catalog
from dra_driver.agent.inventory.scanner import KindStatus
from dra_driver.kinds.registry import KindConfig
from dra_driver.kube.objects.core import ConfigMap, Node
from dra_driver.kube.objects.dra import DeviceClass
from dra_driver.kube.objects.meta import Fields
from dra_driver.kube.objects.workloads import Pod, Workload
from dra_driver.kube.resources import CLASSES, NODES, SLICES, Resource
from dra_driver.kube.transport import ApiError
from dra_driver.model.checks import Check
from dra_driver.model.devices import ClassicResource, Device, Route
from dra_driver.model.errors import DriverError
from dra_driver.model.names import DRIVER
from dra_driver.sdk.diagnosis import CannotTellError, Status, Verdict
from dra_driver.tools.diagnosis.doctor.runtime import Cdi
from dra_driver.tools.diagnosis.installation import POOL_LABEL, Controller, node_of
from dra_driver.tools.diagnosis.reader import DAEMON_SETS, PODS, Listed, Report
from dra_driver.tools.diagnosis.slices import Slice
from dra_driver.tools.diagnosis.snapshot import Snapshot

T = TypeVar("T")

Right = tuple[Resource[Any], str]  # with a verb

DEFAULT_ROOT = "/var/lib/kubelet"
CONFINED, UNCONFINED = "container_t", "spc_t"  # a container's types in SELinux


@dataclass(frozen=True)
class Fact(Generic[T]):
    """What was looked up, or the error that kept it out of sight."""

    _outcome: T | DriverError | OSError

    @classmethod
    def of(cls, look_up: Callable[[], T]) -> "Fact[T]":
        try:
            return cls(look_up())
        except (DriverError, OSError) as error:
            return cls(error)

    @classmethod
    async def awaited(cls, look_up: Awaitable[T]) -> "Fact[T]":
        try:
            return cls(await look_up)
        except (DriverError, OSError) as error:
            return cls(error)

    @property
    def value(self) -> T:
        if isinstance(self._outcome, DriverError | OSError):
            raise self._outcome
        return self._outcome


Outcome = tuple[str, Fact[list[Verdict]]]  # of a check, with its name


def known(listed: Listed[T], resource: Resource[Any]) -> list[T]:
    """Return the objects, or raise if they could not be listed."""
    if listed.refusal and listed.refusal.status == 403:
        fix = "run `kubectl dra doctor` as an admin"
        raise CannotTellError(f"these credentials may not list {resource}", fix)
    if listed.refusal:
        raise CannotTellError(f"can't list {resource}: {listed.refusal}")
    return listed.items


def is_running(agent: Pod) -> bool:
    return any(status.state.running is not None for status in agent.status.container_statuses[:1])


def pool_of(snapshot: Snapshot, agent: Pod) -> Workload | None:
    name = agent.metadata.label(POOL_LABEL)
    pools = (pool for pool in snapshot.pools if pool.namespace == agent.namespace)
    return next((it for it in pools if it.spec.template.metadata.label(POOL_LABEL) == name), None)


def missing_pods(pool: Workload) -> int:
    """Count the nodes that the pool selects, and has no pod on."""
    return pool.status.desired_number_scheduled - pool.status.current_number_scheduled


@dataclass(frozen=True)
class Review:
    """Which of the rights that an agent needs one identity has."""

    who: str
    allowed: Mapping[Right, bool]


class Schema(Fields, frozen=True):
    """A part of the OpenAPI schema that the API server publishes."""

    properties: dict[str, "Schema"] = msgspec.field(default_factory=dict)
    items: "Schema | None" = None  # of a list


@dataclass(frozen=True)
class ClusterFacts:
    snapshot: Snapshot  # Its lists are empty where they are unknown. The properties below raise.
    only: str | None  # the one node that it holds
    reviews: Fact[list[Review]]
    domain_schema: Fact[Schema | None]  # None if none is published, or DRA is not served
    autoscalers: Listed[ConfigMap]  # the status of each cluster-autoscaler
    # The rest is read only from afar.
    complaints: Mapping[str, list[str]]  # Events on why a pod is not there or not started, by UID
    abandoned_nodes: Fact[set[str]]  # those that have claims and no agent
    controller: Fact[Controller | None]  # None if there is none, and none is needed

    @property
    def nodes(self) -> list[Node]:
        return known(self.snapshot.nodes, NODES)

    @property
    def pools(self) -> list[Workload]:
        return known(self.snapshot.pools, DAEMON_SETS)

    @property
    def agents(self) -> list[Pod]:
        return known(self.snapshot.agents, PODS)

    @property
    def slices(self) -> list[Slice]:
        return known(self.snapshot.slices, SLICES)

    @property
    def classes(self) -> list[DeviceClass]:
        return known(self.snapshot.classes, CLASSES)

    @property
    def served_nodes(self) -> list[Node]:
        """Those that have an agent, or the one that was named."""
        names = {self.only} if self.only else set(map(node_of, self.agents))
        return [node for node in self.nodes if node.name in names]


@dataclass(frozen=True)
class Scan:
    """What an agent with the node's config would offer."""

    kinds: list[KindStatus]

    @cached_property
    def classic(self) -> list[tuple[KindStatus, ClassicResource]]:
        by_key = {kind.key: kind for kind in self.kinds}
        served = (entry for entry in Catalog(self.kinds).classic.values() if not entry.emptied)
        return [(by_key[entry.key], entry.resource) for entry in served]

    @property
    def classic_names(self) -> set[str]:
        return {resource.name for _, resource in self.classic}

    @property
    def claimable(self) -> list[Device]:
        """Those that belong in the slices of our own driver name, while they are healthy."""
        return Catalog(self.kinds).published(DRIVER)

    @property
    def drivers(self) -> set[str]:
        return {status.kind.driver for status in self.kinds if status.settings.serves(Route.DRA)}


@dataclass(frozen=True)
class Kubelet:
    """What shows of the kubelet in the root that the agent was given."""

    confirms_root: bool  # its pod-resources socket answers there
    other_root: str | None  # where it is instead, if that shows
    has_registry: bool
    classic_socket: Path
    answers_classic: bool


@dataclass(frozen=True)
class Rival:
    """Another plugin that has one of our classic names or driver names."""

    route: Route
    name: str
    socket: Path | None = None
    ids: Set[str] = frozenset()  # what it has registered, if its socket is not known


@dataclass(frozen=True)
class ClosedDevice:
    """A classic resource's device node that is not open to all, and keeps the host's owner."""

    resource: ClassicResource
    path: str
    file: os.stat_result


@dataclass(frozen=True)
class Selinux:
    agent_type: str | None  # None if no agent is in sight
    domain_files_type: str | None  # None if no claim has a Domain, or the label can't be read


@dataclass(frozen=True)
class NodeFacts:
    config: Config
    knows_kinds: bool  # False: `config` has the default kinds, which may not be the agent's
    scan: Scan
    runtime: str  # the Node's containerRuntimeVersion, or empty
    cdi: Cdi
    device_hook_fault: Fact[str | None]
    has_device_hook: Fact[bool]  # whether or not it can run
    has_agent: Fact[bool]
    kubelet: Fact[Kubelet]
    rivals: Fact[list[Rival]]
    ignored_cdi_dir: Fact[str | None]  # where the agent writes, if the runtime does not read there
    closed_devices: Fact[list[ClosedDevice]]
    claims: Fact[list[StoredClaim]]
    selinux: Fact[Selinux | None]  # None unless it is enforcing


@dataclass(frozen=True)
class Facts:
    on_node: NodeFacts | None  # None from afar, where this machine is not judged as a node
    in_cluster: ClusterFacts | None  # on a node, it holds that node alone
    kinds: Sequence[tuple[str, KindConfig]]  # those that are on: on the node, or else in any pool
    reports: Mapping[str, Report]  # what each running agent says of itself, by node

    @property
    def node(self) -> NodeFacts:
        if self.on_node is None:
            raise CannotTellError("it needs a node's files", "run `dra-driver doctor` on a node")
        return self.on_node

    @property
    def cluster(self) -> ClusterFacts:
        if self.in_cluster is None:
            raise CannotTellError("it needs the cluster")
        return self.in_cluster

    @property
    def uses_dra(self) -> bool:
        """A cluster that is out of sight may well serve it."""
        served = self.in_cluster is None or self.in_cluster.snapshot.dra is not None
        return served and any(config.settings.serves(Route.DRA) for _, config in self.kinds)

    @property
    def reported(self) -> Iterator[tuple[str, Check]]:
        """Each check of each agent, with its node."""
        return ((node, check) for node, report in self.reports.items() for check in report.checks)

    def reported_on(self, node: str) -> Sequence[Check]:
        return self.reports.get(node, Report()).checks

    @property
    def unheard(self) -> list[Verdict]:
        """What a check must add if it has only the agents' reports to go by."""
        if not self.reports:
            return [Verdict(Status.SKIPPED, "no agent runs that could be asked")]
        fix = "run `dra-driver doctor` in the agent's pod"
        return [
            Verdict(Status.SKIPPED, _why_silent(report.error), fix, node)
            for node, report in self.reports.items()
            if report.error
        ]


def _why_silent(error: Exception) -> str:
    match error:
        case TimeoutError():
            return "the agent did not answer in time"
        case ApiError(status=403):
            return "these credentials may not get pods/proxy, to ask the agent"
        case ApiError(status=404) | ValueError():
            return "the agent is of another release, and can't be asked"
    return "the API server can't reach the agent's HTTP port"
