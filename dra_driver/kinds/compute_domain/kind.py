import asyncio
from contextlib import suppress
from functools import partial
from pathlib import Path

from dra_driver.cluster.api import patiently
from dra_driver.cluster.resources import NODES, Resource
from dra_driver.concurrency.signals import Signal, ticks
from dra_driver.concurrency.tasks import waiting_for
from dra_driver.concurrency.threads import on_disk
from dra_driver.domains.types import DomainType
from dra_driver.kinds.compute_domain import predecessor
from dra_driver.kinds.compute_domain.fabric import CHANNELS, Fabric, read_fabric
from dra_driver.kinds.compute_domain.label import LABEL, MARKER, NodeLabel
from dra_driver.kinds.compute_domain.settings import (
    ComputeDomainChannelConfig,
    ComputeDomainDaemonConfig,
    ComputeDomainSettings,
)
from dra_driver.kinds.interface import Grant, Kind, Node, State
from dra_driver.kinds.nvidia.roots import Roots
from dra_driver.kinds.nvidia.toolkit import Toolkit, ToolkitError, ToolkitOptions
from dra_driver.model.claims import Claim, ObjectRef
from dra_driver.model.devices import Device, Offer
from dra_driver.model.edits import WRITABLE, Edits, Mount, merged
from dra_driver.model.errors import ClaimError, DriverError
from dra_driver.model.names import Json
from dra_driver.storage import files

COMPUTE_DOMAINS = Resource("resource.nvidia.com", "computedomains", "v1beta1")

_CHANNEL_HOLD = "channel."
_TEMPLATE_NAMES = ("config.tmpl.cfg", "imexd.cfg.tmpl")  # the daemon's releases differ
_UNLABEL_PATIENCE = 2.0
_RECHECK_LABEL = 30.0

# Not held alone: a daemon's replacement may overlap with it, and the label keeps the channel to
# one domain at a time.
_CHANNEL, _DAEMON = (
    Device(f"{name}-0", f"compute-domain-{name}", {"type": name, "id": 0}, held_alone=False)
    for name in ("channel", "daemon")
)


