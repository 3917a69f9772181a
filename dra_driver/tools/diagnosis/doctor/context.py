"""All that the checks go by. Asking for what is out of sight raises CannotTellError."""

from dataclasses import dataclass

from dra_driver.kinds.registry import KindConfig
from dra_driver.model.devices import Route
from dra_driver.tools.diagnosis.doctor.cluster_view import ClusterView
from dra_driver.tools.diagnosis.doctor.installation import Pod
from dra_driver.tools.diagnosis.doctor.node_view import NodeView
from dra_driver.tools.diagnosis.doctor.reports import Reports
from dra_driver.tools.diagnosis.doctor.verdicts import CannotTellError


@dataclass(frozen=True)
class CheckContext:
    node_view: NodeView | None  # None: this machine is not being judged as a node
    cluster_view: ClusterView | None  # on a node, it holds that node alone
    reports: Reports

    @property
    def node(self) -> NodeView:
        if self.node_view is None:
            raise CannotTellError("it needs a node's files", "run `dra-driver doctor` on a node")
        return self.node_view

    @property
    def cluster(self) -> ClusterView:
        if self.cluster_view is None:
            raise CannotTellError("it needs the cluster")
        return self.cluster_view

    @property
    def own_agents(self) -> list[Pod]:
        """On a node, the pods of its agents, as far as they are in sight."""
        return self.cluster_view.agents.items if self.cluster_view else []

    @property
    def kinds(self) -> list[tuple[str, KindConfig]]:
        """Those that are on: here, or else in any pool."""
        if self.node_view:
            return [*self.node_view.config.kinds.items()]
        return [item for pool in self.cluster.pools.value for item in pool.kinds.items()]

    @property
    def uses_dra(self) -> bool:
        """A cluster that is out of sight may well serve it."""
        served = self.cluster_view is None or self.cluster_view.dra is not None
        return served and any(config.settings.serves(Route.DRA) for _, config in self.kinds)
