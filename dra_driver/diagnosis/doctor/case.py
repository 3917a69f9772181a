"""All that the checks go by. Asking for what is out of sight raises CannotTellError."""

from dataclasses import dataclass

from dra_driver.diagnosis.doctor.cluster_view import ClusterView
from dra_driver.diagnosis.doctor.installation import Pod
from dra_driver.diagnosis.doctor.node_view import NodeView
from dra_driver.diagnosis.doctor.reports import Reports
from dra_driver.diagnosis.doctor.verdicts import CannotTellError
from dra_driver.kinds.registry import KindConfig
from dra_driver.model.devices import Route


@dataclass(frozen=True)
class Case:
    here: NodeView | None  # None: this machine is not being judged as a node
    there: ClusterView | None  # on a node, it holds that node alone
    reports: Reports

    @property
    def node(self) -> NodeView:
        if self.here is None:
            raise CannotTellError("it needs a node's files", "run `dra-driver doctor` on a node")
        return self.here

    @property
    def cluster(self) -> ClusterView:
        if self.there is None:
            raise CannotTellError("it needs the cluster")
        return self.there

    @property
    def own_agents(self) -> list[Pod]:
        """On a node, the pods of its agents, as far as they are in sight."""
        return self.there.agents.items if self.there else []

    @property
    def kinds(self) -> list[tuple[str, KindConfig]]:
        """Those that are on: here, or else in any pool."""
        if self.here:
            return [*self.here.config.kinds.items()]
        return [item for pool in self.cluster.pools.value for item in pool.kinds.items()]

    @property
    def uses_dra(self) -> bool:
        """A cluster that is out of sight may well serve it."""
        served = self.there is None or self.there.dra is not None
        return served and any(config.settings.serves(Route.DRA) for _, config in self.kinds)
