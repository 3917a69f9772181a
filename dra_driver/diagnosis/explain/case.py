"""One pod under examination, and the steps taken so far."""

from dataclasses import dataclass, field

from dra_driver.diagnosis.explain.sight import Sight
from dra_driver.model.names import Json


@dataclass(frozen=True)
class Step:
    stage: str
    found: str


@dataclass(frozen=True)
class Case:
    sight: Sight
    pod: Json
    steps: list[Step] = field(default_factory=list)

    def note(self, stage: str, found: str) -> None:
        if Step(stage, found) not in self.steps:
            self.steps.append(Step(stage, found))

    @property
    def namespace(self) -> str:
        return str(self.pod["metadata"]["namespace"])

    @property
    def node(self) -> str:
        """Empty until the pod is scheduled."""
        return str(self.pod["spec"].get("nodeName", ""))

    @property
    def status(self) -> Json:
        return status_of(self.pod)

    @property
    def ended(self) -> bool:
        return has_ended(self.pod)


def status_of(api_object: Json) -> Json:
    return api_object.get("status") or {}


def has_ended(pod: Json) -> bool:
    return status_of(pod).get("phase") in ("Succeeded", "Failed")


def condition(api_object: Json, kind: str) -> Json:
    found = (one for one in status_of(api_object).get("conditions") or [] if one["type"] == kind)
    return next(found, {})


def holds(api_object: Json, kind: str) -> bool:
    return condition(api_object, kind).get("status") == "True"


def full_name(api_object: Json) -> str:
    return "{namespace}/{name}".format_map(api_object["metadata"])


def containers_of(pod: Json) -> list[Json]:
    return [*pod["spec"].get("initContainers", []), *pod["spec"]["containers"]]


def container_statuses(pod: Json) -> list[Json]:
    status = status_of(pod)
    return [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]
