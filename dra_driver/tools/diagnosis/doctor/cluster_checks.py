"""The checks of what the API server has: DRA itself, the chart's objects, agents and slices."""

from collections import defaultdict
from dataclasses import dataclass, replace

from dra_driver.agent.config import name_conflicts
from dra_driver.kinds.registry import ON_BY_DEFAULT
from dra_driver.kube.objects.dra import DeviceClass
from dra_driver.kube.objects.meta import condition
from dra_driver.kube.objects.workloads import Pod, Workload
from dra_driver.kube.resources import CONFIG_MAPS, DRA_GROUP
from dra_driver.model.devices import Route, device_of_slot
from dra_driver.model.errors import counted, excerpt, first_few
from dra_driver.model.names import DRIVER
from dra_driver.model.releases import version_of
from dra_driver.sdk.diagnosis import (
    CannotTellError,
    Status,
    Verdict,
    broken,
    ok,
    warning,
)
from dra_driver.sdk.settings import ClaimOnlySettings
from dra_driver.tools.diagnosis.doctor.facts import (
    ClusterFacts,
    Facts,
    Review,
    Schema,
    is_running,
    known,
    missing_pods,
    pool_of,
)
from dra_driver.tools.diagnosis.installation import (
    NODE_DOWN_FIX,
    config_of,
    controller_problem,
    is_down,
    last_termination,
    node_of,
    not_ready_reason,
)
from dra_driver.tools.diagnosis.known_kinds import classes_of
from dra_driver.tools.diagnosis.slices import Slice, is_complete, newest_pools

_DRA_BETA = (1, 32)
_DRA_STABLE = (1, 34)
_NEWEST_CLASS_WINS = (1, 35)
_AUTOSCALER_COUNTS_DEVICES = (1, 35)
_KARPENTER_LABEL = "karpenter.sh/nodepool"
_NVIDIA_CLASS = "gpu.nvidia.com"
_NEWER_FIELDS = (
    "spec.network",
    "spec.artifacts",
    "spec.artifacts.decompress",
    "spec.artifacts.file",
    "spec.egress",
    "spec.cloudInit",
    "spec.claimTemplate.requests",
    "status.formed",
    "status.members.publicKey",
)

_READ_ON = "see docs/autoscaling.md"
_INSTALL = "install the chart, or check its nodeSelector and pools"
_UPGRADE = "correct that in the chart's values, and run `helm upgrade`"
_UNBLOCK = (
    "the agent's log has the refusal: allow its writes in RBAC, admission policies and webhooks; "
    "if the kubelet has not registered it, check the kubelet's root"
)
_ORPHANED = broken(
    "slices are stale: no agent runs, and the scheduler still sends claims here",
    "start the agent, or run `kubectl delete resourceslices "
    f"--field-selector spec.driver={DRIVER},spec.nodeName=NODE`",
)


def dra(facts: Facts) -> list[Verdict]:
    """Whether the cluster serves DRA, and whether anything needs it to."""
    if served := facts.cluster.snapshot.dra:
        return [ok(f"{DRA_GROUP}/{served} is served")]
    version = version_of(facts.cluster.snapshot.version)
    # Where Kubernetes has DRA off by default, a kind that nobody asked for is merely idle.
    idle = ON_BY_DEFAULT if version < _DRA_STABLE else ()
    stranded = [
        key
        for key, config in facts.kinds
        if config.settings.serve == "dra"
        or (isinstance(config.settings, ClaimOnlySettings) and key not in idle)
    ]
    fix = f"{_how_to_turn_dra_on(version)}, then run `helm upgrade`"
    if stranded:
        message = f"DRA is not served, and no pod can get {first_few(stranded)} without it"
        return [broken(message, f"{fix}; or turn that off, or serve it on the classic route")]
    message = "DRA is not served: classic resources work, and claims and Domains don't"
    return [Verdict(Status.NOTE, message, fix)]


def _how_to_turn_dra_on(version: tuple[int, ...]) -> str:
    if not version:
        return f"use Kubernetes 1.34 or later, with {DRA_GROUP} left on"
    if version >= _DRA_STABLE:
        return f"stop turning {DRA_GROUP} off in the API server's --runtime-config or feature gates"
    if version >= _DRA_BETA:
        return (
            "turn on the feature gate DynamicResourceAllocation in the control plane and kubelets, "
            f"and give the API server --runtime-config={DRA_GROUP}/v1beta1=true"
        )
    return "upgrade to Kubernetes 1.34 or later"


