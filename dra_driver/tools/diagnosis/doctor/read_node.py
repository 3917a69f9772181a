"""Gathers what this machine shows of itself as a node. It changes nothing."""

import asyncio
import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import aiohttp

from dra_driver.agent.cdi import device_hook
from dra_driver.agent.claims.records import StoredClaim, stored_claims
from dra_driver.agent.classic.holders import ClassicHolders
from dra_driver.agent.classic.plugin import listener, rival_of
from dra_driver.agent.config import Config, DriverConfig
from dra_driver.agent.kubelet.pod_resources import PodResources
from dra_driver.agent.kubelet.rpc import RpcError, call
from dra_driver.agent.kubelet.wire import registration_pb2 as wire
from dra_driver.domains.directories import HOLD_PREFIX
from dra_driver.infra.files import is_listening
from dra_driver.infra.process_config import split_address
from dra_driver.infra.state import DriverState
from dra_driver.kube.objects.core import NodeInfo
from dra_driver.kube.objects.workloads import PodTemplate
from dra_driver.model.devices import ClassicResource, Route
from dra_driver.model.host import Host
from dra_driver.sdk.diagnosis import CannotTellError
from dra_driver.sdk.interface import Grant
from dra_driver.tools.diagnosis.doctor.facts import (
    CONFINED,
    DEFAULT_ROOT,
    UNCONFINED,
    ClosedDevice,
    Fact,
    Kubelet,
    NodeFacts,
    Rival,
    Scan,
    Selinux,
    pool_of,
)
from dra_driver.tools.diagnosis.doctor.host import host_processes, processes, resolve
from dra_driver.tools.diagnosis.doctor.runtime import Cdi, find_cdi
from dra_driver.tools.diagnosis.installation import config_of
from dra_driver.tools.diagnosis.reader import Reader, Report
from dra_driver.tools.diagnosis.snapshot import Snapshot
from dra_driver.tools.diagnosis.survey import survey

USUAL_ROOTS = (DEFAULT_ROOT, "/var/lib/k0s/kubelet", "/var/snap/microk8s/common/var/lib/kubelet")

_PLUGIN_DEADLINE = 5.0
_AGENT_DEADLINE = aiohttp.ClientTimeout(total=10)
_ENFORCE = "/sys/fs/selinux/enforce"


async def read_node(
    config: Config,
    environ: Mapping[str, str],
    reader: Reader | None,
    snapshot: Snapshot,
    *,
    configured: bool,
) -> NodeFacts:
    """Unless `configured` by a file, it takes the kinds from this node's agent, if it sees one."""
    pods = [pool.spec.template for it in snapshot.agents if (pool := pool_of(snapshot, it))]
    theirs = next((it for it in map(config_of, pods) if not it.fault), None)
    if theirs and not configured:
        config, environ = replace(config, kinds=theirs.kinds), theirs.environ
    agent, host = config.agent, Host(config.agent.host_root)
    state = DriverState(agent.kubelet_dir)
    info = next((node.status.node_info for node in snapshot.nodes), NodeInfo())
    hook = device_hook(agent.kubelet_dir)
    statuses, cdi = await asyncio.gather(
        survey(config, environ, reader.api if reader else None),
        find_cdi(host, info),
    )
    scan = Scan(statuses)
    return NodeFacts(
        config=config,
        knows_kinds=configured or theirs is not None,
        scan=scan,
        runtime=info.container_runtime_version,
        cdi=cdi,
        device_hook_fault=Fact.of(hook.fault),
        has_device_hook=Fact.of(hook.path.exists),
        # An agent holds a lock for as long as it runs, even one that has no socket to serve.
        has_agent=Fact.of(state.locks.any_held),
        kubelet=Fact.of(lambda: _kubelet(agent, host, scan)),
        rivals=await Fact.awaited(_rivals(agent, scan)),
        ignored_cdi_dir=Fact.of(lambda: _ignored_cdi_dir(agent, host, cdi, pods)),
        closed_devices=Fact.of(lambda: [*_closed_devices(host, scan, cdi)]),
        claims=Fact.of(lambda: _claims(agent.kubelet_dir)),
        selinux=Fact.of(lambda: _selinux(host, state)),
    )


async def ask_own_agent(agent: DriverConfig, key: str) -> dict[str, Report]:
    """Return the report of the agent on `--http-address`, by its node, unless it is silent."""
    host, port = split_address(agent.http_address)
    if not host or host in ("0.0.0.0", "::"):
        host = "localhost"
    url = f"http://[{host}]:{port}/status" if ":" in host else f"http://{host}:{port}/status"
    with suppress(aiohttp.ClientError, TimeoutError, ValueError):
        async with aiohttp.request(
            "GET", url, params={"key": key}, timeout=_AGENT_DEADLINE
        ) as response:
            return {agent.node_name: Report.of(await response.json())}
    return {}


def _kubelet(agent: DriverConfig, host: Host, scan: Scan) -> Kubelet:
    root, classic = agent.kubelet_dir, agent.classic_dir / "kubelet.sock"
    confirmed, answers_classic = is_listening(PodResources(root).socket), is_listening(classic)
    if not confirmed:
        _require_access(PodResources(root).socket)
    elif scan.classic and not answers_classic:
        _require_access(classic)
    actual = None if confirmed else _actual_root(host)
    return Kubelet(
        confirms_root=confirmed,
        other_root=actual if actual and root not in (host.path(actual), Path(actual)) else None,
        has_registry=(root / "plugins_registry").is_dir(),
        classic_socket=classic,
        answers_classic=answers_classic,
    )


