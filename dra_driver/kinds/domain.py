"""A slot in a Domain, which gives a pod that Domain's files, and makes a member of it."""

import asyncio
from functools import partial
from pathlib import Path
from typing import Literal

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
    device_of_slot,
    quoted,
)
from dra_driver.sdk.cluster import API_VERSION, retry_transient
from dra_driver.sdk.diagnosis import Advice, Attributes, Diagnostics
from dra_driver.sdk.domains import (
    ARTIFACTS_ATTRIBUTE,
    CLOUD_INIT_ATTRIBUTE,
    DECOMPRESS_ATTRIBUTE,
    EGRESS_ATTRIBUTE,
    MAX_MEMBERS,
    MEMBER_LABEL,
    NETWORK_ATTRIBUTE,
    NODE_DOMAINS,
    REGISTRIES_ATTRIBUTE,
    ArtifactSettings,
    ClaimFiles,
    Domain,
    DomainType,
    Seeds,
    Slot,
    artifacts_from_text,
    artifacts_to_text,
    check_spec,
    mac_address,
    mark_deleted,
    members_of,
    no_index,
    selector_for,
    write_shared_files,
)
from dra_driver.sdk.runtime import backoff, on_disk, waiting_for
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
)

_DEVICE = "domain"
# An older agent would ignore or refuse these.
_NEWER_FIELDS = (EGRESS_ATTRIBUTE, CLOUD_INIT_ATTRIBUTE, DECOMPRESS_ATTRIBUTE, REGISTRIES_ATTRIBUTE)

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


class DomainDiagnostics(Diagnostics):
    always_healthy = ("domain",)

    def not_selected(self, node: str, selectors: str, device: Attributes) -> Advice | None:
        def lacks(name: str) -> bool:
            return selector_for(name)["cel"]["expression"] in selectors and name not in device

        if field := next(filter(lacks, _NEWER_FIELDS), None):
            what = "an oci:// url" if field == REGISTRIES_ATTRIBUTE else field
            return Advice(
                "upgrade that node's agent",
                f"the Domain has {what}, and the agent on {node} is too old to know that",
                "not-offered",
            )
        if not lacks(ARTIFACTS_ATTRIBUTE):
            return None
        return Advice(
            "add the server to kinds.domain.artifacts.sources in the config of that node's agent",
            f"the Domain has artifacts, and the agent on {node} may download from no server",
            "not-offered",
        )


