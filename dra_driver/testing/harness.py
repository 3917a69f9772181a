"""One kind under the agent's own parts, which a test drives one call at a time.

The harness stands where the agent's sockets and background loops would. Claims come from the
stand-in API server, and containers from the stand-in runtime.
"""

import asyncio
import itertools
import logging
import tempfile
import threading
from collections.abc import Collection, Coroutine, Iterator, Mapping
from contextlib import AsyncExitStack, ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self, TypeVar

from dra_driver.agent.claims.node_claims import NodeClaims
from dra_driver.agent.classic.answers import ClassicAnswers
from dra_driver.agent.classic.holders import ClassicHolders, Holder
from dra_driver.agent.config import DriverConfig, kinds_of
from dra_driver.agent.instance import Instance
from dra_driver.agent.inventory.catalog import ServedResource
from dra_driver.agent.offering import Offering
from dra_driver.agent.routes.ledger_keeper import ANY
from dra_driver.infra import files
from dra_driver.infra.schema import validate
from dra_driver.infra.state import DriverState
from dra_driver.kinds.registry import ON_BY_DEFAULT, KindConfig
from dra_driver.kube.api import Api
from dra_driver.kube.connection import connect
from dra_driver.model.claims import ObjectRef
from dra_driver.model.devices import Device, Offer, Route
from dra_driver.model.errors import DriverError
from dra_driver.model.names import API_VERSION, Json
from dra_driver.sdk.interface import Kind
from dra_driver.testing.api_server import ApiServer
from dra_driver.testing.host import SimulatedHost
from dra_driver.testing.runtime import Container, resolve

T = TypeVar("T")
log = logging.getLogger(__name__)

_NODE_NAME = "node"


class KindHarness:
    """Runs a kind under the agent's own Prepare, Unprepare and Allocate, on a simulated host.

    Nothing happens between calls: the kind's `watch` does not run, and only `start`, `restart`
    and `scan` look at the host. The kind has no API server. Its errors are raised to the caller.
    """

    def __init__(self, host_root: Path | None = None) -> None:
        """Without a `host_root`, the host is a new tree that has no devices."""
        self._stack = stack = ExitStack()
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kind-")))
        self.kubelet_dir, self.cdi_dir = root / "kubelet", root / "cdi"
        self.host = SimulatedHost(host_root or root / "host")
        if host_root is None:
            self.host.create()
        self.environ: dict[str, str] = {}  # the agent's variables
        self.held_ids: set[str] = set()  # by classic pods: `allocate` adds to it
        self.offer = Offer()  # from the last scan
        self._holders = _HeldIds(self)
        self._cdi_ids: dict[ObjectRef, list[str]] = {}
        self._numbers = itertools.count()
        self._started: _Life | None = None
        self._client = stack.enter_context(ApiServer()).client
        self._kubeconfig = root / "kubeconfig"
        self._client.write_kubeconfig(self._kubeconfig)
        self._loop = stack.enter_context(_loop_in_a_thread())
        self._life_stack = AsyncExitStack()
        stack.callback(lambda: self._run(self._life_stack.aclose()))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def start(self, kind: str | type[Kind], settings: object = None) -> dict[str, Device]:
        """Start the agent with one kind on, and return its devices by name.

        The kind is its key under `kinds:`, or its class, and the settings are as in the config
        file. A second call is a restart with new settings.
        """
        if isinstance(kind, str):
            others_off = {key: {"enabled": False} for key in ON_BY_DEFAULT}
            configs = kinds_of({"kinds": others_off | {kind: settings}}, self.environ)
            configs = {key: on for key, on in configs.items() if key.partition(".")[0] == kind}
        else:
            validated = validate(kind.settings_schema, settings or {})
            validated = validated.with_variables(validated.variables, self.environ)
            configs = {kind.__name__: KindConfig(kind, validated)}
        if not configs:
            raise DriverError(f"these settings turn {kind} off, so there is nothing to test")
        return self._start(configs)

    def restart(self) -> dict[str, Device]:
        """Keep only the host and the state directory, and return the new agent's devices.

        The CDI specs are lost, as in a reboot, and are rebuilt from the records. Each Unprepare
        that had failed is tried once more.
        """
        return self._start(self._agent.kinds)

    def scan(self) -> dict[str, Device]:
        """Scan again, bring the prepared claims up to date, and return the devices by name."""
        first, *others = offers = self._run(self._agent.scan())
        self.offer = _combined(offers) if others else first
        self._agent.rebuild_claims()
        return {device.name: device for device in self.offer.devices}

    @property
    def kind(self) -> Kind:
        """The running instance. For a list of entries, it is the first entry's."""
        return self._agent.inventory.statuses[0].kind

    # The DRA route

    def claim(
        self, *devices: str, parameters: Json | None = None, admin_access: bool = False
    ) -> ObjectRef:
        """Make a claim with one request, and allocate these devices to it.

        The opaque parameters need their `kind`. Their `apiVersion` is the driver's by default.
        """
        configs = self._agent.kinds.values()
        if not admin_access and not any(config.settings.serves(Route.DRA) for config in configs):
            raise DriverError('the kind is not offered to claims: start it with {"serve": "dra"}')
        metadata = {"namespace": "default", "name": f"claim-{next(self._numbers)}"}
        claim = self._client.create_claim(metadata, ["devices"])
        results = [{"device": device, "adminAccess": admin_access} for device in devices]
        opaque = [{"apiVersion": API_VERSION} | parameters] if parameters else []
        self._client.allocate(claim, _NODE_NAME, {"devices": results}, opaque, self._agent.driver)
        return ObjectRef(uid=claim["metadata"]["uid"], **metadata)

    def prepare(self, claim: ObjectRef, timeout: float = 10.0) -> Container:
        """Prepare the claim, and return what its container gets."""
        devices = self._run(self._agent.claims.preparer.prepare(claim, timeout))
        self._cdi_ids[claim] = [device.cdi_id for device in devices]
        return self.container(claim)

    def container(self, claim: ObjectRef) -> Container:
        """Return what a container would get from a prepared claim now, with no further Prepare."""
        return resolve(self.cdi_dir, self._cdi_ids[claim])

    def unprepare(self, claim: ObjectRef) -> None:
        self._run(self._agent.claims.unpreparer.unprepare(claim.uid))

    def has_traces_of(self, claim: ObjectRef) -> bool:
        """Whether the node has a record, a CDI spec or a hold for the claim."""
        return claim.uid in self._agent.claims.store.claim_uids()

    # The classic route

    def allocate(self, *ids: str, resource: str | None = None) -> Container:
        """Answer Allocate, and return what the container gets from a runtime with CDI.

        The resource needs naming only if several have these ids.
        """
        entry = self._classic_entry(ids, resource)
        reply = self._agent.classic.allocate(entry, list(ids))
        self._agent.classic.write_specs(entry)
        self.held_ids.update(ids)
        self._holders.resources |= dict.fromkeys(ids, entry.resource.name)
        container = resolve(self.cdi_dir, (device.name for device in reply.cdi_devices))
        container.apply_plain(reply)
        return container

    def _classic_entry(self, ids: tuple[str, ...], resource: str | None) -> ServedResource:
        served = self._agent.inventory.catalog.classic
        matching = [
            entry
            for name, entry in served.items()
            if name == resource or (resource is None and entry.resource.ids.keys() >= {*ids})
        ]
        if len(matching) != 1:
            raise DriverError(
                f"{len(matching)} classic resources match {resource or list(ids)}: "
                f"name one of those that are served, which are {list(served)}"
            )
        return matching[0]

    @property
    def _agent(self) -> "_Life":
        if self._started is None:
            raise DriverError("no kind is running: call start first")
        return self._started

    def _start(self, kinds: Mapping[str, KindConfig]) -> dict[str, Device]:
        files.remove(self.cdi_dir)
        self._started = self._run(self._new_life(kinds))
        devices = self.scan()
        self._run(self._agent.finish_pending_unprepares())
        return devices

    async def _new_life(self, kinds: Mapping[str, KindConfig]) -> "_Life":
        await self._life_stack.aclose()
        api = await self._life_stack.enter_async_context(connect(str(self._kubeconfig), {}))
        assert api
        instance = Instance(DriverState(self.kubelet_dir).locks)
        self._life_stack.callback(instance.close)
        config = DriverConfig.model_construct(
            node_name=_NODE_NAME,
            host_root=self.host.root,
            kubelet_dir=self.kubelet_dir,
            cdi_dir=self.cdi_dir,
        )
        offering = Offering(config, self.environ, None, instance, self._holders)
        return _Life(config, kinds, offering, api)

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()


