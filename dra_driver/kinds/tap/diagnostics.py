"""Whether taps can be made, and whether they know all the addresses to keep their guests from."""

import re
from collections.abc import Mapping, Sequence
from typing import ClassVar

from dra_driver.kinds.tap.cluster_addresses import CONFIG_MAP, PUBLISHED, published_in
from dra_driver.kinds.tap.helper_files import HOOK_NAME, NOT_RUNNING, HelperFiles
from dra_driver.kinds.tap.pod_networks import check_cilium, check_meshes, listing
from dra_driver.kinds.tap.tunnel_checks import WIREGUARD_FIX, check_tunnels
from dra_driver.sdk import DRIVER, Resource, excerpt
from dra_driver.sdk.cluster import CONFIG_MAPS, Api, ApiError, ApiObject, Json
from dra_driver.sdk.diagnosis import (
    Advice,
    Attributes,
    Check,
    Diagnostics,
    ExaminedContainer,
    ExaminedNode,
    ExaminedPool,
    Leftover,
    Status,
    Verdict,
    broken,
    ok,
    warning,
)
from dra_driver.sdk.domains import WIREGUARD_ATTRIBUTE, selector_for
from dra_driver.sdk.runtime import DriverState, files

_DAEMON_SETS = Resource("apps", "daemonsets", "v1", object_type=ApiObject)
# The runtime quotes the hook's one line within an error of its own.
_HOOK_ERROR = re.compile(r"dra\.hypervisor can't make tap (\S+): (.+?)(?:: unknown|\n|\\n|$)")


async def _check_node(node: ExaminedNode) -> list[Verdict]:
    helper_files = HelperFiles(node.state)
    status = helper_files.status()
    if status is None:
        return [_verdict(Status.BROKEN, NOT_RUNNING)]
    faults = [
        (Status.BROKEN, status.hook_fault or helper_files.noexec_fault(node.settings.hook_dir)),
        (Status.BROKEN, status.kernel_fault),
        (Status.BROKEN, status.responder_fault),
        (Status.WARNING, status.tunnel_fault),
    ]
    found = [_verdict(severity, fault) for severity, fault in faults if fault]
    if not (helper_files.cluster_addresses / PUBLISHED).exists():
        found.append(_only_local_addresses(f"this node has never read the ConfigMap {CONFIG_MAP}"))
    elif node.api:
        for namespace in node.namespaces:
            found += await _unpublished_addresses(node.api, namespace)
    hook = helper_files.hook(node.settings.hook_dir)
    return found or [
        ok(f"the helper runs, {hook} runs, and the kernel takes the rules of a tap and a tunnel")
    ]


async def _check_cluster(api: Api, pools: Sequence[ExaminedPool]) -> list[Verdict]:
    """The `devices` check shows a helper's faults, since they make the tap unhealthy."""
    found = []
    for pool in pools:
        if not await _has_helper(api, pool):
            message = f"there is no DaemonSet {pool.daemon_set}.tap-helper, so new pods get no tap"
            found.append(broken(message, "run `helm upgrade`, which restores it"))
    for namespace in sorted({pool.daemon_set.namespace for pool in pools}):
        found += await _unpublished_addresses(api, namespace)
    return found or [ok("each pool has its tap helper, and the cluster's addresses are published")]


async def _has_helper(api: Api, pool: ExaminedPool) -> bool:
    query = {"labelSelector": f"{DRIVER}/pool={pool.name},app.kubernetes.io/component=tap-helper"}
    with listing(_DAEMON_SETS):
        return any([True async for _ in api.items(_DAEMON_SETS, pool.daemon_set.namespace, query)])


async def _unpublished_addresses(api: Api, namespace: str) -> list[Verdict]:
    name = f"the ConfigMap {namespace}/{CONFIG_MAP}"
    try:
        stored = await api.get(CONFIG_MAPS, namespace, CONFIG_MAP)
    except ApiError as error:
        return [Verdict(Status.SKIPPED, f"can't read {name}: {error}")]
    if stored and published_in(stored):
        return []
    return [_only_local_addresses(f"the controller has not filled in {name}")]


def _only_local_addresses(cause: str) -> Verdict:
    return warning(
        f"{cause}, so guests may reach any public address of another node, its pods or the API "
        "server",
        "turn the controller on and run `helm upgrade`, then read the controller's log",
    )


def _verdict(status: Status, fault: str) -> Verdict:
    message, _, fix = fault.rpartition(": ")
    return Verdict(status, message, fix)


def _reason_is_missing(container: ExaminedContainer) -> Advice:
    return Advice(
        f"ask again in a few seconds, or read the logs of the agent and the tap helper on "
        f"{container.node}",
        f'container "{container.name}" can\'t start without its tap, and neither the runtime nor '
        "an Event of the pod says why",
        "tap-failed",
    )


class TapDiagnostics(Diagnostics):
    checks = (
        Check("taps", _check_node, _check_cluster),
        Check("tap-services", on_cluster=check_cilium),
        Check("tap-meshes", on_cluster=check_meshes),
        Check("tap-tunnels", on_cluster=check_tunnels),
    )
    causes: ClassVar = {"tap-failed": "The pod's [tap can't be made](kinds/tap.md#when-it-fails)."}

    def not_selected(self, node: str, selectors: str, device: Attributes) -> Advice | None:
        selector = selector_for(WIREGUARD_ATTRIBUTE)["cel"]["expression"]
        if selector not in selectors or WIREGUARD_ATTRIBUTE in device:
            return None
        problem = f"the Domain has a network, and {node} can't encrypt it"
        return Advice(WIREGUARD_FIX, problem, "not-offered")

    def not_started(
        self, container: ExaminedContainer, error: str, settings: Mapping[str, Json]
    ) -> Advice | None:
        if not (hook := _HOOK_ERROR.search(error)):
            return _reason_is_missing(container) if HOOK_NAME in error else None
        reason, _, fix = excerpt(hook[2], 600).rpartition(": ")
        problem = f'container "{container.name}" can\'t start without tap {hook[1]}: '
        return Advice(fix, problem + (reason or fix), "tap-failed", needs_new_pod=True)

    def is_running(self, state: DriverState) -> bool:
        return HelperFiles(state).locks.any_held()

    def leftovers(self, state: DriverState) -> Sequence[Leftover]:
        helper_files = HelperFiles(state)
        if not (hook_dir := files.read_regular(helper_files.hook_dir_note, 4096)):
            return ()
        return [Leftover("hook", "the tap hook", str(helper_files.hook(hook_dir.decode())))]
