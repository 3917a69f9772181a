"""Whether the Domain CRD is as new as the agent. The API server drops fields that it lacks."""

from dra_driver.kube.transport import ApiError
from dra_driver.model.names import API_VERSION, Json
from dra_driver.tools.diagnosis.doctor.context import CheckContext
from dra_driver.tools.diagnosis.doctor.verdicts import CannotTellError, Verdict, ok, warning

_NEWER_FIELDS = ("spec.network", "spec.artifacts", "spec.claimTemplate.requests", "status.formed")
_FIX = "install the chart, run `helm upgrade`, or apply helm/dra-driver/files/domains.yaml"


async def check(context: CheckContext) -> list[Verdict]:
    """It reads the published schema, which every user may, and not the CRD itself."""
    if not context.cluster.dra:
        return []
    try:
        document = await context.cluster.api.read(f"/openapi/v3/apis/{API_VERSION}")
    except ApiError as error:
        if error.status != 404:
            raise
        raise CannotTellError("the API server publishes no schema for Domains", _FIX) from None
    schemas = document.get("components", {}).get("schemas", {})
    domain: Json = next((schemas[name] for name in schemas if name.endswith(".Domain")), {})
    if missing := [field for field in _NEWER_FIELDS if not _has_field(domain, field)]:
        return [warning(f"the Domain CRD is old, and lacks {', '.join(missing)}", _FIX)]
    return [ok("the Domain CRD has every field of this release")]


def _has_field(schema: Json, path: str) -> bool:
    for name in path.split("."):
        schema = schema.get("properties", {}).get(name, {})
    return bool(schema)
