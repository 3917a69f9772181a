"""Whether the agent looks for the kubelet where the kubelet is."""

import os
import re
from contextlib import suppress
from pathlib import Path

from dra_driver.agent.kubelet.pod_resources import PodResources
from dra_driver.infra.files import is_listening
from dra_driver.model.errors import counted
from dra_driver.model.host import Host
from dra_driver.tools.diagnosis.doctor.context import CheckContext
from dra_driver.tools.diagnosis.doctor.node_view import NodeView
from dra_driver.tools.diagnosis.doctor.processes import host_processes
from dra_driver.tools.diagnosis.doctor.verdicts import Status, Verdict, broken, ok

DEFAULT_ROOT = "/var/lib/kubelet"
USUAL_ROOTS = (DEFAULT_ROOT, "/var/lib/k0s/kubelet", "/var/snap/microk8s/common/var/lib/kubelet")

_CLASSIC_DIR = f"{DEFAULT_ROOT}/device-plugins"
_SET_ROOT = "set the chart's kubeletDir (--kubelet-dir) to"
_SET_CLASSIC = "set the chart's devicePluginDir (--device-plugin-dir) to"
_NO_SUCH_PATH = re.compile(r'volume "(registration|pod-resources|device-plugins)".*?(/\S+)')


async def check(context: CheckContext) -> list[Verdict]:
    return [_on_node(context.node_view)] if context.node_view else await _in_cluster(context)


def _on_node(node: NodeView) -> Verdict:
    root, classic = node.config.agent.kubelet_dir, node.config.agent.classic_dir / "kubelet.sock"
    # The classic socket stays in /var/lib/kubelet whatever the root, so it proves nothing.
    confirmed = is_listening(PodResources(root).socket)
    if not confirmed:
        _require_access(PodResources(root).socket)
        actual = _actual_root(node.host)
        if actual and root not in (node.host.path(actual), Path(actual)):
            return broken(f"the kubelet's root is {actual}, not {root}", f"{_SET_ROOT} {actual}")
        if not (root / "plugins_registry").is_dir():
            message = f"{root} is not a kubelet's root: it has no plugins_registry"
            return broken(message, f"{_SET_ROOT} the kubelet's --root-dir")
        if not is_listening(classic):
            fix = f"run doctor as root; start the kubelet; or {_SET_ROOT} its --root-dir"
            return broken(f"no kubelet answers in {root}", fix)
        reason = f"a kubelet answers on {classic}, but no pod-resources socket confirms its root"
        return Verdict(Status.SKIPPED, reason)
    if node.classic and not is_listening(classic):
        _require_access(classic)
        return broken(f"the kubelet does not answer on {classic}", f"{_SET_CLASSIC} {_CLASSIC_DIR}")
    return ok(f"the kubelet answers in {root}")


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


async def _in_cluster(context: CheckContext) -> list[Verdict]:
    """The chart mounts the kubelet's own directories, so with a wrong one no pod starts."""
    agents, found = context.cluster.agents.value, []
    stuck = [pod for pod in agents if not pod.running]
    failures = await context.cluster.event_messages("FailedMount") if stuck else {}
    for pod in stuck:
        if match := _NO_SUCH_PATH.search("\n".join(failures.get(pod.ref.uid, []))):
            fix = f"{_SET_ROOT} the kubelet's --root-dir, for this node's pool"
            if match[1] == "device-plugins":
                fix = f"{_SET_CLASSIC} {_CLASSIC_DIR}"
            path = match[2].removesuffix("/plugins_registry").removesuffix("/pod-resources")
            found.append(broken(f"the kubelet has no sockets in {path}", fix, pod.node))
    if started := len(agents) - len(stuck):
        return found or [ok(f"{counted(started, 'agent')} found the kubelet's directories")]
    return found or [Verdict(Status.SKIPPED, "no agent has started")]