class DomainKind(Kind):
    """Its state: the Domain's `name`, `uid`, `subnet` and `artifacts`, a member's `index`, and
    `seed` if the claim has a seed disk.
    """

    description = DESCRIPTION
    diagnostics = DomainDiagnostics()
    settings_schema = DomainSettings
    parameter_schemas = (DomainConfig,)
    prepares_first = True  # a tap joins the Domain's network
    rights = ((NODE_DOMAINS, "get"), (NODE_DOMAINS, "list"), (NODE_DOMAINS, "watch"))

    def __init__(self, settings: DomainSettings, node: Node) -> None:
        self._settings, self._node = settings, node
        self._files = ClaimFiles(node.state, node.domains.directories)
        self._seeds = Seeds(node.state, self._files)
        self._type = DomainType(
            NODE_DOMAINS,
            node.state.holds,
            self._render,
            self._files.update_all,
            disposable=True,
            deleted=self._deleted,
        )
        self._artifacts = node.domains.artifacts
        self._artifacts.configure(settings.artifacts)
        node.domains.register(self._type)

    def scan(self) -> Offer:
        if self._node.api is None:
            return Offer(note="domains need an API server")
        attributes = dict.fromkeys((NETWORK_ATTRIBUTE, *_NEWER_FIELDS), True)
        if self._settings.artifacts.sources:
            attributes[ARTIFACTS_ATTRIBUTE] = True
        shared = Shared(self._settings.slots)
        return Offer((Device(_DEVICE, "domain", attributes, shared=shared),))

    async def prepare(self, grant: Grant) -> State:
        assert grant.claim
        claim = grant.claim
        while True:
            state = grant.state  # a claim keeps its Domain, even one that has been deleted since
            if not (state and self._files.has_files(state["uid"])):
                joined = await self._join_named(grant)
                state = state or joined
            states = [state, *await self._join_others(grant, state["name"])]
            wanted = {_domain_of(claim, s): artifacts_from_text(s.get("artifacts")) for s in states}
            if not any(wanted.values()):
                return state
            is_prepared = bool(grant.state)
            if got := await self._artifacts.fetch(claim.ref, wanted, is_prepared=is_prepared):
                return {**state, "artifacts": artifacts_to_text(got[_domain_of(claim, state)])}

    def restore(self, grant: Grant) -> None:
        assert grant.claim
        slot = self._slot(grant.claim, grant.state)
        self._node.domains.hold(self._type, slot.domain, slot.claim.uid, slot.model_dump_json())
        self._files.write_claim_files(slot)
        if "seed" in grant.state:
            self._seeds.show(slot)
        artifacts = artifacts_from_text(grant.state.get("artifacts"))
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
        await self._artifacts.release(claim_uid)
        self._node.domains.released()

    def _render(self, domain: Domain, directory: Path) -> None:
        self._artifacts.saw(domain)
        write_shared_files(domain, directory)

    def _deleted(self, directory: Path) -> None:
        self._artifacts.saw_deleted(directory.name)
        mark_deleted(directory)

    async def _join_named(self, grant: Grant) -> State:
        assert grant.claim
        claim = grant.claim
        config = required_config(grant)
        if not grant.state:
            _check_label(claim)
        state = await self._join_soon(grant, config.domain, grant.state.get("uid", config.uid))
        if "index" not in state and (pod := _member_pod(claim, config.domain)):
            state["index"] = await self._wait_for_index(_domain_of(claim, state), pod)
        return state

    async def _join_others(self, grant: Grant, own: str) -> list[State]:
        """A new claim's first request fetches for all its Domains, so that all or none get room."""
        assert grant.claim
        if grant.state or grant.states_of("domain"):
            return []
        names = (name for name in _requested_domains(grant.claim) if name != own)
        return [await self._join_soon(grant, name, None) for name in names]

    async def _join_soon(self, grant: Grant, name: str, uid: str | None) -> dict[str, str]:
        assert grant.claim
        state: dict[str, str] | None = await AsyncRetrying(
            retry=retry_if_result(lambda state: state is None),
            wait=backoff(0.5),
            stop=stop_after_delay(_DOMAIN_TIMEOUT),
            retry_error_callback=lambda _: None,
        )(partial(retry_transient, partial(self._join, grant, name, uid)))
        if state is None:
            raise TenantError(
                f'domain "{name}" not found in namespace "{grant.claim.ref.namespace}": '
                "create it there; a claim can't use another namespace's domain"
            )
        return state

    def _slot(self, claim: Claim, state: State) -> Slot:
        artifacts = artifacts_from_text(state.get("artifacts"))
        return Slot(
            claim=claim.ref,
            domain=_domain_of(claim, state),
            node=self._node.name,
            pod=claim.pod,
            artifacts={artifact.name: artifact.sha256 for artifact in artifacts} or None,
        )

    async def _join(self, grant: Grant, name: str, uid: str | None) -> dict[str, str] | None:
        """Hold the Domain and return the claim's state, or None if there is no such Domain.

        The read is live, because a cache could show a Domain that has been deleted or replaced.
        """
        assert grant.claim
        claim = grant.claim
        domains, namespace = self._node.domains, claim.ref.namespace
        async with domains.reading(self._type, namespace, name) as domain:
            if domain is None:
                return None
            state = {"name": name, "uid": domain.uid}
            if uid not in (None, domain.uid):
                raise TenantError(
                    f'domain "{name}" in namespace "{namespace}" has UID {domain.uid}, '
                    f"not {uid}: it was deleted and made again, so make the claim again too"
                )
            spec = check_spec(domain)
            if spec.subnet:
                state["subnet"] = str(spec.subnet)
            if spec.artifacts:
                state["artifacts"] = artifacts_to_text(spec.artifacts)
            slot = self._slot(claim, state)
            await domains.join(self._type, domain, claim.ref.uid, slot.model_dump_json())
            if (cloud_init := domain.spec.cloud_init) and not grant.state:
                await on_disk(self._seeds.write, slot, cloud_init.user_data)
                state["seed"] = "true"
            pod = _member_pod(claim, name)
            if pod and (index := _index_of(pod, domain)):
                state["index"] = index
            return state

    async def _wait_for_index(self, ref: ObjectRef, pod: ObjectRef) -> str:
        index_in = partial(_index_of, pod)
        what = no_index(
            ref.name,
            "check that `dra-driver controller` runs, "
            f"and that the domain has under {MAX_MEMBERS} members",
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


def _domain_of(claim: Claim, state: State) -> ObjectRef:
    return ObjectRef(claim.ref.namespace, state["name"], state["uid"])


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


def _check_label(claim: Claim) -> None:
    """Refuse a claim whose member label does not fit its requests or its owner."""
    if (label := claim.labels.get(MEMBER_LABEL)) is None:
        return
    if label not in (names := _requested_domains(claim)):
        raise TenantError(
            f"the claim's label {MEMBER_LABEL} names domain {quoted(label)}, but its requests name "
            f"only {', '.join(map(quoted, names))}: make them agree, or remove the label"
        )
    if claim.pod is None:
        raise TenantError(
            f"a claim labelled {MEMBER_LABEL} must be owned by one pod, or several pods could "
            "have its index: make it from a ResourceClaimTemplate that the pod's PodGroup, if any, "
            "does not list, or remove the label"
        )


def _requested_domains(claim: Claim) -> list[str]:
    """For each request that got a slot, the last config that applies to it names the Domain."""
    names = {
        result.request: str(config.parameters.get("domain"))
        for result in claim.results
        if _DEVICE in (result.device, device_of_slot(result.device))
        for config in claim.configs
        if config.parameters.get("kind") == "DomainConfig" and config.applies_to(result.request)
    }
    return sorted(set(names.values()))


def _member_pod(claim: Claim, domain_name: str) -> ObjectRef | None:
    """Return the pod that the claim makes a member of this Domain, if there is one."""
    return claim.pod if claim.labels.get(MEMBER_LABEL) == domain_name else None


def _index_of(pod: ObjectRef, domain: Domain) -> str:
    """Return the pod's index, or "" if the controller has not given it one yet."""
    indexes = (member.index for member in members_of(domain) if member.pod_uid == pod.uid)
    return str(next(indexes, ""))