def rbac(facts: Facts) -> list[Verdict]:
    """Whether the agents have the API rights that their kinds need."""
    if reviews := facts.cluster.reviews.value:
        return list(map(_rights, reviews))
    if not facts.on_node:
        raise CannotTellError("there is no agent whose rights could be checked")
    raise CannotTellError(
        "no agent is in sight, and these credentials may not be an agent's",
        "run `kubectl dra doctor` as an admin, or pass the agent's own --config",
    )


def _rights(review: Review) -> Verdict:
    lacking = defaultdict(list)
    for (resource, verb), is_allowed in review.allowed.items():
        if not is_allowed:
            lacking[str(resource)].append(verb)
    if listed := "; ".join(f"{', '.join(verbs)} {name}" for name, verbs in lacking.items()):
        fix = "run `helm upgrade`, which restores the agents' ClusterRole and its binding"
        return broken(f"{review.who} may not: {listed}", fix)
    return ok(f"{review.who} has the {counted(len(review.allowed), 'right')} that the agent needs")


def device_classes(facts: Facts) -> list[Verdict]:
    """Whether each device that is offered to claims has its DeviceClasses, without a rival."""
    snapshot = facts.cluster.snapshot
    if not snapshot.dra:
        return [ok("none are needed without DRA")]
    present = {device_class.name for device_class in facts.cluster.classes}
    groups = (group for one in snapshot.slices for group in one.groups)
    needed = {name for group in groups for name in classes_of(group.attributes)}
    for device in facts.on_node.scan.claimable if facts.on_node else ():
        needed.update(classes_of({"kind": device.kind, **device.attributes}))
    found = _contested_names(facts)
    if missing := needed - present:
        fix = "run `helm upgrade`, with resourceApiVersion set if the chart is rendered offline"
        message = f"no DeviceClass {first_few(missing)}: claims that name one stay pending"
        found.append(broken(message, fix))
    if not (found or needed):
        raise CannotTellError("no device is offered to claims")
    return found or [ok(f"the devices on offer have their DeviceClasses: {first_few(needed)}")]


def _contested_names(facts: Facts) -> list[Verdict]:
    """Each classic name that we serve should lead to a single DeviceClass."""
    by_resource = defaultdict(list)
    for device_class in sorted(facts.cluster.classes, key=lambda it: it.name):
        if resource := device_class.spec.extended_resource_name:
            by_resource[resource].append(device_class)
    served = {check.name for _, check in facts.reported}
    served |= facts.on_node.scan.classic_names if facts.on_node else set()
    return [
        _contest(resource, classes, version_of(facts.cluster.snapshot.version))
        for resource, classes in sorted(by_resource.items())
        if len(classes) > 1 and (resource in served or any(map(_is_ours, classes)))
    ]


def _contest(resource: str, by_name: list[DeviceClass], version: tuple[int, ...]) -> Verdict:
    """The scheduler meets an extended resource from only one class.

    From Kubernetes 1.35 that is the newest, and of equally old ones the first by name.
    """
    ages = [it.metadata.creation_timestamp or "" for it in by_name]  # in UTC, so they sort as text
    winner = by_name[ages.index(max(ages))]
    kept = next(filter(_is_ours, [winner, *by_name]), winner)
    fix = _how_to_keep(kept.name, [other.name for other in by_name if other is not kept])
    conflict = f"DeviceClasses {first_few(rival.name for rival in by_name)} each map {resource}"
    effect = "a pod that asks for it gets none of our devices on the DRA route"
    if version and version < _NEWEST_CLASS_WINS:
        return warning(
            f"{conflict}, and this scheduler takes any of them, so at times {effect}", fix
        )
    reason = "the first by name among the newest" if ages.count(max(ages)) > 1 else "the newest"
    message = f"{conflict}, and {winner.name} wins as {reason}"
    if winner is not kept:
        return broken(f"{message}: {effect}", fix)
    return warning(f"{message}, until another of them is created anew", fix)


def _is_ours(device_class: DeviceClass) -> bool:
    return device_class.name.endswith(f".{DRIVER}")


def _how_to_keep(kept: str, others: list[str]) -> str:
    """The scheduler forgets the name when any class gives it up, until a class that has it changes.

    See https://github.com/kubernetes/kubernetes/issues/141103.
    """
    steps = "; ".join(map(_how_to_give_up, others))
    touch = f"kubectl annotate deviceclass {kept} --overwrite {DRIVER}/touched=$(date +%s)"
    return f"{steps}; then run `{touch}`, so that the scheduler reads that class again"


def _how_to_give_up(name: str) -> str:
    if name == _NVIDIA_CLASS:
        return "upgrade NVIDIA's DRA chart with `--set resources.gpus.enabled=false`"
    patch = '{"spec":{"extendedResourceName":null}}'
    return (
        f"run `kubectl patch deviceclass {name} --type=merge -p '{patch}'`, "
        "and remove that field from its chart or manifest"
    )


