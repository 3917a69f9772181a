import asyncio
from functools import partial
from pathlib import Path
from typing import Literal

from tenacity import AsyncRetrying, retry_if_result, stop_after_delay

from dra_driver.domains.members import MAX_MEMBERS, MEMBER_LABEL, mac_address, members_of
from dra_driver.domains.node import contents
from dra_driver.domains.node.seats import Seat, Seats
from dra_driver.domains.node.types import DomainType
from dra_driver.infra.cluster.api import retry_transient
from dra_driver.infra.cluster.resources import DOMAINS
from dra_driver.infra.concurrency.retries import backoff
from dra_driver.infra.concurrency.tasks import waiting_for
from dra_driver.infra.parsing.schema import ObjectName, Schema, Uid
from dra_driver.infra.storage.projection import project, projected
from dra_driver.kinds.domain.description import DESCRIPTION
from dra_driver.model.claims import Claim, ObjectRef
from dra_driver.model.devices import Device, Offer, Shared
from dra_driver.model.edits import Edits, Mount
from dra_driver.model.errors import ClaimError
from dra_driver.model.names import API_VERSION, Json
from dra_driver.sdk.interface import Grant, Kind, Node, State
from dra_driver.sdk.settings import ClaimOnlySettings, Slots

# The kubelet takes a minute to retry a failed Prepare, so these short waits are worth it.
_WAIT_FOR_DOMAIN = 1.5  # it may come in the same `kubectl apply` as the pod
_WAIT_FOR_INDEX = 20.0  # long enough for the controller to fail over


class DomainSettings(ClaimOnlySettings):
    slots: Slots | None = None
    """How many seats the node has. Without it, as many as it takes pods."""


class DomainConfig(Schema):
    api_version: Literal["dra.hypervisor/v1alpha1"] = "dra.hypervisor/v1alpha1"
    kind: Literal["DomainConfig"]
    domain: ObjectName
    """The name of a Domain in the claim's own namespace."""
    uid: Uid | None = None
    """If given, the Domain must have this UID."""


class DomainKind(Kind):
    """Its state: the Domain's `name` and `uid`, and a member's `index`."""

    description = DESCRIPTION
    settings_schema = DomainSettings
    parameter_schemas = (DomainConfig,)
    rights = ((DOMAINS, "get"), (DOMAINS, "list"), (DOMAINS, "watch"))

    def __init__(self, settings: DomainSettings, node: Node) -> None:
        self._settings, self._node = settings, node
        self._seats = Seats(node.state, node.domains.directories)
        self._type = DomainType(DOMAINS, node.state.holds, _render, self._seats.furnish_all)
        node.domains.register(self._type)

    def scan(self) -> Offer:
        if self._node.api is None:
            return Offer(note="domains need an API server")
        return Offer((Device("domain", "domain", shared=Shared(self._settings.slots)),))

    async def prepare(self, grant: Grant) -> State:
        assert grant.claim
        if grant.state and self._seats.has_files(grant.state["uid"]):
            return grant.state  # a claim keeps its Domain, even one that has been deleted since
        config = grant.config(DomainConfig)
        if config is None:
            raise ClaimError(
                "a domain request must name its Domain: add the opaque parameters "
                f"{{apiVersion: {API_VERSION}, kind: DomainConfig, domain: NAME}}"
            )
        is_member = grant.claim.labels.get(MEMBER_LABEL) == config.domain
        if is_member and grant.claim.pod is None:
            raise ClaimError(
                f"a claim labelled {MEMBER_LABEL} must be owned by one pod, or several pods could "
                "have its index: make it from a ResourceClaimTemplate, or remove the label"
            )
        uid = grant.state.get("uid", config.uid)
        domain = await self._read(grant.claim.ref.namespace, config.domain, uid)
        contents.check(domain)
        state = {"name": config.domain, "uid": domain["metadata"]["uid"]}
        seat = self._seat(grant.claim, state)
        await self._node.domains.join(self._type, domain, seat.claim.uid, seat.model_dump_json())
        if is_member and seat.pod:
            state["index"] = str(await self._own_index(seat, seat.pod))
        return state

    def restore(self, grant: Grant) -> None:
        assert grant.claim
        seat = self._seat(grant.claim, grant.state)
        self._node.domains.hold(self._type, seat.domain, seat.claim.uid, seat.model_dump_json())
        self._seats.furnish(seat)

    def edits(self, device: Device, grant: Grant) -> Edits:
        assert grant.claim
        seat = self._seat(grant.claim, grant.state)
        inside = f"/run/domains/{seat.domain.name}"
        env = {
            "DRA_DOMAIN_NAME": seat.domain.name,
            "DRA_DOMAIN_NAMESPACE": seat.domain.namespace,
            "DRA_DOMAIN_UID": seat.domain.uid,
            "DRA_DOMAIN_DIR": inside,
        }
        if index := grant.state.get("index"):
            env["DRA_DOMAIN_INDEX"] = index
            env["DRA_DOMAIN_MAC"] = mac_address(seat.domain.uid, int(index))
        return Edits(mounts=(Mount(str(self._seats.directory(seat)), inside),), env=env)

    async def unprepare(self, claim_uid: str) -> None:
        self._node.domains.released()

    def _seat(self, claim: Claim, state: State) -> Seat:
        return Seat(
            claim=claim.ref,
            domain=ObjectRef(claim.ref.namespace, state["name"], state["uid"]),
            node=self._node.name,
            pod=claim.pod,
        )

    async def _read(self, namespace: str, name: str, uid: str | None) -> Json:
        """A live read: a cache could still show a Domain that has been deleted or replaced."""
        assert self._node.api
        domain: Json | None = await AsyncRetrying(
            retry=retry_if_result(lambda found: found is None),
            wait=backoff(0.5),
            stop=stop_after_delay(_WAIT_FOR_DOMAIN),
            retry_error_callback=lambda _: None,
        )(retry_transient, partial(self._node.api.get, DOMAINS, namespace, name))
        if domain is None:
            raise ClaimError(
                f'domain "{name}" not found in namespace "{namespace}": create it there; '
                "a claim can't use another namespace's domain"
            )
        if uid not in (None, domain["metadata"]["uid"]):
            raise ClaimError(
                f'domain "{name}" in namespace "{namespace}" has UID {domain["metadata"]["uid"]}, '
                f"not {uid}: it was deleted and made again, so make the claim again too"
            )
        return domain

    async def _own_index(self, seat: Seat, pod: ObjectRef) -> int:
        def indexes(domain: Json) -> list[int]:
            return [one.index for one in members_of(domain) if one.pod_uid == pod.uid]

        what = (
            f'this pod\'s index in domain "{seat.domain.name}": check that `dra-driver controller` '
            f"runs, and that the domain has under {MAX_MEMBERS} members"
        )
        try:
            async with asyncio.timeout(_WAIT_FOR_INDEX):
                with waiting_for(lambda: what):
                    domain = await self._node.domains.wait(self._type, seat.domain, indexes)
        except TimeoutError:
            raise ClaimError(f"gave up waiting for {what}") from None
        return indexes(domain)[0]


def _render(domain: Json, directory: Path) -> None:
    # Durable, because a deleted Domain's files can't be fetched again after a power cut.
    project(directory, contents.shared_files(domain, projected(directory)), durable=True)
