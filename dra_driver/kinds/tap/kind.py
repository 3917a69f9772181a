"""A tap in the pod's network namespace, with the facts that its VMM and its guest need.

The agent only plans the tap and writes its files. When the container is created, a hook asks the
tap helper to make it.
"""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import replace

from dra_driver.kinds.tap import guest_facts
from dra_driver.kinds.tap.claim_status import ClaimStatuses
from dra_driver.kinds.tap.cluster_addresses import SERVICE_CIDRS, ClusterAddresses
from dra_driver.kinds.tap.diagnostics import TapDiagnostics
from dra_driver.kinds.tap.failures import FailureReports
from dra_driver.kinds.tap.helper_files import CLASSIC, NOT_RUNNING, HelperFiles, HelperStatus, TapId
from dra_driver.kinds.tap.plan import (
    Firewall,
    TapPlan,
    check_fits_beside,
    check_tap_count,
    plan_tap,
)
from dra_driver.kinds.tap.settings import CLASSIC_NAME, DEFAULT_CONFIG, TapConfig, TapSettings
from dra_driver.kinds.tap.traffic import TrafficMetrics
from dra_driver.sdk import (
    DRIVER,
    HOST_DEV,
    MAX_SLOTS,
    CdiSpec,
    ClaimError,
    ClassicAnswer,
    ClassicResource,
    Device,
    DeviceNode,
    DeviceType,
    Edits,
    Grant,
    Hook,
    Kind,
    KindDescription,
    Mount,
    Node,
    Offer,
    Shared,
    State,
    TenantError,
    slot_names,
)
from dra_driver.sdk.cluster import CLAIM_DRIVER, CLAIM_STATUS, DEFAULT_PODS, EVENTS
from dra_driver.sdk.domains import WIREGUARD_ATTRIBUTE
from dra_driver.sdk.runtime import Tasks, collecting, files, on_disk, ticks, waiting_for

TUN = "/dev/net/tun"
_CLASSIC_SOCKET, _CLASSIC_CDI_SPEC = "dra-tap.sock", f"{DRIVER}-tap.json"
# A helper that is being restarted or upgraded is back within this time, and Prepare waits for it.
_HELPER_GRACE_PERIOD = 60.0
_HELPER_POLL_INTERVAL = 0.2
_STATUS_POLL_INTERVAL = 2.0

DESCRIPTION = KindDescription(
    device_types=[
        DeviceType(
            {"kind": "tap"},
            device_class=f"tap.{DRIVER}",
            classic_name=CLASSIC_NAME,
            map_classic_name=False,  # each container would get a tap of its own, all named alike
            log_patterns=["/dev/net/tun", "/run/taps", "DRA_TAP_", "DRA_GUEST_"],
            device_name="tap",
        )
    ],
    host_paths=[HOST_DEV],
    needs_controller=True,  # which publishes the addresses that guests are kept from
    classic_sockets=[_CLASSIC_SOCKET],
    classic_cdi_specs=[_CLASSIC_CDI_SPEC],
)


