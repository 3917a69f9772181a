"""The checks of a node: its kubelet, devices, other plugins, runtime, records and SELinux.

From afar, the first four go by what the agents report and by the Node, and the rest are skipped.
"""

import re
import stat

from dra_driver.agent.claims.records import NewerRecordError, Record, StoredClaim
from dra_driver.infra.state import DriverState
from dra_driver.model.devices import Route, Trouble
from dra_driver.model.errors import counted, first_few
from dra_driver.sdk.diagnosis import (
    CannotTellError,
    Status,
    Verdict,
    broken,
    ok,
    warning,
)
from dra_driver.tools.diagnosis.doctor.facts import (
    CONFINED,
    DEFAULT_ROOT,
    UNCONFINED,
    ClosedDevice,
    ClusterFacts,
    Facts,
    NodeFacts,
    Rival,
    is_running,
)
from dra_driver.tools.diagnosis.doctor.runtime import (
    Cdi,
    applies_cdi_before_the_user,
    cdi_by_version,
    version_needed_for_groups,
)
from dra_driver.tools.diagnosis.installation import node_of

_SET_ROOT = "set the chart's kubeletDir (--kubelet-dir) to"
_SET_CLASSIC_DIR = (
    f"set the chart's devicePluginDir (--device-plugin-dir) to {DEFAULT_ROOT}/device-plugins"
)
_REMOVE_RIVAL = "remove that plugin's DaemonSet from the node: the agent then takes over by itself"
_CORRECT = "correct what that names, and the agent offers the devices again by itself"
# In the kubelet's Event about a hostPath volume that it could not mount.
_NO_SUCH_PATH = re.compile(r'volume "(registration|pod-resources|device-plugins)".*?(/\S+)')
_GROUP_ACCESS = stat.S_IRGRP | stat.S_IWGRP
_READABLE_TYPES = ("container_file_t", "container_ro_file_t")


def kubelet_root(facts: Facts) -> list[Verdict]:
    """Whether the agent looks for the kubelet where the kubelet is."""
    return [_own_root(facts.on_node)] if facts.on_node else _mounted_roots(facts.cluster)


def _own_root(node: NodeFacts) -> Verdict:
    root, kubelet = node.config.agent.kubelet_dir, node.kubelet.value
    classic = kubelet.classic_socket
    if kubelet.confirms_root:
        if node.scan.classic and not kubelet.answers_classic:
            return broken(f"the kubelet does not answer on {classic}", _SET_CLASSIC_DIR)
        return ok(f"the kubelet answers in {root}")
    if actual := kubelet.other_root:
        return broken(f"the kubelet's root is {actual}, not {root}", f"{_SET_ROOT} {actual}")
    if not kubelet.has_registry:
        message = f"{root} is not a kubelet's root: it has no plugins_registry"
        return broken(message, f"{_SET_ROOT} the kubelet's --root-dir")
    if not kubelet.answers_classic:
        fix = f"run doctor as root; start the kubelet; or {_SET_ROOT} its --root-dir"
        return broken(f"no kubelet answers in {root}", fix)
    # The classic socket stays in /var/lib/kubelet whatever the root, so it proves nothing.
    reason = f"a kubelet answers on {classic}, but no pod-resources socket confirms its root"
    return Verdict(Status.SKIPPED, reason)


def _mounted_roots(cluster: ClusterFacts) -> list[Verdict]:
    """The chart mounts the kubelet's own directories, so with a wrong one no pod starts."""
    stuck, found = [pod for pod in cluster.agents if not is_running(pod)], []
    for pod in stuck:
        if match := _NO_SUCH_PATH.search("\n".join(cluster.complaints.get(pod.uid, []))):
            fix = f"{_SET_ROOT} the kubelet's --root-dir, for this node's pool"
            if match[1] == "device-plugins":
                fix = _SET_CLASSIC_DIR
            path = match[2].removesuffix("/plugins_registry").removesuffix("/pod-resources")
            found.append(broken(f"the kubelet has no sockets in {path}", fix, node_of(pod)))
    if started := len(cluster.agents) - len(stuck):
        return found or [ok(f"{counted(started, 'agent')} found the kubelet's directories")]
    return found or [Verdict(Status.SKIPPED, "no agent has started")]


def devices(facts: Facts) -> list[Verdict]:
    """Whether each kind that is on has healthy devices to offer."""
    found = _scanned(facts) if facts.on_node else _reported(facts)
    return found or [ok("no kind is on")]


def _scanned(facts: Facts) -> list[Verdict]:
    found, withheld = [], []
    for status in facts.node.scan.kinds:
        trouble = status.trouble
        # Where only some of its devices are withheld, each of those is named instead.
        if trouble and (trouble.cause != "withheld" or status.withheld):
            remedy = status.kind.remedy()
            found.append(_troubled(facts, status.key, trouble, Status.BROKEN, remedy))
        else:
            healthy = f"{status.key}: {counted(len(status.offer.devices), 'healthy device')}"
            found.append(ok("; ".join(filter(None, [healthy, status.offer.note]))))
        fix = f"mend that to have it offered, or else take it out of kinds.{status.key}"
        for name, reason in status.offer.withheld.items():
            withheld.append(warning(f"{name} is withheld: {reason}", fix))
    return found + withheld


