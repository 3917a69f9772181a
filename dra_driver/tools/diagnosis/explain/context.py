"""The object that is being explained, and what has been learned about it for the output."""

from dataclasses import dataclass, field

from dra_driver.model.names import Json
from dra_driver.tools.diagnosis.api_objects import age_of, has_ended, seconds_since, status_of
from dra_driver.tools.diagnosis.untyped_reader import ClusterReader

PATIENCE = 120  # The seconds after which a wait without progress counts as a fault.


@dataclass(frozen=True)
class Step:
    stage: str
    found: str


@dataclass(frozen=True)
class PodContext:
    reader: ClusterReader
    pod: Json
    steps: list[Step] = field(default_factory=list)
    ruled_out: list[str] = field(default_factory=list)
    member_of: list[Json] = field(default_factory=list)  # The Domains that list the pod.

    def add_step(self, stage: str, found: str) -> None:
        if Step(stage, found) not in self.steps:
            self.steps.append(Step(stage, found))

    def rule_out(self, cause: str) -> None:
        if cause not in self.ruled_out:
            self.ruled_out.append(cause)

    @property
    def namespace(self) -> str:
        return str(self.pod["metadata"]["namespace"])

    @property
    def node(self) -> str:
        """The name of the pod's node. It is empty until the pod is scheduled."""
        return str(self.pod["spec"].get("nodeName", ""))

    @property
    def status(self) -> Json:
        return status_of(self.pod)

    @property
    def ended(self) -> bool:
        return has_ended(self.pod)

    @property
    def seconds_unchanged(self) -> float:
        """The time since one of the pod's conditions last changed."""
        changes = (entry.get("lastTransitionTime") for entry in self.status.get("conditions") or [])
        return min(map(seconds_since, filter(None, changes)), default=age_of(self.pod))

    @property
    def is_overdue(self) -> bool:
        return self.seconds_unchanged > PATIENCE
