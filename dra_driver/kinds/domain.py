import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import Field
from tenacity import AsyncRetrying, retry_if_result, stop_after_delay

from dra_driver.sdk import (
    DRIVER,
    Claim,
    ClaimOnlySettings,
    Device,
    DeviceType,
    Edits,
    Grant,
    Kind,
    KindDescription,
    Mount,
    Node,
    ObjectRef,
    Offer,
    Schema,
    Shared,
    Slots,
    State,
    TenantError,
    WaitError,
    as_variable,
)
from dra_driver.sdk.cluster import API_VERSION, DOMAINS, Json, retry_transient
from dra_driver.sdk.domains import (
    ARTIFACTS_ATTRIBUTE,
    DOMAINS_FOR_NODES,
    MAX_MEMBERS,
    NETWORK_ATTRIBUTE,
    ArtifactSettings,
    ClaimFiles,
    DomainType,
    Slot,
    artifact_spec,
    check_spec,
    checked_subnet,
    files,
    mac_address,
    members,
)
from dra_driver.sdk.runtime import backoff, project, projected, waiting_for
from dra_driver.sdk.settings import ObjectName, Uid

DESCRIPTION = KindDescription(
    device_types=[
        DeviceType(
            {"kind": "domain"},
            device_class=f"domain.{DRIVER}",
            # Whether `ready` and `files` exist is up to the Domain, so their absence says nothing.
            log_patterns=[r"/run/domains(?!/[^/\s]+/(?:ready|files))", "DRA_DOMAIN_"],
        )
    ],
    needs_controller=True,
    on_by_default=True,
)


T = TypeVar("T")

# The kubelet takes a minute to retry a failed Prepare, so these short waits are worth it.
_DOMAIN_TIMEOUT = 1.5  # it may come in the same `kubectl apply` as the pod
_INDEX_TIMEOUT = 20.0  # long enough for the controller to fail over


class DomainSettings(ClaimOnlySettings):
    slots: Slots | None = None
    """How many claims for a Domain the node takes. The default is the node's pod limit."""
    artifacts: ArtifactSettings = Field(default_factory=ArtifactSettings)
    """Where Domains' [artifacts](artifacts.md) may come from, and how much a node keeps."""


class DomainConfig(Schema):
    api_version: Literal["dra.hypervisor/v1alpha1"] = "dra.hypervisor/v1alpha1"
    kind: Literal["DomainConfig"]
    domain: ObjectName
    """The name of a Domain in the claim's own namespace."""
    uid: Uid | None = None
    """If given, the Domain must have this UID."""