class TapKind(Kind):
    """Prepare only decides, because the pod has no network yet. A hook has the tap made later."""

    description = DESCRIPTION
    diagnostics = TapDiagnostics()
    settings_schema = TapSettings
    parameter_schemas = (TapConfig,)
    classic_names = (CLASSIC_NAME,)
    rights = (
        (SERVICE_CIDRS, "list"),
        (SERVICE_CIDRS, "watch"),
        (EVENTS, "create"),
        (CLAIM_STATUS, "patch"),
        (CLAIM_DRIVER, "associated-node:patch"),
    )

    def __init__(self, settings: TapSettings, node: Node) -> None:
        self._settings, self._node = settings, node
        self._files = HelperFiles(node.state)
        self._helper_seen = time.monotonic()
        self._addresses = ClusterAddresses(node)
        self._failures = FailureReports(node)
        self._statuses = ClaimStatuses(node)

    def scan(self) -> Offer:
        if self._node.host.character_device(TUN) is None:
            return Offer(note=f"no {TUN}: load the tun module")
        problem = None
        if status := self._files.status():
            self._helper_seen = time.monotonic()
            problem = status.fault or self._files.noexec_fault(self._settings.hook_dir)
        elif time.monotonic() - self._helper_seen > _HELPER_GRACE_PERIOD:
            problem = NOT_RUNNING
        attributes = {WIREGUARD_ATTRIBUTE: True} if self._files.can_encrypt() else {}
        shared = Shared(self._settings.slots)
        device = Device("tap", "tap", attributes, shared=shared, problem=problem)
        classic = (self._classic_resource(),) if self._files.classic_firewall.exists() else ()
        return Offer((device,), classic)

    async def watch(self) -> None:
        with collecting(TrafficMetrics(self._files.traffic)):
            async with Tasks() as tasks:
                tasks.start("follow the cluster's addresses", self._addresses.follow)
                tasks.start("offer taps on the classic route", self._open_classic_route)
                tasks.start("report failed taps", self._failures.run)
                tasks.start("publish taps in their claims' status", self._statuses.run)
                await self._rescan_for_the_helper()

    async def prepare(self, grant: Grant) -> State:
        plan = TapPlan.from_state(grant.state) if grant.state else self._plan(grant)
        status = await self._wait_for_helper()
        tunnel_fault = status.tunnel_fault if plan.segment else None
        if not grant.state and (fault := status.fault or tunnel_fault):
            raise ClaimError(fault)
        await self._addresses.wait_until_known()
        return grant.state or plan.as_state()

    def restore(self, grant: Grant) -> None:
        tap, plan = _claimed_tap(grant), TapPlan.from_state(grant.state)
        self._write_facts(tap, plan, durable=False)
        files.replace(self._files.firewall(tap, plan.name), self._firewall(_config(grant)))
        self._statuses.restored(grant, plan)

    async def unprepare(self, claim_uid: str) -> None:
        self._statuses.unprepared(claim_uid)

    def edits(self, device: Device, grant: Grant) -> Edits:
        if grant.claim is None:
            return Edits()  # They differ by id, so `answer` names them.
        tap, plan = _claimed_tap(grant), TapPlan.from_state(grant.state)
        return replace(self._making(tap, plan), mounts=(self._mount(tap, plan),))

    def variables(self, grant: Grant) -> Mapping[str, str]:
        return guest_facts.variables(TapPlan.from_state(grant.state)) if grant.claim else {}

    def answer(self, grant: Grant, usual: ClassicAnswer) -> ClassicAnswer:
        """The kubelet says nothing when a pod ends, so an id's files go when it is given again.

        They are durable, because after a reboot the kubelet repeats this answer without asking.
        """
        if len(grant.ids) != 1:
            raise TenantError(
                f"a container asks for {len(grant.ids)} of {CLASSIC_NAME}, and a pod has only one "
                "such tap: ask for 1, or use a claim with a TapConfig for each tap"
            )
        tap, plan = TapId(CLASSIC, grant.ids[0]), plan_tap(self._settings, DEFAULT_CONFIG, None)
        files.remove(self._files.home(tap))
        self._write_facts(tap, plan, durable=True)
        files.replace(self._files.classic_plan(tap), plan.as_state()["plan"].encode(), durable=True)
        edits = Edits(mounts=(self._mount(tap, plan),), env=guest_facts.variables(plan))
        name = f"{CLASSIC_NAME}={tap.request}"
        return ClassicAnswer(edits, (name,), {f"cdi.k8s.io/{DRIVER}_tap": name})

    def _classic_resource(self) -> ClassicResource:
        facts = self._node.own and self._node.own.facts
        pods = min(facts.pods, MAX_SLOTS) if facts else DEFAULT_PODS
        ids = dict.fromkeys(slot_names("tap", self._settings.slots or pods), "tap")
        plan = plan_tap(self._settings, DEFAULT_CONFIG, None)
        devices = {one: self._making(TapId(CLASSIC, one), plan) for one in ids}
        spec = CdiSpec(CLASSIC_NAME, _CLASSIC_CDI_SPEC, devices)
        return ClassicResource(CLASSIC_NAME, _CLASSIC_SOCKET, ids, specs=(spec,))

    async def _rescan_for_the_helper(self) -> None:
        """Members wait for the attribute, which a new or upgraded helper brings."""
        seen = None
        async for _ in ticks(every=_STATUS_POLL_INTERVAL):
            if (version := files.version_of(self._files.status_file)) != seen:
                seen = version
                self._node.rescan()

    async def _open_classic_route(self) -> None:
        """Allocate can't wait as Prepare does, so a new node has no ids until it can make taps."""
        path = self._files.classic_firewall
        if not await on_disk(path.exists):
            await self._wait_for_helper()
            await self._addresses.wait_until_known()
        notes = self._node.state.notes

        def write() -> None:
            with notes.locked("the classic taps' firewall"):  # two agents may run at once
                notes.write(path, self._firewall(DEFAULT_CONFIG))

        await on_disk(write)
        self._node.rescan()

    def _making(self, tap: TapId, plan: TapPlan) -> Edits:
        hook = str(self._files.hook(self._settings.hook_dir))
        socket = self._files.member_socket if plan.segment else self._files.socket
        arguments = (hook, str(socket), plan.name, tap.alias)
        return Edits(
            nodes=(DeviceNode(TUN, mode=0o666),),
            hooks=(Hook("createRuntime", hook, arguments),),
            groups=(plan.gid,),
        )

    def _mount(self, tap: TapId, plan: TapPlan) -> Mount:
        return Mount(str(self._files.home(tap) / plan.name), f"/run/taps/{plan.name}")

    def _write_facts(self, tap: TapId, plan: TapPlan, *, durable: bool) -> None:
        directory = self._files.home(tap) / plan.name
        facts = guest_facts.network_json(plan)
        files.replace(directory / guest_facts.NETWORK_JSON, facts, durable=durable)
        if not (path := directory / guest_facts.NETWORK_CONFIG).exists():  # it is the helper's now
            files.replace(path, guest_facts.network_config(plan))

    def _firewall(self, config: TapConfig) -> bytes:
        settings = self._settings
        firewall = Firewall(
            egress=config.egress or settings.egress,
            is_default=config.egress is None,
            allow_link_local=settings.allow_link_local,
            private_ranges=settings.private_ranges + settings.extra_private_ranges,
        )
        return firewall.model_dump_json(by_alias=True).encode()

    def _plan(self, grant: Grant) -> TapPlan:
        check_tap_count(grant.request, len(grant.devices))
        others = [TapPlan.from_state(state) for state in grant.states_of("tap")]
        joined = {other.segment.domain_uid for other in others if other.segment}
        networks = (
            slot
            for slot in grant.states_of("domain")
            if "index" in slot and "subnet" in slot and slot["uid"] not in joined
        )
        plan = plan_tap(self._settings, _config(grant), next(networks, None))
        check_fits_beside(plan, others)
        return plan

    async def _wait_for_helper(self) -> HelperStatus:
        """A pod that waits here starts later, where a failed hook might end it for good."""
        with waiting_for(lambda: f"a tap, because {NOT_RUNNING}", fault=True):
            while (status := await on_disk(self._files.status)) is None:  # noqa: ASYNC110
                await asyncio.sleep(_HELPER_POLL_INTERVAL)
        return status


def _config(grant: Grant) -> TapConfig:
    return grant.config(TapConfig) or DEFAULT_CONFIG


def _claimed_tap(grant: Grant) -> TapId:
    assert grant.claim
    return TapId(grant.claim.ref.uid, grant.request)