class _Life:
    """What a restart replaces."""

    def __init__(
        self, config: DriverConfig, kinds: Mapping[str, KindConfig], offering: Offering, api: Api
    ) -> None:
        self.kinds, self._offering, self.inventory = kinds, offering, offering.inventory
        [self.driver] = {kind.kind.driver for kind in kinds.values()}
        self.claims = NodeClaims(self.driver, config, api, offering.keeper, offering.host_paths)
        self.classic = ClassicAnswers(config.cdi_dir, offering.host_paths)
        self.inventory.configure(kinds, config.rescan_interval)

    async def scan(self) -> list[Offer]:
        statuses = await self._offering.look()
        for status in filter(None, map(self.inventory.scanned, self.kinds)):
            if status.failed:
                raise status.error or DriverError(status.offer.note)
        return [status.offer for status in statuses]

    def rebuild_claims(self) -> None:
        """The agent's own rebuild would only log a bug in the kind."""
        for uid in self.claims.store.claim_uids():
            try:
                self.claims.store.rebuild(uid, self.claims.planner.plan)
            except DriverError as error:
                log.warning("can't rebuild claim %s: %s", uid, error)

    async def finish_pending_unprepares(self) -> None:
        for uid in self.claims.store.records.unpreparing_uids():
            try:
                await self.claims.unpreparer.finish_pending(uid)
            except DriverError as error:
                log.warning("can't finish unpreparing claim %s: %s", uid, error)


class _HeldIds(ClassicHolders):
    """Answers for the kubelet, from the ids that a test says pods hold."""

    def __init__(self, harness: KindHarness) -> None:
        self.resources: dict[str, str] = {}  # by id, for those that Allocate was called for
        self._harness = harness

    async def listed(self, resources: Collection[str] | None = None) -> list[Holder]:
        ids = sorted(self._harness.held_ids)
        return [Holder("default/pod", self.resources.get(one, ANY), (one,)) for one in ids]

    checkpointed = listed


@contextmanager
def _loop_in_a_thread() -> Iterator[asyncio.AbstractEventLoop]:
    """A test may call its kind directly, and what the kind then asks of its Node needs the loop."""
    loop, stop = asyncio.new_event_loop(), asyncio.Event()

    def run() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(stop.wait())

    thread = threading.Thread(target=run, name="harness", daemon=True)
    thread.start()
    try:
        yield loop
    finally:
        loop.call_soon_threadsafe(stop.set)
        thread.join()


def _combined(offers: list[Offer]) -> Offer:
    return Offer(
        devices=tuple(device for offer in offers for device in offer.devices),
        classic=tuple(resource for offer in offers for resource in offer.classic),
        note="; ".join(offer.note for offer in offers if offer.note),
        withheld={name: why for offer in offers for name, why in offer.withheld.items()},
        ready=all(offer.ready for offer in offers),
    )
