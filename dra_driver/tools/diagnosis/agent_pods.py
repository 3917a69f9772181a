"""What an agent's pod tells from afar: its config, as the chart writes it there, and its checks."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache

from pydantic import BaseModel

from dra_driver.agent.config import DriverConfig, kinds_of
from dra_driver.infra.probes import Check
from dra_driver.infra.schema import validate
from dra_driver.infra.yaml_file import parse_yaml
from dra_driver.kinds.registry import KindConfig
from dra_driver.kube.api import Api
from dra_driver.model.claims import ObjectRef
from dra_driver.model.errors import InputError
from dra_driver.model.names import DRIVER, Json
from dra_driver.tools.diagnosis.api_objects import (
    container_statuses,
    has_condition,
    is_being_deleted,
)
from dra_driver.tools.diagnosis.known_kinds import KnownKind, known_kinds

CHART_LABEL = "app.kubernetes.io/name"
COMPONENT_LABEL = "app.kubernetes.io/component"
POOL_LABEL = f"{DRIVER}/pool"
# Not the chart's name, which is the alias where the chart is a dependency that has one.
AGENT_LABELS = f"{POOL_LABEL},{COMPONENT_LABEL}=agent"
_CONFIG_ANNOTATION = f"{DRIVER}/config"

_Environ = tuple[tuple[str, str], ...]


class StatusPage(BaseModel):
    checks: list[Check]


def environ_of(pod: Json) -> dict[str, str]:
    variables = pod["spec"]["containers"][0].get("env") or []
    return {variable["name"]: variable["value"] for variable in variables if "value" in variable}


def kinds_on(pod: Json) -> Mapping[str, KindConfig]:
    """In a pod or its template. An InputError if this release can't read the config."""
    return _kinds(*_config_of(pod))


def kind_settings(pod: Json) -> Mapping[str, Json] | None:
    """Return the settings of each kind that is on, or None if this release can't read them."""
    return _settings(*_config_of(pod))


def wakes_pods(pod: Json) -> bool:
    try:
        return validate(DriverConfig, parse_yaml(_config_of(pod)[0].encode())).wake_pods
    except InputError:
        return False  # `kinds_on` reports it


def known_kinds_on(pod: Json | None) -> Sequence[KnownKind]:
    """Return the device types of every kind, and those that this agent's config adds."""
    return _known_kinds(*_config_of(pod)) if pod else known_kinds({})


def _config_of(pod: Json) -> tuple[str, _Environ]:
    """A pool's pods all have the same, so it serves as the key of a cache."""
    config = (pod["metadata"].get("annotations") or {}).get(_CONFIG_ANNOTATION, "")
    return config, tuple(environ_of(pod).items())


@cache
def _kinds(config: str, environ: _Environ) -> Mapping[str, KindConfig]:
    return kinds_of(parse_yaml(config.encode()), dict(environ))


@cache
def _settings(config: str, environ: _Environ) -> Mapping[str, Json] | None:
    try:
        kinds = _kinds(config, environ)
    except InputError:
        return None  # The agent may be from a newer release.
    return {key: kind.settings.model_dump(by_alias=True) for key, kind in kinds.items()}


@cache
def _known_kinds(config: str, environ: _Environ) -> Sequence[KnownKind]:
    return known_kinds(_settings(config, environ) or {})


def trim_agent(pod: Json) -> Json:
    """Drop the volumes, probes and other parts that no command reads, to save memory."""
    agent = pod["spec"]["containers"][0]
    literal = [variable for variable in agent.get("env") or [] if "value" in variable]
    pod["spec"] = {
        "nodeName": pod["spec"].get("nodeName", ""),
        "containers": [{"env": literal, "ports": agent.get("ports")}],
    }
    for status in container_statuses(pod):
        status.pop("volumeMounts", None)
    return pod


def agents_by_node(pods: Iterable[Json]) -> dict[str, Json]:
    """If a node has two agents, the ready one counts."""
    active = [pod for pod in pods if not is_being_deleted(pod)]
    active.sort(key=lambda pod: has_condition(pod, "Ready"))
    return {pod["spec"].get("nodeName", ""): pod for pod in active}


def http_port(pod: Json) -> int | None:
    ports = pod["spec"]["containers"][0].get("ports") or []
    return next((port["containerPort"] for port in ports if port.get("name") == "http"), None)


async def checks_of(api: Api, pod: ObjectRef, port: int | None) -> list[Check]:
    """Through the API server's proxy. A ValueError if the answer is not an agent's."""
    path = f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}:{port}/proxy/status"
    return StatusPage.model_validate(await api.read(path, {"key": pod.uid})).checks
