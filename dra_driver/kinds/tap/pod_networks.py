"""`doctor`'s checks for pod networks that treat a guest's connections unlike a container's."""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import aclosing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from msgspec import field

from dra_driver.kinds.tap.claim_status import is_tap
from dra_driver.kinds.tap.settings import CLASSIC_NAME, DEFAULT_CONFIG
from dra_driver.sdk import (
    DRIVER,
    ObjectRef,
    Resource,
    TenantError,
    first_few,
    quoted,
)
from dra_driver.sdk.cluster import (
    ALLOCATED_CLAIMS,
    CONFIG_MAPS,
    AllocatedClaim,
    Api,
    ApiError,
    ApiObject,
    Fields,
    claim_of,
    reserving_groups,
    reserving_pods,
)
from dra_driver.sdk.diagnosis import CannotTellError, ExaminedPool, Status, Verdict, ok, warning

T = TypeVar("T")

MAX_OBJECTS = 5000  # in each of the three passes over claims and pods
MAX_NAMESPACES = 50
_DEFAULT_TAP = DEFAULT_CONFIG.name

_REROUTE = "istio.io/reroute-virtual-interfaces"
_OLD_REROUTE = "traffic.sidecar.istio.io/kubevirtInterfaces"  # which ambient mode ignores
_EXCLUDE = "traffic.sidecar.istio.io/excludeInterfaces"
# With any of these, Cilium also translates a Service's address in each packet that leaves a pod.
_PER_PACKET = "bpf-lb-sock-hostns-only", "enable-envoy-config", "enable-sctp"


class _Resources(Fields, frozen=True):
    limits: dict[str, object] = field(default_factory=dict)


class _Container(Fields, frozen=True):
    name: str = ""
    resources: _Resources = _Resources()


class _ClaimName(Fields, frozen=True):
    resource_claim_name: str | None = None


class _PodStatus(Fields, frozen=True):
    resource_claim_statuses: tuple[_ClaimName, ...] = ()


class _PodSpec(Fields, frozen=True):
    init_containers: tuple[_Container, ...] = ()
    containers: tuple[_Container, ...] = ()
    resource_claims: tuple[_ClaimName, ...] = ()


class _Pod(ApiObject, frozen=True):
    spec: _PodSpec = _PodSpec()
    status: _PodStatus = _PodStatus()

    @property
    def keys(self) -> list[ObjectRef]:
        """Those under which `_claimed_taps` may list its taps."""
        claims = self.spec.resource_claims + self.status.resource_claim_statuses
        names = filter(None, (claim.resource_claim_name for claim in claims))
        return [self.ref, *(ObjectRef(self.namespace, name, "") for name in names)]

    @property
    def containers(self) -> tuple[_Container, ...]:
        return self.spec.init_containers + self.spec.containers


_PODS = Resource("", "pods", "v1", object_type=_Pod)
_NOT_ENDED = "status.phase!=Succeeded,status.phase!=Failed"


@contextmanager
def listing(resource: Resource[Any]) -> Iterator[None]:
    """Have the check shown as skipped if the list fails."""
    try:
        yield
    except ApiError as error:
        if error.status == 403:
            reason = f"these credentials may not list {resource}"
            raise CannotTellError(reason, "run `kubectl dra doctor` as an admin") from None
        raise CannotTellError(f"can't list {resource}: {error}") from None


@dataclass
class Budget:
    """Lists objects, and asks for no more pages once it has given MAX_OBJECTS in all."""

    api: Api
    used: int = 0

    @property
    def is_spent(self) -> bool:
        return self.used >= MAX_OBJECTS

    async def items(
        self, resource: Resource[T], namespace: str = "", fields: str = "", labels: str = ""
    ) -> AsyncIterator[T]:
        selectors = {"fieldSelector": fields, "labelSelector": labels}
        query = {key: value for key, value in selectors.items() if value}
        with listing(resource):
            async with aclosing(self.api.pages(resource, namespace, query)) as pages:
                while not self.is_spent and (page := await anext(pages, None)):
                    self.used += len(page.items)
                    for item in page.items:
                        yield item


async def check_cilium(api: Api, pools: Sequence[ExaminedPool]) -> list[Verdict]:
    """A guest's packets are only forwarded by its pod, so they pass through no socket there."""
    named = Budget(api).items(CONFIG_MAPS, fields="metadata.name=cilium-config")
    found = []
    async for config in named:
        on = {key for key, value in config.data.items() if value.lower() in ("true", "t", "1")}
        if not on.isdisjoint(_PER_PACKET):
            continue
        message = (
            f"Cilium (ConfigMap {config.ref}) translates a Service's address only at a socket, so "
            "a guest reaches no Service"
        )
        fix = "set socketLB.hostNamespaceOnly=true in Cilium's chart, and restart its agents"
        older_value = config.data.get("kube-proxy-replacement")
        if "kube-proxy-replacement" in on or older_value in ("strict", "probe"):
            found.append(warning(message, fix))
        elif "bpf-lb-sock" in on and older_value != "disabled":
            found.append(Verdict(Status.NOTE, f"{message} unless kube-proxy runs too", fix))
    return found or [ok("no setting of Cilium keeps guests from Services")]