class ComputeDomainKind(Kind):
    """Its state: the ComputeDomain's `namespace`, `name` and `uid`."""

    settings_schema = ComputeDomainSettings
    parameter_schemas = (ComputeDomainChannelConfig, ComputeDomainDaemonConfig)
    driver = "compute-domain.nvidia.com"
    rights = (
        *((COMPUTE_DOMAINS, verb) for verb in ("get", "list", "watch")),
        *((NODES, verb) for verb in ("get", "patch")),
    )

    def __init__(self, settings: ComputeDomainSettings, node: Node) -> None:
        self._settings, self._node = settings, node
        self._fabric = Fabric()
        self._toolkit, self._driver_files = Toolkit(), Edits()
        self._released = Signal()
        self._type = DomainType(COMPUTE_DOMAINS, node.state.holds, self._render)
        node.domains.register(self._type)
        self._label = None
        if node.api and node.own:
            marker, locks = node.state.root / MARKER, node.state.locks
            self._label = NodeLabel(node.api, node.own, marker, locks, self._channel_domains)

    def scan(self) -> Offer:
        if self._label is None:
            return Offer(note="ComputeDomains need an API server")
        if objection := predecessor.objection(self._node.state.plugins / self.driver):
            return Offer(note=f"not starting: {objection}")
        self._fabric = read_fabric(self._node.host, self._settings.driver_root)
        note = self._fabric.summary
        try:
            self._driver_files = self._find_driver_files()
        except ToolkitError as error:
            note += f"; the daemon will lack nvidia-imex: {error}"
        return Offer((_CHANNEL, _DAEMON), note=note, revision=(self._fabric, self._driver_files))

    async def watch(self) -> None:
        if self._label and self._node.own:
            async for _ in ticks(self._released, self._node.own.changes, every=_RECHECK_LABEL):
                if not await self._label.looks_right():
                    await self._label.reconcile()

    async def prepare(self, grant: Grant) -> State:
        assert grant.claim
        if len(grant.devices) > 1:
            raise ClaimError("one request got both the channel and the daemon: ask for one")
        if grant.state:
            return grant.state
        if _is_channel(grant):
            return vars(await self._prepare_channel(grant.claim, grant))
        return vars(await self._prepare_daemon(grant.claim, grant))

    def restore(self, grant: Grant) -> None:
        assert grant.claim
        domain, domains = ObjectRef(**grant.state), self._node.domains
        domains.hold(self._type, domain, grant.claim.ref.uid)
        if _is_channel(grant):
            self._hold_channel(domain, grant.claim)
        else:
            with domains.directories.locked(domain.uid):
                self._render({}, domains.directories.path(domain.uid))

    def edits(self, device: Device, grant: Grant) -> Edits:
        if _is_channel(grant):
            config = grant.config(ComputeDomainChannelConfig)
            count = CHANNELS if config and config.allocation_mode == "All" else 1
            return Edits(nodes=self._fabric.channel_nodes(count))
        domain = ObjectRef(**grant.state)
        directory = str(self._node.domains.directories.path(domain.uid))
        mount = Mount(directory, self._settings.daemon_config_dir, WRITABLE)
        env = {
            "CLIQUE_ID": self._fabric.clique or "",
            "COMPUTE_DOMAIN_UUID": domain.uid,
            "COMPUTE_DOMAIN_NAME": domain.name,
            "COMPUTE_DOMAIN_NAMESPACE": domain.namespace,
        }
        return merged([self._driver_files, Edits(self._fabric.daemon_nodes(), (mount,), env=env)])

    async def unprepare(self, claim_uid: str) -> None:
        """The directory stays until the domain is deleted: a replacement pod may have it."""
        self._node.domains.released()
        with suppress(DriverError, TimeoutError):
            async with asyncio.timeout(_UNLABEL_PATIENCE):
                if self._label and not await self._label.looks_right():
                    await self._label.reconcile()
        self._released.notify()  # if that failed, `watch` keeps at it

    def _find_driver_files(self) -> Edits:
        """NVIDIA's daemon runs the host's own nvidia-imex, on all of the GPUs."""
        if not self._fabric.clique:
            return Edits()
        host, root = self._node.host, self._settings.driver_root
        roots = Roots(host, root, root, host.path(root), host.path("/sys"))
        options = ToolkitOptions(self._settings.nvidia_cdi_hook_path)
        return self._toolkit.spec(options, roots, self._fabric.driver).edits_for(())

    async def _prepare_channel(self, claim: Claim, grant: Grant) -> ObjectRef:
        config = grant.config(ComputeDomainChannelConfig)
        if config is None:
            raise ClaimError(_missing("ComputeDomainChannelConfig"))
        found = await self._find(config.domain_id, claim.ref.namespace)
        domain = ObjectRef.of(found)
        self._fabric.channel_nodes(1)  # before the label, which starts a pod
        await self._expect_label(domain, or_none=True)
        await self._node.domains.join(self._type, found, claim.ref.uid)
        await on_disk(self._hold_channel, domain, claim)
        await self._expect_label(domain)
        what = f'node "{self._node.name}" to be Ready in ComputeDomain {domain}: see its daemon pod'
        with waiting_for(lambda: what):
            await self._node.domains.wait(self._type, domain, self._is_ready_here)
        return domain

    async def _prepare_daemon(self, claim: Claim, grant: Grant) -> ObjectRef:
        config, allowed = grant.config(ComputeDomainDaemonConfig), self._settings.daemon_namespaces
        if config is None:
            raise ClaimError(_missing("ComputeDomainDaemonConfig"))
        if allowed is not None and claim.ref.namespace not in allowed:
            raise ClaimError(
                f'namespace "{claim.ref.namespace}" is not in this node\'s daemonNamespaces: '
                "only NVIDIA's controller makes daemon claims"
            )
        # The daemon's pod is in the namespace of NVIDIA's controller, not in the domain's.
        found = await self._find(config.domain_id, namespace="")
        await self._node.domains.join(self._type, found, claim.ref.uid)
        return ObjectRef.of(found)

    async def _find(self, uid: str, namespace: str) -> Json:
        found = await patiently(partial(self._node.domains.find, self._type, uid, namespace))
        if found is None:
            where = f' in namespace "{namespace}"' if namespace else ""
            raise ClaimError(
                f"ComputeDomain with UID {uid} not found{where}: use the claim template of one "
                "that exists; a pod can't use another namespace's domain"
            )
        return found

    async def _expect_label(self, domain: ObjectRef, *, or_none: bool = False) -> None:
        assert self._label
        value = await patiently(self._label.reconcile)
        if value != domain.uid and not (or_none and value is None):
            raise ClaimError(
                f'node "{self._node.name}" has the label {LABEL}={value}, so it is in another '
                f"ComputeDomain than {domain}: wait until that domain's pods have left the node"
            )

    def _is_ready_here(self, domain: Json) -> bool:
        nodes = (domain.get("status") or {}).get("nodes") or []
        return any((n.get("name"), n.get("status")) == (self._node.name, "Ready") for n in nodes)

    def _hold_channel(self, domain: ObjectRef, claim: Claim) -> None:
        self._node.state.holds.share(_CHANNEL_HOLD + domain.uid, claim.ref.uid, durable=True)

    def _channel_domains(self) -> list[str]:
        return [k.removeprefix(_CHANNEL_HOLD) for k in self._node.state.holds.keys(_CHANNEL_HOLD)]

    def _render(self, domain: Json, directory: Path) -> None:
        for name in _TEMPLATE_NAMES:
            files.replace(directory / name, self._settings.imex_config_template().encode())


def _is_channel(grant: Grant) -> bool:
    return grant.devices[0].name == _CHANNEL.name


def _missing(kind: str) -> str:
    return (
        "the claim must name its ComputeDomain: add the opaque parameters "
        f"{{apiVersion: resource.nvidia.com/v1beta1, kind: {kind}, domainID: UID}}"
    )