class DomainKind(Kind):
    """Its state: the Domain's `name`, `uid`, `subnet` and `artifacts`, and a member's `index`."""

    description = DESCRIPTION
    settings_schema = DomainSettings
    parameter_schemas = (DomainConfig,)
    prepares_first = True  # a tap joins the Domain's network
    rights = ((DOMAINS, "get"), (DOMAINS, "list"), (DOMAINS, "watch"))

    def __init__(self, settings: DomainSettings, node: Node) -> None:
        self._settings, self._node = settings, node
        self._files = ClaimFiles(node.state, node.domains.directories)
        self._type = DomainType(
            DOMAINS_FOR_NODES,
            node.state.holds,
            _render,
            self._updated,
            disposable=True,
            deleted=_mark_deleted,
        )
        self._artifacts = node.domains.artifacts
        self._artifacts.configure(settings.artifacts)
        node.domains.register(self._type)

    def scan(self) -> Offer:
        if self._node.api is None:
            return Offer(note="domains need an API server")
        attributes = {NETWORK_ATTRIBUTE: True}
        if self._settings.artifacts.sources:
            attributes[ARTIFACTS_ATTRIBUTE] = True
        shared = Shared(self._settings.slots)
        return Offer((Device(members.DEVICE, "domain", attributes, shared=shared),))

    async def prepare(self, grant: Grant) -> State:
        assert grant.claim
        state = grant.state  # a claim keeps its Domain, even one that has been deleted since
        if not (state and self._files.has_files(state["uid"])):
            joined = await self._join_named(grant)
            state = state or joined
        if artifacts := artifact_spec.from_text(state.get("artifacts")):
            domain = self._slot(grant.claim, state).domain
            if not grant.state:
                self._artifacts.check_sources(domain, artifacts)
            await self._artifacts.fetch(grant.claim.ref.uid, domain, artifacts)
        return state

    def restore(self, grant: Grant) -> None:
        assert grant.claim
        slot = self._slot(grant.claim, grant.state)
        self._node.domains.hold(self._type, slot.domain, slot.claim.uid, slot.model_dump_json())
        self._files.write_claim_files(slot)
        if artifacts := artifact_spec.from_text(grant.state.get("artifacts")):
            directory = self._files.directory(slot) / "artifacts"
            self._artifacts.show(slot.claim.uid, slot.domain, artifacts, directory)

    def edits(self, device: Device, grant: Grant) -> Edits:
        assert grant.claim
        slot = self._slot(grant.claim, grant.state)
        inside = f"/run/domains/{slot.domain.name}"
        values = {
            "NAME": slot.domain.name,
            "NAMESPACE": slot.domain.namespace,
            "UID": slot.domain.uid,
            "DIR": inside,
        }
        if index := grant.state.get("index"):
            values |= {"INDEX": index, "MAC": mac_address(slot.domain.uid, int(index))}
        mount = Mount(str(self._files.directory(slot)), inside)
        return Edits(mounts=(mount,), env=_variables(slot.domain.name, values))

    async def unprepare(self, claim_uid: str) -> None:
        self._node.domains.released()

    def _updated(self, domain_uid: str) -> None:
        self._node.domains.updated()
        self._files.update_all(domain_uid)

    async def _join_named(self, grant: Grant) -> State:
        assert grant.claim
        claim = grant.claim
        config = required_config(grant)
        if not grant.state:
            members.check_label(claim)
        uid = grant.state.get("uid", config.uid)
        join = partial(retry_transient, partial(self._join, claim, config.domain, uid))
        state = await join() or await _retry_while_not_found(join)
        if state is None:
            raise TenantError(
                f'domain "{config.domain}" not found in namespace "{claim.ref.namespace}": '
                "create it there; a claim can't use another namespace's domain"
            )
        if "index" not in state and (pod := members.member_pod(claim, config.domain)):
            state["index"] = await self._wait_for_index(self._slot(claim, state).domain, pod)
        return state

    def _slot(self, claim: Claim, state: State) -> Slot:
        artifacts = artifact_spec.from_text(state.get("artifacts"))
        return Slot(
            claim=claim.ref,
            domain=ObjectRef(claim.ref.namespace, state["name"], state["uid"]),
            node=self._node.name,
            pod=claim.pod,
            artifacts={artifact.name: artifact.sha256 for artifact in artifacts} or None,
        )

    async def _join(self, claim: Claim, name: str, uid: str | None) -> dict[str, str] | None:
        """Hold the Domain and return the claim's state, or None if there is no such Domain.

        The read is live, because a cache could show a Domain that has been deleted or replaced.
        """
        domains, namespace = self._node.domains, claim.ref.namespace
        async with domains.reading(self._type, namespace, name) as domain:
            if domain is None:
                return None
            state = {"name": name, "uid": domain["metadata"]["uid"]}
            if uid not in (None, state["uid"]):
                raise TenantError(
                    f'domain "{name}" in namespace "{namespace}" has UID {state["uid"]}, '
                    f"not {uid}: it was deleted and made again, so make the claim again too"
                )
            check_spec(domain)
            if subnet := checked_subnet(domain):
                state["subnet"] = str(subnet)
            if artifacts := artifact_spec.artifacts_of(domain):
                state["artifacts"] = artifact_spec.to_text(artifacts)
            note = self._slot(claim, state).model_dump_json()
            await domains.join(self._type, domain, claim.ref.uid, note)
            pod = members.member_pod(claim, name)
            if pod and (index := members.index_of(pod, domain)):
                state["index"] = index
            return state

    async def _wait_for_index(self, ref: ObjectRef, pod: ObjectRef) -> str:
        index_in = partial(members.index_of, pod)
        what = (
            f'this pod\'s index in domain "{ref.name}": check that `dra-driver controller` '
            f"runs, and that the domain has under {MAX_MEMBERS} members"
        )
        try:
            async with asyncio.timeout(_INDEX_TIMEOUT):
                with waiting_for(lambda: what):
                    return index_in(await self._node.domains.wait(self._type, ref, index_in))
        except TimeoutError:
            raise WaitError(f"gave up waiting for {what}") from None


def required_config(grant: Grant) -> DomainConfig:
    if (config := grant.config(DomainConfig)) is None:
        raise TenantError(
            "a domain request must name its Domain: add the opaque parameters "
            f"{{apiVersion: {API_VERSION}, kind: DomainConfig, domain: NAME}}"
        )
    return config


def _variables(domain_name: str, values: dict[str, str]) -> dict[str, str]:
    """Return each value under the Domain's own name, and under the name that all Domains share.

    A runtime applies a container's devices one after another, in any order. Every Domain sets all
    of the shared names, so the last one replaces the whole set.
    """
    # The rest of the name is in upper case, so no other Domain's name gives the same text.
    own = as_variable(domain_name).replace(".", "_dot_")
    shared = {"INDEX": "", "MAC": ""} | values
    return {
        **{f"DRA_DOMAIN_{key}": value for key, value in shared.items()},
        **{f"DRA_DOMAIN_{own}_{key}": value for key, value in values.items()},
    }


async def _retry_while_not_found(join: Callable[[], Awaitable[T | None]]) -> T | None:
    return await AsyncRetrying(
        retry=retry_if_result(lambda state: state is None),
        wait=backoff(0.5),
        stop=stop_after_delay(_DOMAIN_TIMEOUT),
        retry_error_callback=lambda _: None,
    )(join)


def _render(domain: Json, directory: Path) -> None:
    # Durable, because a deleted Domain's files can't be fetched again after a power cut.
    project(directory, files.shared_files(domain, projected(directory)), durable=True)
    (directory / files.DELETED).unlink(missing_ok=True)  # an etcd restore can bring it back


def _mark_deleted(directory: Path) -> None:
    with suppress(FileNotFoundError):
        (directory / files.DELETED).touch()
