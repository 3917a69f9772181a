"""ResourceClaims as the API server has them, in any of its DRA versions."""

from dra_driver.model.claims import Claim, ObjectRef, OpaqueConfig, Result
from dra_driver.model.errors import ClaimError, quoted
from dra_driver.model.names import DRIVER, Json, is_dns_label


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
    metadata = api_claim["metadata"]
    for owner in metadata.get("ownerReferences") or []:
        if (owner["apiVersion"], owner["kind"]) == ("v1", "Pod"):
            return ObjectRef(metadata["namespace"], owner["name"], owner["uid"])
    return None


def reserving_pods(api_claim: Json) -> set[ObjectRef]:
    """The pods that the scheduler has let use the claim."""
    return {
        ObjectRef(api_claim["metadata"]["namespace"], consumer["name"], consumer["uid"])
        for consumer in (api_claim.get("status") or {}).get("reservedFor") or []
        if (consumer.get("apiGroup") or "", consumer["resource"]) == ("", "pods")
    }


def _configs(api_claim: Json, driver: str) -> tuple[OpaqueConfig, ...]:
    ours = [
        config
        for config in allocated(api_claim, "config")
        if (config.get("opaque") or {}).get("driver") == driver
    ]
    for config in ours:
        if not isinstance(parameters := config["opaque"].get("parameters"), dict):
            raise ClaimError(f"opaque parameters {quoted(parameters)} should be a mapping")
    return tuple(
        OpaqueConfig(config["opaque"]["parameters"], tuple(config.get("requests") or ()))
        for config in sorted(ours, key=lambda config: config.get("source") == "FromClaim")
    )


def _pod_claim_name(api_claim: Json) -> str | None:
    """It becomes part of a path, and whoever makes a claim by hand can write any annotation."""
    annotations = api_claim["metadata"].get("annotations") or {}
    name: str = annotations.get("resource.kubernetes.io/pod-claim-name", "")
    return name if is_dns_label(name) else None


def claim_of(api_claim: Json, driver: str) -> Claim:
    """The part of the claim that is this driver's."""
    labels = api_claim["metadata"].get("labels") or {}
    return Claim(
        ref=ObjectRef.of(api_claim),
        results=results_of(api_claim, driver),
        configs=_configs(api_claim, driver),
        labels={key: value for key, value in labels.items() if key.startswith(f"{DRIVER}/")},
        pod=owner_pod(api_claim),
        pod_claim_name=_pod_claim_name(api_claim),
    )
