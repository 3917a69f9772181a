"""Plays the kubelet and the container runtime for one kind."""

import asyncio
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from dra_driver.agent.config import kinds_of
from dra_driver.agent.inventory.catalog import ServedResource
from dra_driver.agent.kubelet.wire.classic_pb2 import ContainerAllocateResponse
from dra_driver.domains.directories import DomainDirectories
from dra_driver.domains.held import HeldDomains
from dra_driver.infra import files
from dra_driver.infra.schema import validate
from dra_driver.infra.state import DriverState
from dra_driver.kinds.registry import ON_BY_DEFAULT, KindConfig
from dra_driver.model.claims import ObjectRef
from dra_driver.model.devices import Device, Offer, Route
from dra_driver.model.errors import DriverError
from dra_driver.model.host import Host
from dra_driver.model.names import Json
from dra_driver.sdk.interface import Kind, Node
from dra_driver.testing.agent import HarnessHolders, InProcessAgent
from dra_driver.testing.claims import NODE_NAME, InMemoryClaims
from dra_driver.testing.host import SimulatedHost
from dra_driver.testing.runtime import Container, resolve


class KindHarness:
    """Runs a kind under the agent's own Prepare, Unprepare and Allocate, on a simulated host.

    Nothing happens between calls: the kind's `watch` does not run, and only `start`, `restart`
    and `scan` look at the host. The kind has no API server. Its errors are raised to the caller.
    """

    def __init__(self, host_root: Path | None = None) -> None:
        """Without a `host_root`, the host is a new tree that has no devices."""
        self._directory = tempfile.TemporaryDirectory(prefix="kind-")
        root = Path(self._directory.name)
        self.kubelet_dir, self.cdi_dir = root / "kubelet", root / "cdi"
        self.host = SimulatedHost(host_root or root / "host")
        if host_root is None:
            self.host.create()
        self.environ: dict[str, str] = {}  # the agent's variables
        self.held_ids: set[str] = set()  # by classic pods: `allocate` adds to it
        self._holders = HarnessHolders(lambda: self.held_ids)
        self.offer = Offer()  # from the last scan
        self._claims = InMemoryClaims()
        self._cdi_ids: dict[ObjectRef, list[str]] = {}
        self._runner = asyncio.Runner()
        self._started: InProcessAgent | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._runner.close()
        self._directory.cleanup()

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
        return self._start(self._agent.inventory.configs)

    def scan(self) -> dict[str, Device]:
        """Scan again, bring the prepared claims up to date, and return the devices by name."""
        self._agent.inventory.scan()
        first, *others = offers = self._runner.run(self._agent.settle())
        self.offer = _combined(offers) if others else first
        self._agent.rebuild_claims()
        return {device.name: device for device in self.offer.devices}

    @property
    def kind(self) -> Kind:
        """The running instance. For a list of entries, it is the first entry's."""
        return next(iter(self._agent.inventory.kinds.values()))

    # The DRA route

    def claim(
        self, *devices: str, parameters: Json | None = None, admin_access: bool = False
    ) -> ObjectRef:
        """Make a claim with one request, and allocate these devices to it.

        The opaque parameters need their `kind`. Their `apiVersion` is the driver's by default.
        """
        configs = self._agent.inventory.configs.values()
        if not admin_access and not any(config.settings.serves(Route.DRA) for config in configs):
            raise DriverError('the kind is not offered to claims: start it with {"serve": "dra"}')
        return self._claims.allocate(self._agent.driver, devices, parameters, admin_access)

    def prepare(self, claim: ObjectRef, timeout: float = 10.0) -> Container:
        """Prepare the claim, and return what its container gets."""
        devices = self._runner.run(self._agent.preparer.prepare(claim, timeout))
        self._cdi_ids[claim] = [device.cdi_id for device in devices]
        return self.container(claim)

    def container(self, claim: ObjectRef) -> Container:
        """Return what a container would get from a prepared claim now, with no further Prepare."""
        return resolve(self.cdi_dir, self._cdi_ids[claim])

    def unprepare(self, claim: ObjectRef) -> None:
        self._runner.run(self._agent.unpreparer.unprepare(claim.uid))

    def has_traces_of(self, claim: ObjectRef) -> bool:
        """Whether the node has a record, a CDI spec or a hold for the claim."""
        return claim.uid in self._agent.store.claim_uids()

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
        _add_plain_edits(container, reply)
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
    def _agent(self) -> InProcessAgent:
        if self._started is None:
            raise DriverError("no kind is running: call start first")
        return self._started

    def _start(self, configs: Mapping[str, KindConfig]) -> dict[str, Device]:
        files.remove(self.cdi_dir)
        self._started = self._runner.run(self._new_agent(configs))
        devices = self.scan()
        self._runner.run(self._agent.finish_pending_unprepares())
        return devices

    async def _new_agent(self, configs: Mapping[str, KindConfig]) -> InProcessAgent:
        """This is a coroutine because the agent makes its kinds on the running loop."""
        [driver] = {config.kind.driver for config in configs.values()}
        directories = DomainDirectories(DriverState(self.kubelet_dir))
        node = Node(
            name=NODE_NAME,
            host=Host(self.host.root),  # without the methods that only a simulated host has
            environ=self.environ,
            state=DriverState(self.kubelet_dir, driver),
            domains=HeldDomains(None, directories),
            api=None,
            own=None,
            rescan=lambda: None,
            classic_ids_held=lambda resource: self.held_ids,
            classic_checkpoint=self._holders.held,
            classic_dir=self.kubelet_dir / "device-plugins",
        )
        return InProcessAgent(driver, configs, node, self._claims, self.cdi_dir, self._holders)


def _combined(offers: list[Offer]) -> Offer:
    return Offer(
        devices=tuple(device for offer in offers for device in offer.devices),
        classic=tuple(resource for offer in offers for resource in offer.classic),
        note="; ".join(offer.note for offer in offers if offer.note),
        withheld={name: why for offer in offers for name, why in offer.withheld.items()},
        ready=all(offer.ready for offer in offers),
    )


def _add_plain_edits(container: Container, reply: ContainerAllocateResponse) -> None:
    """Where the reply and a CDI spec name the same thing, the runtime takes the spec's."""
    container.env = dict(reply.envs) | container.env
    for node in reply.devices:
        fields = {"path": node.container_path, "permissions": node.permissions}
        if node.host_path != node.container_path:
            fields["hostPath"] = node.host_path
        container.nodes.setdefault(node.container_path, fields)
    for mount in reply.mounts:
        paths = {"hostPath": mount.host_path, "containerPath": mount.container_path}
        options = ["ro" if mount.read_only else "rw"]
        container.mounts.setdefault(mount.container_path, {**paths, "options": options})