def domain_crd(facts: Facts) -> list[Verdict]:
    """Whether the Domain CRD is as new as the agent. The API server drops fields that it lacks."""
    if not facts.cluster.snapshot.dra:
        return []
    fix = "install the chart, run `helm upgrade`, or apply helm/dra-driver/files/domains.yaml"
    if (schema := facts.cluster.domain_schema.value) is None:
        raise CannotTellError("the API server publishes no schema for Domains", fix)
    if missing := [path for path in _NEWER_FIELDS if not _has_field(schema, *path.split("."))]:
        outermost = (path for path in missing if path.rpartition(".")[0] not in missing)
        return [warning(f"the Domain CRD is old, and lacks {', '.join(outermost)}", fix)]
    return [ok("the Domain CRD has every field of this release")]


def _has_field(schema: Schema, name: str, *inner: str) -> bool:
    fields = (schema.items or schema).properties
    return name in fields and (not inner or _has_field(fields[name], *inner))


def config(facts: Facts) -> list[Verdict]:
    """Whether the agents' config is valid, and whether its kinds can all be served together."""
    if facts.on_node:
        found = [broken(fault, _UPGRADE) for fault in name_conflicts(facts.on_node.config.kinds)]
    else:
        found = [it for pool in facts.cluster.pools for it in _pool_config(facts.cluster, pool)]
    return found or [ok("it is valid, and no two kinds use the same name")]


def _pool_config(cluster: ClusterFacts, pool: Workload) -> list[Verdict]:
    read = config_of(pool.spec.template)
    if not read.fault:
        return [broken(f"{pool.ref}: {fault}", _UPGRADE) for fault in name_conflicts(read.kinds)]
    # An agent exits with status 2 for a bad config. If none has, this command may be the older one.
    pods = (pod for pod in cluster.agents if pool_of(cluster.snapshot, pod) is pool)
    endings = (last_termination(it) for pod in pods for it in pod.status.container_statuses[:1])
    if any(ending and ending.exit_code == 2 for ending in endings):
        return [broken(f"the agents of {pool.ref} refuse their config: {read.fault}", _UPGRADE)]
    message = f"this release can't read the config of {pool.ref}, and no agent has refused it yet"
    fix = f"if the agents are of a newer release, use its `doctor`; otherwise {_UPGRADE}"
    return [warning(f"{message}: {read.fault}", fix)]


def agents(facts: Facts) -> list[Verdict]:
    """Whether the agents, and the controller, run where they should."""
    if facts.on_node:
        return _own_agent(facts)
    cluster = facts.cluster
    down = {
        node.name: excerpt(condition(node.status.conditions, "Ready").message)
        for node in filter(is_down, cluster.nodes)
    }
    reachable = (pod for pod in cluster.agents if node_of(pod) not in down)
    found = [_unready(facts, pod) for pod in reachable if not pod.is_ready]
    found += [
        warning(f"the node is not ready ({down[node]})", NODE_DOWN_FIX, node)
        for node in map(node_of, cluster.agents)
        if node in down
    ]
    if not cluster.only:
        found += [_short_of_pods(cluster, pool) for pool in cluster.pools if missing_pods(pool) > 0]
    if not (cluster.agents or found):
        found.append(broken("no agent runs", _INSTALL, cluster.only))
    skipped = []
    for part in (_abandoned_nodes, _controller):
        try:
            found += part(cluster)
        except CannotTellError as error:
            skipped.append(error.verdict)
    return (found or [ok(f"{counted(len(cluster.agents), 'agent')} ready")]) + skipped


def _own_agent(facts: Facts) -> list[Verdict]:
    agent = facts.node.config.agent
    if facts.node.has_agent.value:
        if reasons := _own_reasons(facts, agent.node_name):
            fix = "see the other findings, and its log"
            return [broken(f"the agent is not ready ({reasons})", fix)]
        return [ok("an agent runs on this node")]
    # With no pod, it may be that the node is being checked before the driver is installed.
    pods = facts.in_cluster.snapshot.agents.items if facts.in_cluster else []
    fix = "pass the agent's own --kubelet-dir" if pods else _INSTALL
    absent = warning(f"no agent keeps its state in {agent.kubelet_dir}", fix)
    return [_unready(facts, pod) for pod in pods if not pod.is_ready] or [absent]


def _unready(facts: Facts, pod: Pod) -> Verdict:
    reasons = _own_reasons(facts, node_of(pod)) or not_ready_reason(pod)
    fix = f"if no other finding says why, see its events and log in namespace {pod.namespace}"
    return broken(f"the agent is not ready ({reasons})", fix, node_of(pod))


