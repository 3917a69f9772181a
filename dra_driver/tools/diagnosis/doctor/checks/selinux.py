"""Whether SELinux keeps the agent from the kubelet, or pods from their claims' files."""

import os
from contextlib import suppress
from pathlib import Path

from dra_driver.domains.directories import HOLD_PREFIX
from dra_driver.infra.state import DriverState
from dra_driver.model.host import Host
from dra_driver.tools.diagnosis.doctor.context import CheckContext
from dra_driver.tools.diagnosis.doctor.processes import processes
from dra_driver.tools.diagnosis.doctor.verdicts import (
    CannotTellError,
    Status,
    Verdict,
    broken,
    ok,
    warning,
)

_ENFORCE = "/sys/fs/selinux/enforce"
_CONFINED = "container_t"
_READABLE = ("container_file_t", "container_ro_file_t")
_UNCONFINE = "set the chart's agent.seLinuxOptions to {type: spc_t}"


async def check(context: CheckContext) -> list[Verdict]:
    host = context.node.host
    if not host.exists("/sys"):
        raise CannotTellError(f"{host.path('/sys')} is not there", "run doctor on the host")
    if (enforce := host.read(_ENFORCE)) is None and host.exists(_ENFORCE):
        raise CannotTellError(f"{host.path(_ENFORCE)} can't be read", "run doctor on the host")
    if enforce != "1":
        return [ok("SELinux is not enforcing")]
    state = DriverState(context.node.config.agent.kubelet_dir)
    return [_of_agent(_agent_type(host)), *_of_files(state)]


def _of_agent(domain: str | None) -> Verdict:
    effect = "can't use the kubelet's sockets"
    if domain is None:
        message = f"SELinux is enforcing, and no agent is in sight; a confined one {effect}"
        return Verdict(Status.SKIPPED, message, _UNCONFINE)
    if domain == _CONFINED:
        return broken(f"SELinux confines the agent as {domain}, which {effect}", _UNCONFINE)
    return ok(f"SELinux is enforcing, and the agent runs as {domain}")


def _agent_type(host: Host) -> str | None:
    """In the agent's pod the host's processes are out of sight, but this one has its label."""
    for process in processes(host, "dra-driver"):
        if "run" in process.arguments[1:3]:
            return _type_of(host.read(f"{process.directory}/attr/current"))
    if host.exists("/proc/1"):  # they are in sight, so this is not the agent's pod
        return None
    own = _type_of(Host(Path("/")).read("/proc/self/attr/current"))
    return own if own in (_CONFINED, "spc_t") else None


def _of_files(state: DriverState) -> list[Verdict]:
    """The runtime relabels a pod's volumes, but not what CDI mounts."""
    with suppress(OSError):
        label = _type_of(os.getxattr(state.claims, "security.selinux").decode(errors="replace"))
        if label not in _READABLE and state.holds.keys(HOLD_PREFIX):
            message = f"{state.claims} is {label}, so confined pods can't read their Domains' files"
            fix = f"semanage fcontext -a -t {_READABLE[0]} '{state.root}(/.*)?'"
            return [warning(message, f"run `{fix} && restorecon -RF {state.root}`")]
    return []


def _type_of(label: str | None) -> str | None:
    parts = (label or "").rstrip("\0").split(":")
    return parts[2] if len(parts) > 2 else None