async def check_meshes(api: Api, pools: Sequence[ExaminedPool]) -> list[Verdict]:
    """No selector finds the pods with taps, so a large cluster is read only in part."""
    claims, everywhere, near_claims = Budget(api), Budget(api), Budget(api)
    taps = await _claimed_taps(claims)
    passes = [(everywhere, "")]
    passes += [(near_claims, it) for it in sorted({pod.namespace for pod in taps})[:MAX_NAMESPACES]]
    pods: dict[tuple[str, str], set[str]] = defaultdict(set)
    for budget, namespace in passes:
        async for pod in budget.items(_PODS, namespace, _NOT_ENDED):
            has_classic = any(CLASSIC_NAME in one.resources.limits for one in pod.containers)
            claimed = {name for key in pod.keys for name in taps.get(key, ())}
            names = claimed or ({_DEFAULT_TAP} if has_classic else set())
            if names and (finding := _mesh_finding(pod, names)):
                pods[finding].add(str(pod.ref))
        if not everywhere.is_spent:
            break
    found = [warning(f"{text}: {first_few(names)}", fix) for (text, fix), names in pods.items()]
    if claims.is_spent or everywhere.is_spent:
        read = f"{claims.used} claims and {everywhere.used + near_claims.used} pods"
        found.append(Verdict(Status.SKIPPED, f"the cluster is large, and only {read} were read"))
    return found or [ok("no guest's connections miss its pod's Istio or Linkerd proxy")]


async def has_dra(api: Api) -> bool:
    try:
        await api.dra_version()
    except ApiError as error:
        if error.status == 404:
            return False
        raise CannotTellError(f"can't tell whether the cluster has DRA: {error}") from None
    return True


async def _claimed_taps(budget: Budget) -> dict[ObjectRef, set[str]]:
    """Return the names of each pod's taps. A PodGroup's are under its claim's name, with no UID."""
    if not await has_dra(budget.api):
        return {}
    taps = defaultdict(set)
    async for claim in budget.items(ALLOCATED_CLAIMS):
        with suppress(TenantError):  # Such a claim can't be prepared.
            for name in _tap_names(claim):
                for pod in reserving_pods(claim):
                    taps[pod].add(name)
                if reserving_groups(claim):
                    taps[ObjectRef(claim.namespace, claim.name, "")].add(name)
    return taps


def _tap_names(allocated: AllocatedClaim) -> Iterator[str]:
    claim = claim_of(allocated, DRIVER)
    for result in claim.results:
        if is_tap(result.device):
            configs = [one.parameters for one in claim.configs if one.applies_to(result.request)]
            strongest = next((it for it in reversed(configs) if it.get("kind") == "TapConfig"), {})
            yield str(strongest.get("name", _DEFAULT_TAP))


def _mesh_finding(pod: _Pod, taps: set[str]) -> tuple[str, str] | None:
    """Return what is wrong, and its fix."""
    annotation = pod.metadata.annotation

    def listed(text: str | None) -> set[str]:
        return {name.strip() for name in (text or "").split(",")}

    if any(container.name == "linkerd-proxy" for container in pod.containers):
        return (
            "Linkerd can't proxy the connections that a guest opens, so they get none of its mTLS, "
            "routing or egress policy in these pods",
            "limit them with the tap's `egress` and a NetworkPolicy, and let their servers accept "
            "clients that are not meshed",
        )
    rerouted, older = annotation(_REROUTE), ""
    if annotation("ambient.istio.io/redirection") == "enabled":
        settled = listed(rerouted)
    elif (
        annotation("sidecar.istio.io/status")
        and annotation("sidecar.istio.io/interceptionMode") != "NONE"
    ):
        rerouted = annotation(_OLD_REROUTE) if rerouted is None else rerouted
        settled = listed(rerouted) | listed(annotation(_EXCLUDE))
        older = f" (before Istio 1.25, {_OLD_REROUTE})"
    else:
        return None
    if taps <= settled:
        return None
    return (
        "Istio takes what comes from a tap for inbound traffic, so the connections that a guest "
        "opens get none of its mTLS, routing or egress policy in these pods",
        f"list {quoted(','.join(sorted(taps)))} in the pod template's annotation {_REROUTE}{older}",
    )
