"""The pod that is being explained, and the steps that have been recorded for the output."""

from dataclasses import dataclass, field

from dra_driver.model.names import Json
from dra_driver.tools.diagnosis.api_objects import has_ended, status_of
from dra_driver.tools.diagnosis.explain.reader import ClusterReader


@dataclass(frozen=True)
class Step:
    stage: str
    found: str


@dataclass(frozen=True)
class PodContext:
    reader: ClusterReader
    pod: Json
    steps: list[Step] = field(default_factory=list)

    def add_step(self, stage: str, found: str) -> None:
        if Step(stage, found) not in self.steps:
            self.steps.append(Step(stage, found))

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
