"""Keeps NVIDIA's MPS control daemon running as the agent's plan says.

It is a process apart from the agent, because every MPS client ends with the daemon.
"""

import logging
import os
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from dra_driver.kinds.nvidia.driver_location import find_roots, require_library
from dra_driver.kinds.nvidia.gpu.mps import MpsControl, MpsPlan
from dra_driver.kinds.nvidia.nvml import nvml_session
from dra_driver.kinds.nvidia.roots import resolve_under
from dra_driver.sdk import DriverError, Host
from dra_driver.sdk.runtime import describe, files

log = logging.getLogger(__name__)

_POLL = 0.5
_TIMEOUT = 10.0
_CONTAINER_LABEL = b"system_u:object_r:container_file_t:s0"


class _Daemon:
    def __init__(self, plan: MpsPlan, host: Host) -> None:
        self.plan, self._host = plan, host
        self._driver = find_roots(host, plan.driver_root).driver_seen
        self._control = MpsControl(plan, host, self._driver)
        self._limits: MpsPlan | None = None
        program = self._control.program()
        for directory in self._control.env.values():
            os.makedirs(directory, exist_ok=True)
        shm = host.path(f"{plan.root}/shm")
        shm.mkdir(exist_ok=True)
        shm.chmod(0o1777)
        if host.exists("/sys/fs/selinux"):
            _label_for_containers(host.path(plan.directory("pipe")))
            _label_for_containers(shm)
        env = self._control.env | {
            "CUDA_VISIBLE_DEVICES": ",".join(plan.memory),
            "LD_LIBRARY_PATH": str(self._link_libraries()),
            # It starts nvidia-cuda-mps-server from its path.
            "PATH": f"{os.environ.get('PATH', os.defpath)}:{program.parent}",
        }
        self._set_exclusive(True)
        try:
            self._process = subprocess.Popen([program, "-f"], stdin=subprocess.DEVNULL, env=env)
        except OSError:
            self._set_exclusive(False)
            raise

    def serves(self, plan: MpsPlan | None) -> bool:
        if (status := self._process.poll()) is not None:
            log.warning("the MPS control daemon ended with status %d", status)
            return False
        return plan is not None and self.plan.same_daemon(plan)

    def limit(self, plan: MpsPlan) -> None:
        if plan == self._limits:
            return
        send = Retrying(
            retry=retry_if_exception_type(DriverError),  # it may not be listening yet
            wait=wait_fixed(0.1),
            stop=stop_after_delay(_TIMEOUT),
            reraise=True,
        ).wraps(self._control.send)
        for uuid, memory in plan.memory.items():
            if memory:
                send(f"set_default_device_pinned_mem_limit {uuid} {memory // 2**20}M")
        send(f"set_default_active_thread_percentage {plan.thread_percentage}")
        self._limits = plan
        log.info("MPS serves %s with %d replicas of each GPU", plan.resource, plan.replicas)

    def stop(self) -> None:
        with suppress(DriverError, subprocess.TimeoutExpired):
            if self._process.poll() is None:
                self._control.send("quit")
                self._process.wait(_TIMEOUT)
        self._process.kill()
        self._process.wait()
        with suppress(DriverError):  # the driver is gone, and its modes with it
            self._set_exclusive(False)
        log.info("MPS no longer serves %s", self.plan.resource)

    def _library(self) -> Path:
        """NVML's, found anew each time since the driver may have been upgraded."""
        return require_library(find_roots(self._host, self.plan.driver_root))

    def _link_libraries(self) -> Path:
        """The driver's libraries alone: beside them is the host's libc, which would break ours."""
        source = self._library().parent
        root = self._driver if source.is_relative_to(self._driver) else self._host.root
        links = self._host.path(f"{self.plan.root}/lib")
        files.remove(links)
        links.mkdir()
        for path in (*source.glob("libcuda.so*"), *source.glob("libnvidia-*.so*")):
            if target := resolve_under(root, str(path.relative_to(root))):
                (links / path.name).symlink_to(target)
        return links

    def _set_exclusive(self, exclusive: bool) -> None:
        """With the MPS server as a GPU's only process, no client can go round its limits."""
        with nvml_session(self._library()) as nvml:
            mode = nvml.NVML_COMPUTEMODE_DEFAULT
            if exclusive:
                mode = nvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS
            for uuid in self.plan.memory:
                try:
                    handle = nvml.nvmlDeviceGetHandleByUUID(uuid)
                    nvml.nvmlDeviceSetComputeMode(handle, mode)
                except nvml.NVMLError as error:
                    log.warning("can't set the compute mode of %s: %s", uuid, error)


def _label_for_containers(directory: Path) -> None:
    """Let confined containers use the directory. What the daemon creates there inherits this."""
    try:
        for path in (directory, *directory.rglob("*")):
            os.setxattr(path, "security.selinux", _CONTAINER_LABEL, follow_symlinks=False)
    except OSError as error:
        log.warning(
            "can't label %s container_file_t (%s): where SELinux is enforced, clients can't reach "
            "MPS until you run `chcon -R -t container_file_t` on it",
            directory,
            error.strerror,
        )


def follow_plan(path: Path, host: Host, stop: threading.Event) -> None:
    daemon, complaint = None, ""
    log.info("following %s", path)
    try:
        while not stop.wait(_POLL):
            try:
                plan = MpsPlan.model_validate_json(path.read_bytes()) if path.exists() else None
                if daemon and not daemon.serves(plan):
                    leaving, daemon = daemon, None
                    leaving.stop()
                if plan:
                    daemon = daemon or _Daemon(plan, host)
                    daemon.limit(plan)
                complaint = ""
            except (DriverError, OSError, ValueError) as error:
                if describe(error) != complaint:
                    complaint = describe(error)
                    log.error("can't run MPS, and will keep trying: %s", complaint)
    finally:
        if daemon:
            daemon.stop()
