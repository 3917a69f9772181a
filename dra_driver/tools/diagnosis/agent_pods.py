"""What an agent's pod tells from afar: its config, as the chart writes it there, and its checks."""

from collections.abc import Mapping
from functools import cache

from pydantic import BaseModel

from dra_driver.agent.config.loading import kinds_of
from dra_driver.infra.cluster.api import Api
from dra_driver.infra.parsing.yaml_file import parse_yaml
from dra_driver.infra.probes import Check
from dra_driver.kinds.registry import KindConfig
from dra_driver.model.claims import ObjectRef
from dra_driver.model.names import DRIVER, Json

COMPONENT_LABEL = "app.kubernetes.io/component"
POOL_LABEL = f"{DRIVER}/pool"
# Not the chart's name, which is the alias where the chart is a dependency that has one.
AGENT_LABELS = f"{POOL_LABEL},{COMPONENT_LABEL}=agent"


class StatusPage(BaseModel):
    checks: list[Check]


def environ_of(pod: Json) -> dict[str, str]:
    variables = pod["spec"]["containers"][0].get("env") or []
    return {variable["name"]: variable["value"] for variable in variables if "value" in variable}


def kinds_on(pod: Json) -> Mapping[str, KindConfig]:
    """In a pod or its template. An InputError if this release can't read the config."""
    config = (pod["metadata"].get("annotations") or {}).get(f"{DRIVER}/config", "")
    return _kinds(config, tuple(environ_of(pod).items()))


@cache
def _kinds(config: str, environ: tuple[tuple[str, str], ...]) -> Mapping[str, KindConfig]:
    """A pool's pods all have the same."""
    return kinds_of(parse_yaml(config.encode()), dict(environ))


def http_port(pod: Json) -> int | None:
    ports = pod["spec"]["containers"][0].get("ports") or []
    return next((port["containerPort"] for port in ports if port.get("name") == "http"), None)


async def checks_of(api: Api, pod: ObjectRef, port: int | None) -> list[Check]:
    """Through the API server's proxy. A ValueError if the answer is not an agent's."""
    path = f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}:{port}/proxy/status"
    return StatusPage.model_validate(await api.read(path)).checks
