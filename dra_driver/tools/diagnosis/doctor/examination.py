"""`doctor` gathers the facts, and then runs a table of checks on them.

A check is a pure function of the facts. It runs on a node and from afar alike, and is reported as
skipped if it asks for a fact that is out of sight.
"""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from dra_driver.agent.config import Config
from dra_driver.infra.probes import KEY_VARIABLE
from dra_driver.kube.connection import Cluster
from dra_driver.model.errors import DriverError, InputError, describe, quoted
from dra_driver.sdk.diagnosis import CannotTellError, Status, Verdict, broken, ok
from dra_driver.tools.diagnosis.doctor import cluster_checks, node_checks
from dra_driver.tools.diagnosis.doctor.facts import Fact, Facts, Outcome
from dra_driver.tools.diagnosis.doctor.kind_checks import check_kinds_from_afar, check_kinds_on_node
from dra_driver.tools.diagnosis.doctor.read_cluster import ask_agents, read_cluster
from dra_driver.tools.diagnosis.doctor.read_node import ask_own_agent, read_node
from dra_driver.tools.diagnosis.installation import config_of
from dra_driver.tools.diagnosis.reader import Reader
from dra_driver.tools.diagnosis.snapshot import Snapshot, read_installation

_Table = Mapping[str, Callable[[Facts], list[Verdict]]]

_FIRST_CHECKS: _Table = {
    "dra": cluster_checks.dra,
    "rbac": cluster_checks.rbac,
    "device-classes": cluster_checks.device_classes,
    "domain-crd": cluster_checks.domain_crd,
    "config": cluster_checks.config,
    "agents": cluster_checks.agents,
    "kubelet-root": node_checks.kubelet_root,
    "kubelet-version": cluster_checks.kubelet_version,
    "devices": node_checks.devices,
    "rivals": node_checks.rivals,
    "slices": cluster_checks.slices,
    "autoscaler": cluster_checks.autoscaler,
    "cdi": node_checks.cdi,
    "device-access": node_checks.device_access,
}
# Between these come the kinds' own checks.
_LAST_CHECKS: _Table = {
    "records": node_checks.records,
    "selinux": node_checks.selinux,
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
    reader = Reader(cluster, keeps_going=True)
    snapshot = await read_installation(reader, namespace, only)
    for part in snapshot.nodes, snapshot.pools, snapshot.agents, snapshot.slices, snapshot.classes:
        if part.refusal:
            raise part.refusal
    if only and not snapshot.nodes:
        raise InputError([f"there is no Node {quoted(only)}: check --node-name"])
    kinds = [it for pool in snapshot.pools for it in config_of(pool.spec.template).kinds.items()]
    reports = await ask_agents(reader, snapshot)
    in_cluster = await read_cluster(reader, snapshot, only, [it for _, it in kinds], None)
    facts, contact = Facts(None, in_cluster, kinds, reports), _contact(cluster, snapshot, only)
    return _diagnose(facts, contact, await check_kinds_from_afar(reader.api, snapshot), only)


async def examine_node(
    config: Config,
    environ: Mapping[str, str],
    visit: AbstractAsyncContextManager[Cluster] | None,
    namespace: str,
    *,
    configured: bool,
) -> Diagnosis:
    """A cluster that can't be reached is one finding, and the node is checked without it."""
    name, reader, snapshot = config.agent.node_name, None, Snapshot("", None)
    contact = Verdict(Status.SKIPPED, "no cluster was named", "pass --kubeconfig")
    async with AsyncExitStack() as stack:
        try:
            if visit:
                cluster = await stack.enter_async_context(visit)
                reader = Reader(cluster, keeps_going=True)
                snapshot = await read_installation(reader, namespace, name)
                contact = _contact(cluster, snapshot, name)
        except InputError:
            raise
        except DriverError as error:
            reader = None
            contact = broken(str(error), "check the kubeconfig, the network and the API server")
        if config.agent.http_address:
            reports = await ask_own_agent(config.agent, environ.get(KEY_VARIABLE, ""))
        else:
            reports = await ask_agents(reader, snapshot) if reader else {}
        node = await read_node(config, environ, reader, snapshot, configured=configured)
        kinds = node.config.kinds
        in_cluster = None
        if reader:
            in_cluster = await read_cluster(reader, snapshot, name, kinds.values(), node)
        of_kinds = await check_kinds_on_node(node, reader.api if reader else None, snapshot)
    return _diagnose(Facts(node, in_cluster, [*kinds.items()], reports), contact, of_kinds, name)


def _contact(cluster: Cluster, snapshot: Snapshot, node: str | None) -> Verdict:
    if node and snapshot.nodes.is_known and not snapshot.nodes:
        fix = "pass --node-name as `kubectl get nodes` has it"
        return broken(f"{cluster.server} has no Node {quoted(node)}", fix)
    return ok(f"Kubernetes {cluster.version or 'of unknown version'} at {cluster.server}")


def _diagnose(
    facts: Facts, contact: Verdict, of_kinds: list[Outcome], node: str | None
) -> Diagnosis:
    def run(checks: _Table) -> list[Outcome]:
        return [(name, Fact.of(partial(check, facts))) for name, check in checks.items()]

    results = _merged("cluster", [contact])
    for name, outcome in [*run(_FIRST_CHECKS), *of_kinds, *run(_LAST_CHECKS)]:
        results += _merged(name, _verdicts(outcome))
    findings = [result for result in results if result.status in (Status.WARNING, Status.BROKEN)]
    return Diagnosis("node" if facts.on_node else "cluster", node, findings, results)


def _verdicts(outcome: Fact[list[Verdict]]) -> list[Verdict]:
    try:
        return outcome.value
    except CannotTellError as error:
        return [error.verdict]
    except PermissionError as error:
        return [Verdict(Status.SKIPPED, describe(error), "run doctor as root")]
    except (DriverError, OSError) as error:
        return [Verdict(Status.SKIPPED, describe(error))]


def _merged(check: str, verdicts: Iterable[Verdict]) -> list[Result]:
    """Verdicts that differ only in their node become one result."""
    nodes: dict[Verdict, set[str]] = {}
    for verdict in verdicts:
        theirs = nodes.setdefault(replace(verdict, node=None), set())
        if verdict.node:
            theirs.add(verdict.node)
    return [Result(check, v.status, v.message, v.fix, sorted(on)) for v, on in nodes.items()]