def _reported(facts: Facts) -> list[Verdict]:
    found = []
    is_any_silent = any(report.error for report in facts.reports.values())
    for key in dict(facts.kinds):
        troubles = {node: check.trouble for node, check in facts.reported if check.name == key}
        if healthy := sum(trouble is None for trouble in troubles.values()):
            found.append(ok(f"{key}: healthy on {counted(healthy, 'node')}"))
        # Nodes without the hardware are usual in a cluster, as long as some have it.
        absence = Status.WARNING if healthy or is_any_silent else Status.BROKEN
        found += [
            _troubled(facts, key, it, absence, node=node) for node, it in troubles.items() if it
        ]
    return found + facts.unheard


def _troubled(
    facts: Facts,
    key: str,
    trouble: Trouble,
    absence: Status,
    remedy: str | None = None,
    node: str | None = None,
) -> Verdict:
    if trouble.cause == "absent":
        message = f"{key} offers nothing: {trouble.message.removesuffix(f'; {remedy}')}"
        fix = f"{remedy or 'mend that on the node'}; or turn kinds.{key} off in this node's pool"
        return Verdict(absence, message, fix, node)
    if trouble.cause == "withheld":
        fix = "list the hardware only once; or, if pods hold it, wait for them or drain the node"
        if trouble.rival:
            fix = _how_to_take_over(facts, trouble.rival)
        return warning(f"{key} is withheld: {trouble.message}", fix, node)
    fixes = dict(facts.kinds)[key].kind.diagnostics.problem_fixes
    fix = next((fixes[code] for code in trouble.problem_codes if code in fixes), _CORRECT)
    return broken(f"{key} is unhealthy: {trouble.message}", fix, node)


def rivals(facts: Facts) -> list[Verdict]:
    """Whether another plugin has one of our names."""
    if node := facts.on_node:
        names = first_few(node.scan.drivers | node.scan.classic_names) or "a name of ours"
        found = [_rival(facts, rival) for rival in node.rivals.value]
        return found or [ok(f"no other plugin has {names}")]
    found = [
        broken(
            f"another plugin serves {check.name}, and the agent stands by",
            _how_to_take_over(facts, check.name),
            name,
        )
        for name, check in facts.reported
        if check.trouble and check.trouble.cause == "displaced"
    ]
    return found + facts.unheard or [ok("no agent stands by for another plugin")]


def _rival(facts: Facts, rival: Rival) -> Verdict:
    name, socket = rival.name, rival.socket
    if rival.route is Route.DRA:
        return broken(f"another plugin registers the driver {name} on {socket}", _REMOVE_RIVAL)
    if socket:
        return broken(f"another plugin serves {name} on {socket}", _how_to_take_over(facts, name))
    message = f"another plugin has registered {name}, with ids {first_few(rival.ids)}"
    return broken(message, f"{_REMOVE_RIVAL}, once it is restarted")


def _how_to_take_over(facts: Facts, classic_name: str) -> str:
    fixes = (config.kind.diagnostics.takeover_fixes.get(classic_name) for _, config in facts.kinds)
    return next(filter(None, fixes), _REMOVE_RIVAL)


def cdi(facts: Facts) -> list[Verdict]:
    """Whether the runtime applies CDI specs, without which a claim's pod gets nothing."""
    if not facts.on_node:
        if not (nodes := facts.cluster.served_nodes):
            raise CannotTellError("no node has an agent")
        runtimes = {node.name: node.status.node_info.container_runtime_version for node in nodes}
        return [_cdi(facts, cdi_by_version(runtime), node) for node, runtime in runtimes.items()]
    if ours := facts.node.ignored_cdi_dir.value:
        theirs = facts.node.cdi.directories
        message = f"the runtime reads CDI specs in {', '.join(theirs)}, and not in {ours}"
        return [broken(message, f"set the chart's cdiDir (--cdi-dir) to {theirs[-1]}")]
    if facts.node.cdi.on is not False and (too_old := _too_old_for_groups(facts.node)):
        return too_old
    return [_cdi(facts, facts.node.cdi)]


def _too_old_for_groups(node: NodeFacts) -> list[Verdict]:
    needed = version_needed_for_groups(node.runtime)
    return [
        broken(
            f"{node.runtime} can't read CDI 0.7.0, so no pod that has {status.key} starts",
            f"upgrade to {needed} or later",
        )
        for status, resource in node.scan.classic
        if needed and any(it.groups for spec in resource.specs for it in spec.devices.values())
    ]


def _cdi(facts: Facts, found: Cdi, node: str | None = None) -> Verdict:
    if found.on:
        return ok(found.evidence)
    if found.on is None and not found.doubtful:
        message = f"{found.evidence}; the setting can't be seen from here"
        fix = "run doctor on the host, as root, where it can ask the runtime"
        return Verdict(Status.SKIPPED, message, fix)
    if not facts.uses_dra:
        effect = "classic pods get devices with the host's owner and mode"
        return warning(f"{found.evidence}: {effect}", found.fix, node)
    status = Status.WARNING if found.doubtful else Status.BROKEN
    effect = "pods with claims start without their devices"
    return Verdict(status, f"{found.evidence}: {effect}", found.fix, node)


