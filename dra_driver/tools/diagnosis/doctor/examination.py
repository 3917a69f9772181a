"""Gathers the context, and runs every check on it."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import dataclass, replace
from typing import Literal

from dra_driver.agent.config import Config
from dra_driver.infra.probes import KEY_VARIABLE
from dra_driver.kube.user_connection import Cluster
from dra_driver.model.errors import DriverError, InputError, describe, quoted
from dra_driver.tools.diagnosis.doctor.checks import (
    agents,
    cdi,
    config,
    device_access,
    device_classes,
    devices,
    domain_crd,
    dra,
    kubelet_root,
    kubelet_version,
    memlock,
    rbac,
    records,
    rivals,
    selinux,
    slices,
    taps,
)
from dra_driver.tools.diagnosis.doctor.cluster_view import ClusterView, view_cluster
from dra_driver.tools.diagnosis.doctor.context import CheckContext
from dra_driver.tools.diagnosis.doctor.installation import Pool
from dra_driver.tools.diagnosis.doctor.node_view import view_node
from dra_driver.tools.diagnosis.doctor.reports import Reports, ask_agents, ask_own_agent
from dra_driver.tools.diagnosis.doctor.verdicts import CannotTellError, Status, Verdict, broken, ok

CHECKS: Mapping[str, Callable[[CheckContext], Awaitable[list[Verdict]]]] = {
    "dra": dra.check,
    "rbac": rbac.check,
    "device-classes": device_classes.check,
    "domain-crd": domain_crd.check,
    "config": config.check,
    "agents": agents.check,
    "kubelet-root": kubelet_root.check,
    "kubelet-version": kubelet_version.check,
    "devices": devices.check,
    "rivals": rivals.check,
    "slices": slices.check,
    "cdi": cdi.check,
    "device-access": device_access.check,
    "taps": taps.check,
    "memlock": memlock.check,
    "records": records.check,
    "selinux": selinux.check,
}


@dataclass(frozen=True)
class Result:
    check: str
    status: Status
    message: str
    fix: str | None
    nodes: list[str]


@dataclass(frozen=True)
class Diagnosis:
    scope: Literal["node", "cluster"]
    node: str | None
    findings: list[Result]  # the warnings, and what is broken
    checks: list[Result]  # every result, those included

    @property
    def broken(self) -> bool:
        return any(result.status is Status.BROKEN for result in self.findings)

    @property
    def not_run(self) -> list[str]:
        """The checks that could not run, or could run only in part."""
        return sorted({result.check for result in self.checks if result.status is Status.SKIPPED})


async def examine_cluster(cluster: Cluster, namespace: str, only: str | None) -> Diagnosis:
    """Raises if it may not see the cluster: a list of skipped checks would pass for health."""
    view = await view_cluster(cluster, namespace, only)
    if view.refusal:
        raise view.refusal
    if only and not view.nodes.items:
        raise InputError([f"there is no Node {quoted(only)}: check --node-name"])
    return await _diagnose(CheckContext(None, view, await ask_agents(view)), _reached(view), only)


async def examine_node(
    config: Config,
    environ: Mapping[str, str],
    visit: AbstractAsyncContextManager[Cluster] | None,
    namespace: str,
    *,
    configured: bool,
) -> Diagnosis:
    """Unless `configured` by a file, it takes the kinds from this node's agent, if it sees one."""
    name, view = config.agent.node_name, None
    contact = Verdict(Status.SKIPPED, "no cluster was named", "pass --kubeconfig")
    async with AsyncExitStack() as stack:
        try:
            if visit:
                view = await view_cluster(await stack.enter_async_context(visit), namespace, name)
                contact = _reached(view)
        except InputError:
            raise
        except DriverError as error:
            contact = broken(str(error), "check the kubeconfig, the network and the API server")
        if config.agent.http_address:
            reports = await ask_own_agent(
                name, config.agent.http_address, environ.get(KEY_VARIABLE, "")
            )
        else:
            reports = await ask_agents(view) if view else Reports()
        knows_kinds = configured
        if view and not configured and (pool := _own_pool(view)):
            config, environ, knows_kinds = replace(config, kinds=pool.kinds), pool.environ, True
        api, info = (view.api, next(iter(view.nodes.items), None)) if view else (None, None)
        node = await view_node(config, environ, api, info, knows_kinds=knows_kinds)
        return await _diagnose(CheckContext(node, view, reports), contact, name)


def _own_pool(view: ClusterView) -> Pool | None:
    pools = map(view.pool_of, view.agents.items)
    return next((pool for pool in pools if pool and not pool.fault), None)


def _reached(view: ClusterView) -> Verdict:
    if view.only and not (view.nodes.items or view.nodes.refusal):
        fix = "pass --node-name as `kubectl get nodes` has it"
        return broken(f"{view.server} has no Node {quoted(view.only)}", fix)
    return ok(f"Kubernetes {view.version or 'of unknown version'} at {view.server}")


async def _diagnose(context: CheckContext, contact: Verdict, node: str | None) -> Diagnosis:
    results = _merged("cluster", [contact])
    for name, check in CHECKS.items():
        try:
            verdicts = await check(context)
        except CannotTellError as error:
            verdicts = [error.verdict]
        except PermissionError as error:
            verdicts = [Verdict(Status.SKIPPED, describe(error), "run doctor as root")]
        except (DriverError, OSError) as error:
            verdicts = [Verdict(Status.SKIPPED, describe(error))]
        results += _merged(name, verdicts)
    findings = [result for result in results if result.status in (Status.WARNING, Status.BROKEN)]
    return Diagnosis("node" if context.node_view else "cluster", node, findings, results)


def _merged(check: str, verdicts: Iterable[Verdict]) -> list[Result]:
    """Verdicts that differ only in their node become one result."""
    nodes: dict[Verdict, set[str]] = {}
    for verdict in verdicts:
        theirs = nodes.setdefault(replace(verdict, node=None), set())
        if verdict.node:
            theirs.add(verdict.node)
    return [Result(check, v.status, v.message, v.fix, sorted(on)) for v, on in nodes.items()]