def _own_reasons(facts: Facts, node: str) -> str:
    return "; ".join(f"{it.name}: {it.detail}" for it in facts.reported_on(node) if not it.ok)


def _short_of_pods(cluster: ClusterFacts, pool: Workload) -> Verdict:
    refusal = cluster.complaints.get(pool.uid, ["no Event says why"])[0]
    fix = f"see `kubectl describe daemonset -n {pool.namespace} {pool.name}`"
    if "PodSecurity" in refusal:
        fix = f"label namespace {pool.namespace} pod-security.kubernetes.io/enforce=privileged"
    return broken(f"{pool.ref} has no pod on {counted(missing_pods(pool), 'node')}: {refusal}", fix)


def _abandoned_nodes(cluster: ClusterFacts) -> list[Verdict]:
    """A node without an agent is usual, unless the driver's devices there are allocated."""
    message = "the node has claims and no agent, so their pods can neither start nor be deleted"
    fix = (
        "label the node so that a node pool selects it, or add a node pool that does; "
        "drain a node before you take it out of its pool"
    )
    return [broken(message, fix, node) for node in cluster.abandoned_nodes.value]


def _controller(cluster: ClusterFacts) -> list[Verdict]:
    found = cluster.controller.value
    if not (found and (problem := controller_problem(found))):
        return []
    return [broken(f"{problem[0]}, so Domains get no templates and no members", problem[1])]


@dataclass(frozen=True)
class _KubeletFault:
    first: tuple[int, ...]
    before: tuple[int, ...]
    status: Status
    effect: str
    fix: str


_TWO_CLAIMS = "can't start a pod that has both a new claim and one that a running pod uses"
_LATEST_PATCH = "give each pod claims of its own, or upgrade to the latest patch release"
_KUBELET_FAULTS = (
    _KubeletFault(
        (1,),
        (1, 32),
        Status.WARNING,
        "is too old for the DRA that the cluster serves, so it takes classic pods only",
        "upgrade the kubelet to 1.34.2 or later",
    ),
    _KubeletFault(
        (1, 32),
        (1, 33),
        Status.NOTE,
        "deletes the node's slices the moment that an agent stops",
        "upgrade the kubelet to 1.33 or later, which waits 30 s",
    ),
    _KubeletFault(  # kubernetes/kubernetes#133920
        (1, 34),
        (1, 34, 2),
        Status.BROKEN,
        "stops preparing claims once its connection to a driver has been idle for 30 minutes",
        "upgrade the kubelet to 1.34.2 or later; until then, restart it when pods hang",
    ),
    # kubernetes/kubernetes#135901
    _KubeletFault((1, 34), (1, 34, 4), Status.NOTE, _TWO_CLAIMS, _LATEST_PATCH),
    _KubeletFault((1, 35), (1, 35, 1), Status.NOTE, _TWO_CLAIMS, _LATEST_PATCH),
)


def kubelet_version(facts: Facts) -> list[Verdict]:
    """Whether a kubelet has a known fault. Those matter only where claims are used."""
    reported = {it.name: it.status.node_info.kubelet_version for it in facts.cluster.served_nodes}
    versions = {node: version for node, version in reported.items() if version_of(version)}
    if not versions:
        raise CannotTellError("no node of ours has reported its kubelet's version")
    found = [
        Verdict(fault.status, f"kubelet {version} {fault.effect}", fault.fix, node)
        for fault in (_KUBELET_FAULTS if facts.uses_dra else ())
        for node, version in versions.items()
        if fault.first <= version_of(version) < fault.before
    ]
    return found or [ok(f"no fault is known in {first_few(versions.values())}")]


def slices(facts: Facts) -> list[Verdict]:
    """Whether the ResourceSlices are there, whole, and true to the nodes."""
    if not facts.cluster.snapshot.dra:
        return [ok("none are needed without DRA")]
    drivers = {DRIVER, *(config.kind.driver for _, config in facts.kinds)}
    refused = [
        broken(f"the slices of {check.name} can't be published: {check.detail}", _UNBLOCK, node)
        for node, check in facts.reported
        if check.name in drivers and not check.ok
    ]
    if refused and facts.on_node:
        return refused
    newest = newest_pools(facts.cluster.slices)
    pools = {pool[0].spec.node_name or pool[0].spec.pool.name: pool for pool in newest}
    found = refused + [
        broken("the node's pool of slices is incomplete, so the scheduler skips it", _UNBLOCK, node)
        for node, pool in pools.items()
        if not is_complete(pool)
    ]
    if facts.on_node:
        found += _against_hardware(facts, next(iter(pools.values()), []))
    else:
        found += _against_agents(facts, {*pools}, {refusal.node for refusal in refused})
    if not (found or pools or facts.on_node or facts.reports):
        raise CannotTellError("no agent was found that would publish them")
    return found or [ok(f"{counted(len(pools), 'node')} published in full")]


