"""Takes every trace of the driver off a node that it no longer runs on.

`plan_clearing` finds the traces, and any reasons to leave them there. `remove` then takes them
off. A node is cleared with no config, so both cover every kind, on or off. The plugins that we
replace use most of our names too, so a name alone does not make a file or a slice ours.
"""

import re
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, partial
from pathlib import Path

from dra_driver.agent.cdi import kind_if_ours
from dra_driver.agent.claims.records import Record, StoredClaim, stored_claims
from dra_driver.agent.claims.store import ClaimStore
from dra_driver.agent.claims.unprepare import Unpreparer
from dra_driver.agent.classic.holders import ClassicHolders
from dra_driver.agent.config import Config, DriverConfig
from dra_driver.agent.inventory.scanner import KindStatus
from dra_driver.agent.kubelet.pod_resources import PodResources
from dra_driver.agent.kubelet.rpc import PRIVATE_NAME
from dra_driver.infra import files
from dra_driver.infra.state import DriverState
from dra_driver.infra.threads import on_disk
from dra_driver.kinds.registry import load_all_kinds
from dra_driver.kube.api import Api, NoDraError
from dra_driver.kube.claims import reserving_groups, reserving_pods
from dra_driver.kube.objects.dra import AllocatedClaim, ResourceSlice
from dra_driver.kube.objects.workloads import Pod
from dra_driver.kube.resources import ALLOCATED_CLAIMS, NODES, PODS, SLICES
from dra_driver.kube.transport import ApiError
from dra_driver.model.errors import DriverError, InputError, describe, quoted
from dra_driver.model.host import Host
from dra_driver.model.names import DRIVER
from dra_driver.sdk.diagnosis import Leftover
from dra_driver.sdk.interface import Kind

Scan = Callable[[], Awaitable[list[KindStatus]]]  # starts the kinds, which an undo needs

_MAX_SPEC_BYTES = 16 * 2**20
_MAX_LABEL_VALUE_LENGTH = 63
_REGISTRATION = re.compile(r"(?P<driver>.+)-[0-9]+-reg\.sock")

_AGENT_RUNS = "an agent runs on this node: uninstall the chart, or take the node out of its pools"
_KIND_IS_OFF = (
    "can't be undone while the kind is off: pass a --config that has it on, or --force to leave it"
)
_OUT_OF_SIGHT = "is out of sight: mount that directory, or --force"
_OR_FORCE = "or pass --force, after which its containers can't restart"


@dataclass(frozen=True)
class Trace:
    type: str
    name: str
    remove: Callable[[], Awaitable[object]]


@dataclass(frozen=True)
class Clearing:
    traces: list[Trace]  # in the order of their removal
    refusals: list[str]
    asked_cluster: bool  # if not, no slice or label is among the traces
    not_undone: list[str]  # what stays as it is on the host, though its record is among the traces


async def plan_clearing(loaded: Config, api: Api | None, scan: Scan, *, force: bool) -> Clearing:
    """Changes nothing. With `force` a pod may still use a device, so nothing is to be undone."""
    config, state = loaded.agent, DriverState(loaded.agent.kubelet_dir)
    if not (config.kubelet_dir / "plugins_registry").is_dir():
        # In the wrong place we would miss a running agent, and still find its CDI specs.
        fault = f"{config.kubelet_dir} has no plugins_registry: name the kubelet's root"
        raise InputError([f"--kubelet-dir: {fault}"])
    specs, labels = _cdi_specs(config.cdi_dir), _marked_labels(config.kubelet_dir)
    undos = _pending_undos(config.kubelet_dir)
    runnable = [undo for undo in undos if not force and loaded.kinds.keys() >= {*undo.kind_keys}]
    not_undone = [str(undo) for undo in undos if undo not in runnable]
    leftovers = _leftovers(config)
    traces = [
        *(Trace("change", str(undo), partial(undo.run, config.cdi_dir, scan)) for undo in runnable),
        *(await _slices(api, config.node_name) if api else []),
        *(await _labels(api, config.node_name, labels) if api and labels else []),
        *(_file("socket", path) for path in _dead_sockets(config)),
        *(_file("CDI spec", path) for path in specs),
        *(_file(leftover.type, path) for path, leftover in leftovers.items() if path.exists()),
        # Last, since it says which labels are ours and which claims to ask about.
        *([_file("state", state.root)] if state.root.exists() else []),
    ]
    refusals = []
    if not force:
        refusals += await _users(config, api, {kind for kind in specs.values() if kind})
        refusals += [f"{undo} {_KIND_IS_OFF}" for undo in not_undone]
        refusals += [
            f"{leftover.title} in {Path(leftover.path).parent} {_OUT_OF_SIGHT}"
            for path, leftover in leftovers.items()
            if not path.parent.is_dir()
        ]
        if labels and not api:
            refusals.append(f"the Node may have our label {', '.join(labels)}: pass --kubeconfig")
    if _agent_runs(config.kubelet_dir):  # asked last, so that the answer is fresh
        refusals.insert(0, _AGENT_RUNS)
    return Clearing(traces, refusals, asked_cluster=api is not None, not_undone=not_undone)


