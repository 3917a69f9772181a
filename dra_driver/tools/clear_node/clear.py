"""The driver's traces on a node, and any reasons to leave them there."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from dra_driver.agent.config import Config, DriverConfig
from dra_driver.infra import files
from dra_driver.infra.state import DriverState
from dra_driver.infra.threads import on_disk
from dra_driver.kube.api import Api
from dra_driver.kube.untyped import NODES, SLICES
from dra_driver.model.claims import ObjectRef
from dra_driver.model.errors import DriverError, InputError, describe
from dra_driver.tools.clear_node import in_cluster, on_node
from dra_driver.tools.clear_node.undo import ScanKinds, pending_undos, run_undo
from dra_driver.tools.clear_node.users import claim_users, classic_users

_AGENT_RUNS = "an agent runs on this node: uninstall the chart, or take the node out of its pools"
_KIND_IS_OFF = (
    "can't be undone while the kind is off: pass a --config that has it on, or --force to leave it"
)


@dataclass(frozen=True)
class Trace:
    type: str
    name: str
    remove: Callable[[], Awaitable[object]]


@dataclass(frozen=True)
class Survey:
    traces: list[Trace]  # in the order of their removal
    refusals: list[str]
    asked_cluster: bool  # if not, no slice or label is among the traces
    not_undone: list[str]  # what stays as it is on the host, though its record is among the traces


async def survey(loaded: Config, api: Api | None, scan_kinds: ScanKinds, *, force: bool) -> Survey:
    """Changes nothing. With `force` a pod may still use a device, so nothing is to be undone."""
    config = loaded.agent
    if not (config.kubelet_dir / "plugins_registry").is_dir():
        # In the wrong place we would miss a running agent, and still find its CDI specs.
        fault = f"{config.kubelet_dir} has no plugins_registry: name the kubelet's root"
        raise InputError([f"--kubelet-dir: {fault}"])
    specs, state = on_node.specs(config.cdi_dir), DriverState(config.kubelet_dir).root
    marked = in_cluster.marked_labels(config.kubelet_dir)
    undos = pending_undos(loaded)
    runnable = [undo for undo in undos if not force and loaded.kinds.keys() >= {*undo.kind_keys}]
    not_undone = [str(undo) for undo in undos if undo not in runnable]
    hook = on_node.moved_tap_hook(config)
    if hook and not hook.parent.is_dir():
        hook_dir = f"/{hook.parent.relative_to(config.host_root)}"
        unseen = [f"the tap hook in {hook_dir} is out of sight: mount that directory, or --force"]
    else:
        unseen = []
    traces = [
        *(
            Trace("change", str(undo), partial(run_undo, undo, loaded, scan_kinds))
            for undo in runnable
        ),
        *(await _in_cluster(api, config.node_name, marked) if api else []),
        *(_file("socket", path) for path in on_node.dead_sockets(config)),
        *(_file("CDI spec", spec.path) for spec in specs),
        *([_file("hook", hook)] if hook and hook.exists() else []),
        # Last, since it says which labels are ours and which claims to ask about.
        *([_file("state", state)] if state.exists() else []),
    ]
    refusals = [] if force else await _in_use(config, api, specs)
    refusals += [f"{undo} {_KIND_IS_OFF}" for undo in not_undone if not force]
    refusals += [] if force else unseen
    if marked and not (api or force):
        refusals.append(f"the Node may have our label {', '.join(marked)}: pass --kubeconfig")
    if on_node.agent_runs(config):  # asked last, so that the answer is fresh
        refusals.insert(0, _AGENT_RUNS)
    return Survey(traces, refusals, asked_cluster=api is not None, not_undone=not_undone)


async def remove(traces: Iterable[Trace]) -> None:
    """Stops at the first failure. A new survey then finds what is left."""
    for trace in traces:
        try:
            await trace.remove()
        except (DriverError, OSError) as error:
            failure = f"can't remove {trace.type} {trace.name}: {describe(error)}"
            raise DriverError(f"{failure}: mend that and run this again") from None


async def _in_use(config: DriverConfig, api: Api | None, specs: list[on_node.Spec]) -> list[str]:
    """A refusal for each pod that holds a device, or one if that can't be told."""
    try:
        users = await claim_users(config, api)
        users += await classic_users(config, {spec.kind for spec in specs if spec.kind})
    except DriverError as doubt:
        return [f"can't tell whether pods hold devices: {describe(doubt)}: mend that, or --force"]
    return users


async def _in_cluster(api: Api, node: str, marked: dict[str, str]) -> list[Trace]:
    traces = [
        Trace(
            "ResourceSlice",
            resource_slice["metadata"]["name"],
            partial(api.delete, SLICES, ObjectRef.of(resource_slice)),
        )
        for resource_slice in await in_cluster.slices(api, node)
    ]
    if removal := await in_cluster.label_removal(api, node, marked):
        patch = partial(api.patch, NODES, "", node, {"metadata": removal})
        traces.append(Trace("label", ",".join(removal["labels"]), patch))
    return traces


def _file(type_: str, path: Path) -> Trace:
    return Trace(type_, str(path), partial(on_disk, files.remove, path))
