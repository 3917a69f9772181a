"""ResourceClaims as the API server has them, in any of its DRA versions."""

from collections.abc import Iterable, Sized

from dra_driver.kube.partial import OWNERS, PartialResource, metadata
from dra_driver.kube.readers import each, fields, read, short, unparsed
from dra_driver.kube.untyped import CLAIMS
from dra_driver.model.claims import Claim, ObjectRef, OpaqueConfig, Result
from dra_driver.model.errors import TenantError, quoted
from dra_driver.model.names import API_VERSION, DRIVER, Json, is_dns_label

MAX_PARAMETER_BYTES = 64 * 1024  # of all of a claim's opaque parameters for one of our drivers
MAX_LABEL_BYTES = 64 * 1024

_POD_CLAIM_NAME = "resource.kubernetes.io/pod-claim-name"
_RESULT = dict.fromkeys(("request", "driver", "pool", "device", "shareID", "adminAccess"), short)
_CONFIG = fields(
    source=short, requests=each(short), opaque=fields(driver=short, parameters=unparsed)
)
_API_VERSION = fields(apiVersion=short)
CLAIMS_FOR_NODES = PartialResource.of(
    CLAIMS,
    metadata=metadata(
        labels=unparsed, annotations=fields(**{_POD_CLAIM_NAME: short}), ownerReferences=OWNERS
    ),
    status=fields(
        allocation=fields(devices=fields(results=each(fields(**_RESULT)), config=each(_CONFIG))),
        reservedFor=each(fields(apiGroup=short, resource=short, name=short, uid=short)),
    ),
)


def allocated(api_claim: Json, field: str) -> list[Json]:
    """The `results` or the `config` of its allocation."""
    allocation = (api_claim.get("status") or {}).get("allocation") or {}
    return (allocation.get("devices") or {}).get(field) or []


def results_of(api_claim: Json, driver: str) -> tuple[Result, ...]:
    return tuple(
        Result(
            request=result["request"],
            pool=result["pool"],
            device=result["device"],
            share_id=result.get("shareID"),
            admin_access=bool(result.get("adminAccess")),
        )
        for result in allocated(api_claim, "results")
        if result["driver"] == driver
    )


def owner_pod(api_claim: Json) -> ObjectRef | None:
    for owner in api_claim["metadata"].get("ownerReferences") or []:
        if (owner["apiVersion"], owner["kind"]) == ("v1", "Pod"):
            return ObjectRef(api_claim["metadata"]["namespace"], owner["name"], owner["uid"])
    return None


def reserving_pods(api_claim: Json) -> set[ObjectRef]:
    """The pods that the scheduler has let use the claim."""
    return {
        ObjectRef(api_claim["metadata"]["namespace"], consumer["name"], consumer["uid"])
        for consumer in (api_claim.get("status") or {}).get("reservedFor") or []
        if (consumer.get("apiGroup") or "", consumer["resource"]) == ("", "pods")
    }


def check_parameter_size(driver: str, texts: Iterable[Sized]) -> None:
    """Refuse a claim whose parameters, given as JSON text, would take much memory to parse."""
    if (size := sum(map(len, texts))) > MAX_PARAMETER_BYTES:
        raise TenantError(
            f"the opaque parameters for {driver} have {size} bytes together: keep at most "
            f"{MAX_PARAMETER_BYTES}, or use several claims"
        )


def check_addressee(driver: object, parameters: object) -> None:
    """Refuse our parameters under another driver's name, where they would silently do nothing."""
    is_ours = isinstance(parameters, dict) and parameters.get("apiVersion") == API_VERSION
    if is_ours and driver != DRIVER:
        raise TenantError(
            f"opaque parameters of {API_VERSION} are given to the driver {quoted(driver)}: "
            f"write `driver: {DRIVER}`"
        )


def _configs(api_claim: Json, driver: str) -> tuple[OpaqueConfig, ...]:
    ours = []
    for config in allocated(api_claim, "config"):
        opaque = config.get("opaque") or {}
        if opaque.get("driver") == driver:
            ours.append(config)
        elif "parameters" in opaque:
            check_addressee(opaque.get("driver"), read(opaque["parameters"], _API_VERSION))
    ours.sort(key=lambda config: config.get("source") == "FromClaim")
    texts = [config["opaque"].get("parameters", b"null") for config in ours]
    check_parameter_size(driver, texts)
    configs = []
    for config, parameters in zip(ours, map(read, texts), strict=True):
        if not isinstance(parameters, dict):
            raise TenantError(f"opaque parameters {quoted(parameters)} should be a mapping")
        configs.append(OpaqueConfig(parameters, tuple(config.get("requests") or ())))
    return tuple(configs)


def _own_labels(api_claim: Json) -> dict[str, str]:
    if len(text := api_claim["metadata"].get("labels", b"{}")) > MAX_LABEL_BYTES:
        raise TenantError(
            f"the claim has {len(text)} bytes of labels: keep at most {MAX_LABEL_BYTES}"
        )
    labels = read(text) or {}
    return {key: value for key, value in labels.items() if key.startswith(f"{DRIVER}/")}


def _pod_claim_name(api_claim: Json) -> str | None:
    """It becomes part of a path, and whoever makes a claim by hand can write any annotation."""
    annotations = api_claim["metadata"].get("annotations") or {}
    name: str = annotations.get(_POD_CLAIM_NAME, "")
    return name if is_dns_label(name) else None


def claim_of(api_claim: Json, driver: str) -> Claim:
    """Return this driver's part of a claim that was read as one of CLAIMS_FOR_NODES."""
    return Claim(
        ref=ObjectRef.of(api_claim),
        results=results_of(api_claim, driver),
        configs=_configs(api_claim, driver),
        labels=_own_labels(api_claim),
        pod=owner_pod(api_claim),
        pod_claim_name=_pod_claim_name(api_claim),
    )