def device_access(facts: Facts) -> list[Verdict]:
    """Whether a pod can open its devices, if it is not root or has a user namespace."""
    node = facts.node
    found = [_closed(device, node.cdi) for device in node.closed_devices.value]
    if node.cdi.on is not False and (fault := node.device_hook_fault.value):
        found += _without_device_hook(node, fault)
    if node.cdi.pod_owns_devices:
        return found or [ok("the runtime gives each device to the pod's user")]
    return found or [ok("every classic device is open to all, or gets its owner through CDI")]


def _without_device_hook(node: NodeFacts, fault: str) -> list[Verdict]:
    is_installed = node.has_device_hook.value
    fix = "mount that directory with `exec`" if is_installed else "run the agent from its image"
    if applies_cdi_before_the_user(node.runtime):
        effect = f"{node.runtime} gives devices to root, and a pod's other users can't open them"
        return [
            broken(
                f"{fault}, so {effect}",
                f"upgrade CRI-O to 1.31.11, 1.32.7, 1.33.3 or a later patch, or {fix}",
            )
        ]
    effect = "under runc a pod with `hostUsers: false` gets devices with the host's owner and mode"
    # Only the image has the hook, so its absence is no fault of the node's.
    return [warning(f"{fault}, so {effect}", f"{fix}, or use crun")] if is_installed else []


def _closed(device: ClosedDevice, runtime: Cdi) -> Verdict:
    file = device.file
    state = f"{device.path} is {file.st_uid}:{file.st_gid} {stat.S_IMODE(file.st_mode):04o}"
    effect = f"a pod that gets it as {device.resource.name} and is not root can't open it"
    fix = f"give {device.path} mode 0666 with a udev rule"
    if by_group := file.st_mode & _GROUP_ACCESS == _GROUP_ACCESS:
        fix = f"add {file.st_gid} to the pod's supplementalGroups, or {fix}"
    if not device.resource.cdi:  # as with the plugin that it replaces
        return warning(f"{state}: {effect}", fix)
    fix = f"turn CDI on in the runtime; or {fix}"
    if runtime.on is False:
        return broken(f"{state} and CDI is off: {effect}", fix)
    # Most distributions keep such a device to a group, and most runtimes have CDI on.
    status = Status.SKIPPED if by_group and not runtime.doubtful else Status.WARNING
    return Verdict(status, f"{state}: if CDI is off, {effect}", fix)


def records(facts: Facts) -> list[Verdict]:
    """Whether every claim's record can be read, and whether an undo is pending."""
    claims = facts.node.claims.value
    found = [_unusable(claim) for claim in claims if claim.fault]
    found += [_pending_undo(it.record) for it in claims if it.record and it.record.undo_error]
    return found or [ok(f"{counted(len(claims), 'record')}, none set aside")]


def _unusable(claim: StoredClaim) -> Verdict:
    if isinstance(claim.fault, NewerRecordError):
        return broken(claim.fault.problem, claim.fault.fix)
    return broken(
        f"{claim.fault}: the claim's devices stay held, and its CDI spec can't be rebuilt",
        f"delete the pod of the ResourceClaim with UID {claim.uid}, which removes the file",
    )


def _pending_undo(record: Record) -> Verdict:
    effect = ", and keeps its devices" if record.changes else ""
    return broken(
        f"claim {record.claim.ref} has a pending undo{effect}: {record.undo_error}",
        "remove the cause that this names; the agent tries again within seconds",
    )


def selinux(facts: Facts) -> list[Verdict]:
    """Whether SELinux keeps the agent from the kubelet, or pods from their claims' files."""
    if (types := facts.node.selinux.value) is None:
        return [ok("SELinux is not enforcing")]
    found = [_confinement(types.agent_type)]
    # The runtime relabels a pod's volumes, but not what CDI mounts.
    if (label := types.domain_files_type) and label not in _READABLE_TYPES:
        state = DriverState(facts.node.config.agent.kubelet_dir)
        message = f"{state.claims} is {label}, so confined pods can't read their Domains' files"
        relabel = f"semanage fcontext -a -t {_READABLE_TYPES[0]} '{state.root}(/.*)?'"
        found.append(warning(message, f"run `{relabel} && restorecon -RF {state.root}`"))
    return found


def _confinement(agent_type: str | None) -> Verdict:
    effect = "can't use the kubelet's sockets"
    fix = f"set the chart's agent.seLinuxOptions to {{type: {UNCONFINED}}}"
    if agent_type is None:
        message = f"SELinux is enforcing, and no agent is in sight; a confined one {effect}"
        return Verdict(Status.SKIPPED, message, fix)
    if agent_type == CONFINED:
        return broken(f"SELinux confines the agent as {agent_type}, which {effect}", fix)
    return ok(f"SELinux is enforcing, and the agent runs as {agent_type}")
