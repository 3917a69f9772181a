"""Takes from a ResourceClaim the part that one driver needs, within limits on its size."""

from collections.abc import Iterable, Sized

from dra_driver.kube.objects.dra import (
    SCHEDULING_GROUP,
    AllocatedClaim,
    ConfiguredClaim,
    DeviceConfig,
)
from dra_driver.kube.objects.meta import ApiObject
from dra_driver.model.claims import Claim, ObjectRef, OpaqueConfig, Result
from dra_driver.model.errors import TenantError, quoted
from dra_driver.model.names import API_VERSION, DRIVER, is_dns_label

MAX_PARAMETER_BYTES = 64 * 1024  # of all of a claim's opaque parameters for one of our drivers
MAX_LABEL_BYTES = 64 * 1024

_POD_CLAIM_NAME = "resource.kubernetes.io/pod-claim-name"


def results_of(claim: AllocatedClaim, driver: str) -> tuple[Result, ...]:
    return tuple(
        Result(one.request, one.pool, one.device, one.share_id, bool(one.admin_access))
        for one in claim.allocated.results
        if one.driver == driver
    )


def owner_pod(claim: ApiObject) -> ObjectRef | None:
    for owner in claim.metadata.owners:
        if (owner.api_version, owner.kind) == ("v1", "Pod"):
            return ObjectRef(claim.namespace, owner.name, owner.uid)
    return None


def reserving_pods(claim: AllocatedClaim) -> set[ObjectRef]:
    """The pods that the scheduler has let use the claim, but for those of `reserving_groups`."""
    return {
        ObjectRef(claim.namespace, consumer.name, consumer.uid)
        for consumer in claim.status.reserved_for
        if (consumer.api_group, consumer.resource) == ("", "pods")
    }


def reserving_groups(claim: AllocatedClaim) -> set[str]:
    """The names of the PodGroups whose pods may all use the claim."""
    return {consumer.name for consumer in claim.status.reserved_for if consumer.is_pod_group}


def owner_groups(claim: ApiObject) -> set[str]:
    """The name of the PodGroup for which the claim was made from a template, if there is one."""
    return {
        owner.name
        for owner in claim.metadata.owners
        if (owner.api_version.partition("/")[0], owner.kind) == (SCHEDULING_GROUP, "PodGroup")
    }


def check_parameter_size(driver: str, texts: Iterable[Sized]) -> None:
    """Refuse a claim whose parameters, given as JSON text, would take much memory to parse."""
    if (size := sum(map(len, texts))) > MAX_PARAMETER_BYTES:
        raise TenantError(
            f"the opaque parameters for {driver} have {size} bytes together: keep at most "
            f"{MAX_PARAMETER_BYTES}, or use several claims"
        )


def check_addressee(driver: str, api_version: object) -> None:
    """Refuse our parameters under another driver's name, where they would silently do nothing."""
    if api_version == API_VERSION and driver != DRIVER:
        raise TenantError(
            f"opaque parameters of {API_VERSION} are given to the driver {quoted(driver)}: "
            f"write `driver: {DRIVER}`"
        )


def _configs(claim: AllocatedClaim, driver: str) -> tuple[OpaqueConfig, ...]:
    ours = []
    for config in claim.allocated.config:
        if config.opaque.driver == driver:
            ours.append(config)
        else:
            check_addressee(config.opaque.driver, config.opaque.text_field("apiVersion"))
    ours.sort(key=lambda config: config.source == "FromClaim")
    check_parameter_size(driver, (config.opaque.parameters for config in ours))
    configs = []
    for config in ours:
        if not isinstance(parameters := config.opaque.parsed(), dict):
            raise TenantError(f"opaque parameters {quoted(parameters)} should be a mapping")
        configs.append(OpaqueConfig(parameters, config.requests, _names_all(claim, config)))
    return tuple(configs)


def _names_all(claim: AllocatedClaim, config: DeviceConfig) -> bool:
    """From Kubernetes 1.37, the scheduler empties a config's `requests` if they cover them all.

    A class's config is always meant for the requests of that class. For a claim's, only the spec
    shows whether its author named any.
    """
    if config.requests:
        return False
    if config.source == "FromClass":
        return True
    driver, kind = config.opaque.driver, config.opaque.text_field("kind")
    lists = [
        written.requests
        for written in (claim.spec.devices.config if isinstance(claim, ConfiguredClaim) else ())
        if (written.opaque.driver, written.opaque.text_field("kind")) == (driver, kind)
    ]
    return bool(lists) and all(lists)


def _own_labels(claim: ApiObject) -> dict[str, str]:
    if (size := len(claim.metadata.labels_text)) > MAX_LABEL_BYTES:
        raise TenantError(f"the claim has {size} bytes of labels: keep at most {MAX_LABEL_BYTES}")
    labels = claim.metadata.labels
    return {key: value for key, value in labels.items() if key.startswith(f"{DRIVER}/")}


def _pod_claim_name(claim: ApiObject) -> str | None:
    """It becomes part of a path, and whoever makes a claim by hand can write any annotation."""
    name = claim.metadata.annotation(_POD_CLAIM_NAME)
    return name if name and is_dns_label(name) else None


def claim_of(claim: AllocatedClaim, driver: str) -> Claim:
    """Return this driver's part of a claim, or raise TenantError."""
    return Claim(
        ref=claim.ref,
        results=results_of(claim, driver),
        configs=_configs(claim, driver),
        labels=_own_labels(claim),
        pod=owner_pod(claim),
        pod_claim_name=_pod_claim_name(claim),
    )