def _require_access(socket: Path) -> None:
    """A socket that we may not connect to says nothing about the kubelet."""
    with suppress(FileNotFoundError, NotADirectoryError):
        socket.stat()  # raises if a directory above it is closed to us
        if not os.access(socket, os.W_OK):
            raise PermissionError(f"this user may not connect to {socket}")


def _actual_root(host: Host) -> str | None:
    for root in USUAL_ROOTS:
        if is_listening(PodResources(host.path(root)).socket):
            return root
    kubelets = host_processes(host, "kubelet")
    return next((kubelet.flag("--root-dir") or DEFAULT_ROOT for kubelet in kubelets), None)


async def _rivals(agent: DriverConfig, scan: Scan) -> list[Rival]:
    found = [await _classic_rival(agent, resource) for resource in _contested(scan)]
    sockets = sorted((agent.kubelet_dir / "plugins_registry").glob("[!.]*"))
    others = (path for path in sockets if listener(path) == "other")
    found += await asyncio.gather(*(_dra_rival(path, scan.drivers) for path in others))
    return [rival for rival in found if rival]


def _contested(scan: Scan) -> list[ClassicResource]:
    """An exclusive kind waits for the plugin that it replaces even if it serves only claims."""
    waiting = (kind for kind in scan.kinds if kind.withheld and kind.withheld.rival)
    gated = (kind for kind in scan.kinds if kind.settings.one_route and kind.offered_on(Route.DRA))
    unserved = [resource for kind in (*waiting, *gated) for resource in kind.offer.classic]
    return [resource for _, resource in scan.classic] + unserved


async def _classic_rival(agent: DriverConfig, resource: ClassicResource) -> Rival | None:
    serving = listener(agent.classic_dir / resource.socket) == "ours"
    if socket := rival_of(resource, agent.classic_dir, serving=serving):
        return Rival(Route.CLASSIC, resource.name, socket)
    if serving:
        # A plugin on an unknown socket shows only in the ids that the kubelet has for the name.
        ids = await ClassicHolders(agent.kubelet_dir, agent.classic_dir).registered(resource.name)
        if ids and ids.isdisjoint(resource.ids):
            return Rival(Route.CLASSIC, resource.name, ids=ids)
    return None


async def _dra_rival(socket: Path, drivers: set[str]) -> Rival | None:
    service = wire.DESCRIPTOR.services_by_name["Registration"]
    with suppress(RpcError):
        info = await call(socket, service, "GetInfo", wire.InfoRequest(), _PLUGIN_DEADLINE)
        if info.type == "DRAPlugin" and info.name in drivers:
            return Rival(Route.DRA, info.name, socket)
    return None


def _ignored_cdi_dir(
    agent: DriverConfig, host: Host, cdi: Cdi, pods: list[PodTemplate]
) -> str | None:
    mounts = (it.host_path for pod in pods for it in pod.spec.volumes if it.name == "cdi")
    charts = next((mount.path for mount in mounts if mount), None)
    # Only on the host itself does --cdi-dir say where on the host the agent writes.
    flag = str(agent.cdi_dir) if host.root == Path("/") else None
    is_given = agent.cdi_dir != DriverConfig.model_fields["cdi_dir"].default
    ours = (flag or charts) if is_given else (charts or flag)
    if not (cdi.on and cdi.directories and ours):
        return None
    return None if resolve(host, ours) in (resolve(host, it) for it in cdi.directories) else ours


def _closed_devices(host: Host, scan: Scan, cdi: Cdi) -> Iterator[ClosedDevice]:
    """CDI gives a device node the owner that we choose. Without it, the node keeps the host's."""
    for status, resource in scan.classic:
        if cdi.pod_owns_devices or (resource.cdi and cdi.on):
            continue
        served = set(resource.ids.values())
        for device in status.offer.devices:
            if device.problem or device.name not in served:
                continue
            for node in status.kind.edits(device, Grant((device,), resource=resource.name)).nodes:
                needed = stat.S_IROTH | (stat.S_IWOTH if "w" in node.permissions else 0)
                with suppress(FileNotFoundError):
                    if (file := host.path(node.on_host).stat()).st_mode & needed != needed:
                        yield ClosedDevice(resource, node.on_host, file)


def _claims(kubelet_dir: Path) -> list[StoredClaim]:
    try:
        os.listdir(DriverState(kubelet_dir).root)
    except (FileNotFoundError, NotADirectoryError):
        raise CannotTellError(f"no agent keeps its state in {kubelet_dir}") from None
    return list(stored_claims(kubelet_dir))


def _selinux(host: Host, state: DriverState) -> Selinux | None:
    if not host.exists("/sys"):
        raise CannotTellError(f"{host.path('/sys')} is not there", "run doctor on the host")
    if (enforce := host.read(_ENFORCE)) is None and host.exists(_ENFORCE):
        raise CannotTellError(f"{host.path(_ENFORCE)} can't be read", "run doctor on the host")
    if enforce != "1":
        return None
    label = None
    with suppress(OSError):
        if state.holds.keys(HOLD_PREFIX):
            label = os.getxattr(state.claims, "security.selinux").decode(errors="replace")
    return Selinux(_agent_type(host), _type_of(label))


def _agent_type(host: Host) -> str | None:
    """In the agent's pod the host's processes are out of sight, but this one has its label."""
    for process in processes(host, "dra-driver"):
        if "run" in process.arguments[1:3]:
            return _type_of(host.read(f"{process.directory}/attr/current"))
    if host.exists("/proc/1"):  # they are in sight, so this is not the agent's pod
        return None
    own = _type_of(Host(Path("/")).read("/proc/self/attr/current"))
    return own if own in (CONFINED, UNCONFINED) else None


def _type_of(label: str | None) -> str | None:
    parts = (label or "").rstrip("\0").split(":")
    return parts[2] if len(parts) > 2 else None
