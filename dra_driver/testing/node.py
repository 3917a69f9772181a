"""A node in a temporary directory: the real agent, as a process, beside the stand-in kubelet."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from tenacity import RetryError, Retrying, retry_if_result, stop_after_delay, wait_fixed

from dra_driver.model.errors import ClaimError, DriverError
from dra_driver.model.host import Host
from dra_driver.model.names import DRIVER, Json
from dra_driver.testing.api_client import ApiClient
from dra_driver.testing.host import SimulatedHost
from dra_driver.testing.kubelet import ClassicClient, DraClient, Kubelet
from dra_driver.testing.runtime import Container, check_host_paths, resolve

T = TypeVar("T")

COMMAND = [sys.executable, "-m", "dra_driver"]
# All that the agent inherits: a variable such as KUBECONFIG could lead it to a real cluster.
_INHERITED = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "TMPDIR")


def wait_for(what: str, find: Callable[[], T | None], seconds: float = 60) -> T:
    """The first true value that `find` returns."""
    waiting = Retrying(
        retry=retry_if_result(lambda found: not found),
        wait=wait_fixed(0.02),
        stop=stop_after_delay(seconds),
    )
    try:
        found = waiting(find)
    except RetryError:
        raise DriverError(f"gave up waiting for {what}") from None
    assert found
    return found


class Process:
    """A `dra-driver` command that keeps running."""

    def __init__(self, command: Sequence[str], environ: Mapping[str, str], log: Path) -> None:
        inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        self._log = log
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                command, env=inherited | dict(environ), stdout=output, stderr=output
            )

    @property
    def log(self) -> str:
        return self._log.read_text()

    @property
    def running(self) -> bool:
        return self.process.poll() is None

    def wait_for_log(self, text: str, times: int = 1) -> None:
        wait_for(f"{text!r} in the log", lambda: self.log.count(text) >= times)

    def reload(self) -> None:
        self.process.send_signal(signal.SIGHUP)

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        self.process.send_signal(how)
        return self.process.wait(30)

    def close(self) -> None:
        self.stop(signal.SIGKILL)


class SimulatedNode:
    def __init__(self, name: str, api: ApiClient | None) -> None:
        self.name = name
        self.root = Path(tempfile.mkdtemp(prefix="dra-", dir=_short_temporary_directory()))
        self.host = SimulatedHost(self.root / "host")
        self.runtime_host: Host = self.host  # where containers get their devices and mounts from
        self.kubelet = Kubelet(self.root / "kubelet")
        self.state = self.kubelet.root / "plugins" / DRIVER
        self.cdi_dir = self.root / "cdi"
        self.config_file = self.root / "config.yaml"
        self.kubeconfig = self.root / "kubeconfig"
        self.program = list(COMMAND)
        self.processes: list[Process] = []
        self.host.create()
        self.configure()
        if api:
            api.write_kubeconfig(self.kubeconfig)

    def configure(self, **keys: object) -> None:
        self.config_file.write_text(json.dumps(keys))

    def start_agent(self, *flags: str, environ: Mapping[str, str] | None = None) -> Process:
        own = {
            "node-name": self.name,
            "config": self.config_file,
            "host-root": self.host.root,
            "kubelet-dir": self.kubelet.root,
            "cdi-dir": self.cdi_dir,
            **({"kubeconfig": self.kubeconfig} if self.kubeconfig.exists() else {}),
        }
        given = [f"--{flag}={value}" for flag, value in own.items()]
        return self.start("run", *given, *flags, environ=environ)

    def start(self, *arguments: str, environ: Mapping[str, str] | None = None) -> Process:
        log = self.root / f"{arguments[0]}-{len(self.processes)}.log"
        self.processes.append(Process([*self.program, *arguments], environ or {}, log))
        return self.processes[-1]

    def plugin(self, driver: str = DRIVER) -> DraClient:
        return wait_for(f"{driver} to register", lambda: self.kubelet.plugins(driver))[-1]

    def classic(self, resource: str) -> ClassicClient:
        def listed() -> ClassicClient | None:
            plugin = self.kubelet.classic.get(resource)
            return plugin if plugin and plugin.devices is not None else None

        return wait_for(f"{resource} to register", listed)

    def prepare(
        self, claim: Json, driver: str = DRIVER, seconds: float = 45, request: str = ""
    ) -> list[str]:
        """Return the CDI ids for a container that names the claim, and perhaps one request of it.

        Raise ClaimError with the agent's own words if it refuses.
        """
        answer = self.plugin(driver).prepare(claim, seconds=seconds)[claim["metadata"]["uid"]]
        if answer.error:
            raise ClaimError(answer.error)
        return [
            cdi_id
            for device in answer.devices
            if not request or not device.request_names or request in device.request_names
            for cdi_id in device.cdi_device_ids
        ]

    def unprepare(self, claim: Json, driver: str = DRIVER) -> None:
        if error := self.plugin(driver).unprepare(claim)[claim["metadata"]["uid"]].error:
            raise ClaimError(error)

    def container(self, cdi_ids: Sequence[str]) -> Container:
        container = resolve(self.cdi_dir, cdi_ids)
        check_host_paths(container, self.runtime_host, self.kubelet.root)
        return container

    def traces(self, api_object: Json) -> list[str]:
        """Every path on the node that is named for the object."""
        uid = api_object["metadata"]["uid"]
        return [
            os.path.join(parent, name)
            for top in (self.kubelet.root, self.cdi_dir)
            for parent, directories, names in os.walk(top)
            for name in directories + names
            if uid in name
        ]

    def close(self) -> None:
        for process in self.processes:
            process.close()
        self.kubelet.stop()
        wait_for(f"{self.root} to go", self._remove)

    def _remove(self) -> bool:
        """A killed agent's children may write for a moment longer."""
        shutil.rmtree(self.root, ignore_errors=True)
        return not self.root.exists()


def _short_temporary_directory() -> str:
    """A socket's path holds only 107 bytes."""
    usual = tempfile.gettempdir()
    return usual if len(usual) <= 24 else "/tmp"