async def remove(traces: Iterable[Trace]) -> None:
    """Stops at the first failure. A new plan then has what is left."""
    for trace in traces:
        try:
            await trace.remove()
        except (DriverError, OSError) as error:
            failure = f"can't remove {trace.type} {trace.name}: {describe(error)}"
            raise DriverError(f"{failure}: mend that and run this again") from None


@cache
def _kinds() -> list[type[Kind]]:
    return list(load_all_kinds().values())


def _drivers() -> set[str]:
    return {kind.driver for kind in _kinds()}


@dataclass(frozen=True)
class _Undo:
    """What kinds did for a claim that is left on the node. It runs before the record goes."""

    stored: StoredClaim
    record: Record

    @property
    def kind_keys(self) -> list[str]:
        """The kinds that must be on for it to run."""
        keys = [change.kind for change in self.record.changes] or self.record.kinds
        return list(dict.fromkeys(keys))

    async def run(self, cdi_dir: Path, scan: Scan) -> None:
        kinds = {found.key: found.kind for found in await scan()}
        store = ClaimStore(self.stored.state, cdi_dir, self.stored.driver)
        await Unpreparer(store, _ScannedKinds(kinds)).unprepare(self.stored.uid)

    def __str__(self) -> str:
        changes = [f"{change.kind} {quoted(change.details)}" for change in self.record.changes]
        work = ", ".join(changes or self.kind_keys)
        return f"what was done for claim {self.record.claim.ref} ({work})"


@dataclass(frozen=True)
class _ScannedKinds:
    kinds: Mapping[str, Kind]

    def needs_unprepare(self, key: str) -> bool:
        return key in self.kinds

    async def find_kind(self, key: str) -> Kind | None:
        return self.kinds.get(key)


def _pending_undos(kubelet_dir: Path) -> list[_Undo]:
    """Those of claims that changed the host, or whose Unprepare has not succeeded."""
    return [
        _Undo(stored, stored.record)
        for stored in stored_claims(kubelet_dir)
        if stored.record and (stored.unpreparing or stored.record.changes)
    ]


async def _slices(api: Api, node: str) -> list[Trace]:
    with suppress(NoDraError):
        return [
            Trace("ResourceSlice", found.name, partial(api.delete, SLICES, found.ref))
            async for found in api.items(SLICES, query={"fieldSelector": f"spec.nodeName={node}"})
            if _is_our_slice(found)
        ]
    return []


def _is_our_slice(found: ResourceSlice) -> bool:
    """Under another driver's name, we number our slices and its own plugin uses generateName."""
    if (driver := found.spec.driver) == DRIVER:
        return True
    numbered = re.search(rf"-{re.escape(driver)}-[0-9]+$", found.name) is not None
    return driver in _drivers() and numbered and not found.metadata.generate_name


def _marked_labels(kubelet_dir: Path) -> dict[str, str]:
    """The labels that an agent set and never removed, as far as the node's own files tell."""
    marked = {}
    for kind in _kinds():
        if label := kind.description.node_label:
            marker = DriverState(kubelet_dir, kind.driver).root / label.marker_file
            if value := files.read_regular(marker, _MAX_LABEL_VALUE_LENGTH + 1):
                marked[label.key] = value.decode(errors="replace")
    return marked


async def _labels(api: Api, name: str, marked: Mapping[str, str]) -> list[Trace]:
    """The marked labels that still have our value. They go in one patch."""
    if (node := await api.get(NODES, "", name)) is None:
        return []
    ours = {key: None for key, value in marked.items() if node.metadata.label(key) == value}
    patch = {"metadata": {"resourceVersion": node.metadata.resource_version, "labels": ours}}
    removal = partial(api.patch, NODES, "", name, patch)
    return [Trace("label", ",".join(ours), removal)] if ours else []


def _file(type_: str, path: Path) -> Trace:
    return Trace(type_, str(path), partial(on_disk, files.remove, path))


def _leftovers(config: DriverConfig) -> dict[Path, Leftover]:
    """The kinds' files elsewhere on the host, by the paths at which we see them."""
    return {
        Host(config.host_root).path(leftover.path): leftover
        for kind in _kinds()
        for leftover in kind.diagnostics.leftovers(DriverState(config.kubelet_dir, kind.driver))
    }


def _dead_sockets(config: DriverConfig) -> list[Path]:
    """Those that a killed agent left. One that answers is another plugin's."""
    registrations = _sockets_in(config.kubelet_dir / "plugins_registry")
    classic = _sockets_in(config.classic_dir)
    names = [name for kind in _kinds() for name in kind.description.classic_sockets]
    ours = [
        *filter(_is_our_registration, registrations),
        *(path for path in classic if _matches(path.name, names)),
        *(path for path in registrations + classic if PRIVATE_NAME.fullmatch(path.name)),
    ]
    return [path for path in ours if not files.is_listening(path)]


