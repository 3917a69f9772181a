"""The kind that serves NVIDIA's two claims, in place of NVIDIA's own kubelet plugin."""

import json
from dataclasses import asdict
from pathlib import Path

from dra_driver.kinds.nvidia.compute_domain.channel import ChannelClaims
from dra_driver.kinds.nvidia.compute_domain.daemon import DaemonClaims, write_configs
from dra_driver.kinds.nvidia.compute_domain.fabric import Fabric, read_fabric
from dra_driver.kinds.nvidia.compute_domain.settings import (
    COMPUTE_DOMAINS,
    DESCRIPTION,
    NVIDIA_DRIVER,
    ComputeDomainChannelConfig,
    ComputeDomainDaemonConfig,
    ComputeDomainSettings,
)
from dra_driver.kinds.nvidia.toolkit import ToolkitError
from dra_driver.sdk import (
    Device,
    Edits,
    Grant,
    Host,
    Kind,
    Node,
    ObjectRef,
    Offer,
    State,
    TenantError,
    merged,
)
from dra_driver.sdk.cluster import NODES, Json
from dra_driver.sdk.domains import DomainType
from dra_driver.sdk.hardware import read_optional
from dra_driver.sdk.runtime import files

# Not held alone: a daemon's replacement may overlap with it, and the label keeps the channel to
# one domain at a time.
_CHANNEL, _DAEMON = (
    Device(f"{name}-0", f"compute-domain-{name}", {"type": name, "id": 0}, held_alone=False)
    for name in ("channel", "daemon")
)


class ComputeDomainKind(Kind):
    """Its state: the ComputeDomain's `namespace`, `name` and `uid`."""

    description = DESCRIPTION
    settings_schema = ComputeDomainSettings
    parameter_schemas = (ComputeDomainChannelConfig, ComputeDomainDaemonConfig)
    driver = NVIDIA_DRIVER
    rights = (
        *((COMPUTE_DOMAINS, verb) for verb in ("get", "list", "watch")),
        *((NODES, verb) for verb in ("get", "patch")),
    )

    def __init__(self, settings: ComputeDomainSettings, node: Node) -> None:
        self._settings, self._node = settings, node
        self._fabric, self._driver_files = Fabric(), Edits()
        self._type = DomainType(
            COMPUTE_DOMAINS,
            node.state.holds,
            render=lambda domain, directory: write_configs(settings, directory),
        )
        node.domains.register(self._type)
        self._channels = ChannelClaims(node, self._type)
        self._daemons = DaemonClaims(settings, node, self._type)

    def scan(self) -> Offer:
        if not (self._node.api and self._node.own):
            return Offer(note="ComputeDomains need an API server")
        directory = self._node.state.plugins / self.driver
        if objection := objection_to_starting(directory, self._node.host):
            return Offer(note=f"not starting: {objection}")
        self._fabric = read_fabric(self._node.host, self._settings.driver_root)
        note = self._fabric.summary
        try:
            self._driver_files = self._daemons.find_driver_files(self._fabric)
        except ToolkitError as error:
            self._driver_files = Edits()
            note += f"; the daemon will lack nvidia-imex: {error}"
        return Offer((_CHANNEL, _DAEMON), note=note, revision=(self._fabric, self._driver_files))

    async def watch(self) -> None:
        await self._channels.keep_label()

    async def prepare(self, grant: Grant) -> State:
        assert grant.claim
        if len(grant.devices) > 1:
            raise TenantError("one request got both the channel and the daemon: ask for one")
        if grant.state:
            return grant.state
        if _is_channel(grant):
            return asdict(await self._channels.prepare(grant, grant.claim.ref, self._fabric))
        return asdict(await self._daemons.prepare(grant, grant.claim.ref))

    def restore(self, grant: Grant) -> None:
        assert grant.claim
        domain = ObjectRef(**grant.state)
        self._node.domains.hold(self._type, domain, grant.claim.ref.uid)
        if _is_channel(grant):
            self._channels.hold(domain, grant.claim.ref)
        else:
            self._daemons.restore(domain)

    def edits(self, device: Device, grant: Grant) -> Edits:
        if _is_channel(grant):
            return self._channels.edits(grant, self._fabric)
        domain = ObjectRef(**grant.state)
        return merged([self._driver_files, self._daemons.edits(domain, self._fabric)])

    async def unprepare(self, claim_uid: str) -> None:
        self._node.domains.released()
        await self._channels.released()


def _is_channel(grant: Grant) -> bool:
    return grant.devices[0].name == _CHANNEL.name


def objection_to_starting(directory: Path, host: Host) -> str | None:
    """Say why NVIDIA's own plugin, whose directory this is, is not done with this node yet.

    The kubelet sends every call to the plugin that registered last, and only NVIDIA's can unprepare
    what NVIDIA's prepared.
    """
    checkpoint = directory / "checkpoint.json"
    boot_id = read_optional(host.path("/proc/sys/kernel/random/boot_id"))
    way_out = "if no pod here uses a ComputeDomain, delete it"
    try:
        claims = _count_claims(json.loads(checkpoint.read_bytes()), boot_id)
    except FileNotFoundError:
        claims = 0
    except (OSError, ValueError, AttributeError, TypeError, RecursionError):
        return f"{checkpoint} can't be read: {way_out}"
    if claims:
        return (
            f"NVIDIA's plugin still has {claims} claims prepared in {checkpoint}: keep it running "
            f"until their pods are gone. If it has been removed, the file is stale: {way_out}"
        )
    if live := [path for path in directory.glob("*.sock") if files.is_listening(path)]:
        return f"NVIDIA's plugin still answers on {live[0]}: remove it from this node"
    return None


def _count_claims(checkpoint: Json, boot_id: str | None) -> int:
    """Those that NVIDIA's plugin would have to unprepare. Beside a `v2`, `v1` is only a copy."""
    if (current := checkpoint.get("v2")) is None:
        return len((checkpoint.get("v1") or {}).get("preparedClaims") or {})
    written_in = current.get("nodeBootID")
    if written_in and boot_id and written_in != boot_id:
        return 0  # that plugin discards the checkpoint of an earlier boot too
    # An aborted claim has been undone. Its entry only keeps a late retry from preparing it again.
    claims = (current.get("preparedClaims") or {}).values()
    return sum(claim.get("checkpointState") != "PrepareAborted" for claim in claims)