def _against_hardware(facts: Facts, pool: list[Slice]) -> list[Verdict]:
    if not facts.node.has_agent.value:
        if pool and not any(map(is_running, facts.cluster.agents)):
            return [_ORPHANED]
        raise CannotTellError("no agent was found that would publish them")
    if not facts.node.knows_kinds:
        raise CannotTellError("the agent's kinds are not known", "pass the agent's own --config")
    healthy = {device.name for device in facts.node.scan.claimable if not device.problem}
    groups = (group for one in pool for group in one.groups if not group.fields.taints)
    listed = (name for group in groups for name in group.names)
    published = {name if name in healthy else device_of_slot(name) or name for name in listed}
    fix = f"unless that changed within the rescan interval, {_UNBLOCK}"
    found = []
    if missing := healthy - published:
        found.append(broken(f"no slice offers {first_few(missing)}, which the node has", fix))
    if stale := published - healthy:
        message = f"slices are stale: they offer {first_few(stale)}, gone or unhealthy"
        found.append(broken(message, fix))
    return found


def _against_agents(facts: Facts, published: set[str], refused: set[str | None]) -> list[Verdict]:
    running = {node_of(pod): pod for pod in facts.cluster.agents if is_running(pod)}
    found = [replace(_ORPHANED, node=node) for node in published - running.keys()]
    for node in running.keys() - published - refused:
        pool, checks = pool_of(facts.cluster.snapshot, running[node]), facts.reported_on(node)
        ours = {
            key
            for key, config in (config_of(pool.spec.template).kinds.items() if pool else ())
            if config.kind.driver == DRIVER and config.settings.serves(Route.DRA)
        }
        if any(check.name in ours and not check.trouble for check in checks):
            state = "; ".join(check.detail for check in checks if check.name == DRIVER)
            fix = "turn on the feature gate DynamicResourceAllocation in the node's kubelet"
            found.append(warning(f"the node has devices and no slices: {state}", fix, node))
    return found + [gap for gap in facts.unheard if gap.node and gap.node not in published]


def autoscaler(facts: Facts) -> list[Verdict]:
    """Whether an autoscaler manages the nodes, and what our slices then do to it."""
    cluster, found = facts.cluster, []
    if not cluster.slices:
        return [ok("there are no slices that an autoscaler could misread")]
    if any(node.metadata.label(_KARPENTER_LABEL) for node in cluster.nodes):
        message = "Karpenter manages nodes here, and by default adds none for a pod with a claim"
        fix = f"use classic names and a NodeOverlay: {_READ_ON}"
        found.append(Verdict(Status.NOTE, message, fix))
    for status in known(cluster.autoscalers, CONFIG_MAPS)[:1]:
        found += _under_cluster_autoscaler(cluster, f"cluster-autoscaler (ConfigMap {status.ref})")
    return found or [ok("there is no sign of cluster-autoscaler or Karpenter")]


def _under_cluster_autoscaler(cluster: ClusterFacts, who: str) -> list[Verdict]:
    """It does not tell its version, which is meant to be that of Kubernetes."""
    scoring = "scores a node that has slices by its allocated devices, and not by CPU or memory"
    if () < version_of(cluster.snapshot.version) < _AUTOSCALER_COUNTS_DEVICES:
        return [Verdict(Status.NOTE, f"{who} runs, and from 1.35 {scoring}", _READ_ON)]
    message = f"{who} {scoring}, so it may drain a busy node whose pods fit elsewhere"
    found = [Verdict(Status.NOTE, message, _READ_ON)]
    for pool in newest_pools(cluster.slices):
        groups, node = [group for one in pool for group in one.groups], pool[0].spec.node_name
        kinds = {group.attributes.get("kind") for group in groups}
        if "domain" in kinds and "hypervisor" not in kinds:
            idle = "cluster-autoscaler misreads the node for its slices, and it has no hypervisor"
            fix = "keep the agent to VM nodes with `agent.nodeSelector`, or turn `domain` off here"
            found.append(warning(idle, fix, node))
        if any(group.fields.allow_multiple_allocations for group in groups):
            full = "cluster-autoscaler takes a shared device with one claim for fully used"
            found.append(warning(full, "set `agent.config.keepSlots: true`", node))
    return found