def _sockets_in(directory: Path) -> list[Path]:
    paths = (directory / name for name in files.names_in(directory))
    return [path for path in paths if path.is_socket() and not path.is_symlink()]


def _is_our_registration(socket: Path) -> bool:
    match = _REGISTRATION.fullmatch(socket.name)
    return match is not None and match["driver"] in _drivers()


def _cdi_specs(cdi_dir: Path) -> dict[Path, str | None]:
    """Our specs, each with its CDI kind, or with None if it is half written.

    Under a name that a replaced plugin uses too, the content decides whose a spec is.
    """
    claim_specs = tuple(f"{driver}-claim-*.json" for driver in _drivers())
    classic_specs = (name for kind in _kinds() for name in kind.description.classic_cdi_specs)
    names_we_use = (*claim_specs, *classic_specs)
    names_only_we_use = (*claim_specs, f"{DRIVER}-*", f"*{files.TEMPORARY}")
    found = {}
    for name in files.names_in(cdi_dir):
        if not _matches(name.removesuffix(files.TEMPORARY), names_we_use):
            continue
        content = files.read_regular(cdi_dir / name, _MAX_SPEC_BYTES)
        if content is None:
            continue
        kind = kind_if_ours(content)
        if kind or _matches(name, names_only_we_use):
            found[cdi_dir / name] = kind
    return found


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _agent_runs(root: Path) -> bool:
    """By its locks, or by its socket in case somebody has deleted the state under it.

    A kind's own process counts too, since it would put its files back.
    """
    registrations = _sockets_in(root / "plugins_registry")
    return (
        DriverState(root).locks.any_held()
        or any(kind.diagnostics.is_running(DriverState(root, kind.driver)) for kind in _kinds())
        or any(map(files.is_listening, filter(_is_our_registration, registrations)))
    )


async def _users(config: DriverConfig, api: Api | None, cdi_kinds: Collection[str]) -> list[str]:
    """A refusal for each pod that holds a device, or one if that can't be told.

    Such a pod still needs our files, since a container that restarts resolves its CDI names again.
    """
    try:
        return await _claim_users(config, api) + await _classic_users(config, cdi_kinds)
    except DriverError as doubt:
        return [f"can't tell whether pods hold devices: {describe(doubt)}: mend that, or --force"]


async def _claim_users(config: DriverConfig, api: Api | None) -> list[str]:
    """A claim's files prove nothing: they stay if its pod was deleted by force."""
    stores = [
        ClaimStore(DriverState(config.kubelet_dir, driver), config.cdi_dir, driver)
        for driver in _drivers()
    ]
    uids = {uid for store in stores for uid in store.claim_uids()}
    if not uids:
        return []
    if api is None:
        raise DriverError("claims were prepared here, and there is no --kubeconfig to look them up")
    # Only kubelets from 1.34 list claims by default, but they know of a pod that the cluster lost.
    in_use = await PodResources(config.kubelet_dir).cdi_ids_in_use()
    users = {
        uid: f"a container holds the claim with UID {uid}: stop it, {_OR_FORCE}"
        for uid in uids
        if any(uid in cdi_id for cdi_id in in_use)
    }
    with suppress(NoDraError):
        # All of them, since an unreadable record has no name to ask for.
        async for claim in api.items(ALLOCATED_CLAIMS):
            if claim.uid in uids and (pods := await _pods_of(claim, config, api)):
                namespace, pod = claim.namespace, min(pods)
                users[claim.uid] = (
                    f"pod {namespace}/{pod} holds claim {claim.name}, and stays in Terminating if "
                    "it is deleted with no agent here: "
                    f"run `kubectl delete pod -n {namespace} {pod} --force`"
                )
    return sorted(users.values())


async def _pods_of(claim: AllocatedClaim, config: DriverConfig, api: Api) -> set[str]:
    """A claim stays reserved for a PodGroup after its pods have gone, so look for those."""
    names = {pod.name for pod in reserving_pods(claim)}
    if not reserving_groups(claim):
        return names
    names |= (await PodResources(config.kubelet_dir).pods_by_claim()).get(str(claim.ref), set())
    here = {"fieldSelector": f"spec.nodeName={config.node_name}"}
    try:  # The kubelet leaves out init containers.
        async for pod in api.items(PODS.read_as(Pod), claim.namespace, here):
            if claim.name in pod.claim_names and not pod.has_ended:
                names.add(pod.name)
    except ApiError as error:
        if error.status != 403:  # The chart gives no right to read pods.
            raise
    return names


async def _classic_users(config: DriverConfig, cdi_kinds: Collection[str]) -> list[str]:
    holders = ClassicHolders(config.kubelet_dir, config.classic_dir)
    resources = await holders.answered_with(cdi_kinds) if cdi_kinds else set()
    listed = await holders.listed(resources) if resources else []
    return sorted(
        {f"pod {holder.pod} holds {holder.resource}: delete it, {_OR_FORCE}" for holder in listed}
    )
