"""The lab, and what only it gives a test: a shell on a node, and power over its programs."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .cluster import DRIVER, Cluster
from .commands import REPOSITORY, run

SCRIPT = REPOSITORY / "lab" / "lab"
IMAGE = "dra-driver:lab"
MOVED_KUBELET_DIR = "/var/lib/k0s/kubelet"
KUBELET_DIRS = {
    "node-1": "/var/lib/kubelet",
    "node-2": "/var/lib/kubelet",
    "node-3": MOVED_KUBELET_DIR,
}


class Lab:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._env = {**os.environ, "LAB": str(directory / "lab")}
        self.cdi = self._env.get("CDI") or "on"
        kubeconfig = directory / "lab" / "kubeconfig"
        self.cluster = Cluster(kubeconfig, self._env, [SCRIPT, "control"], self.cdi == "on")
        self.nodes = {name: self.node(name) for name in KUBELET_DIRS}

    def node(self, name: str) -> "Node":
        return Node(self, name, KUBELET_DIRS.get(name, "/var/lib/kubelet"))

    def run(self, *args: str | Path) -> str:
        return run([SCRIPT, *args], self._env, timeout=900)

    def up(self) -> None:
        self.run("install")
        roots = [arg for item in KUBELET_DIRS.items() for arg in ("--root-dir", "=".join(item))]
        with ThreadPoolExecutor() as pool:
            archives = pool.submit(lambda: [self.archive(name) for name in ("base-image", "image")])
            self.run("up", str(len(self.nodes)), *roots)
        self.run("load", *archives.result())

    def archive(self, command: str) -> Path:
        """The image that a lab command writes, which is built when it is first needed."""
        archive = self._directory / f"{command}.tar"
        if not archive.exists():
            self.run(command, archive)
        return archive

    @contextmanager
    def emulated_node(self, name: str, *images: str) -> Iterator["Node"]:
        self.run("emulate", name, *map(self.archive, ("image", *images)))
        try:
            node = self.node(name)
            assert node.sh("cat /sys/class/dmi/id/sys_vendor") == "QEMU"
            assert f"/{name}" in node.sh("cat /proc/cmdline")
            yield node
        finally:
            self.run("remove", name)

    def down(self) -> None:
        self.run("down")

    @contextmanager
    def api_stopped(self) -> Iterator[None]:
        self.run("stop-api")
        try:
            yield
        finally:
            self.run("start-api")


@dataclass(frozen=True)
class Node:
    lab: Lab
    name: str
    kubelet_dir: str

    @property
    def state_dir(self) -> str:
        return f"{self.kubelet_dir}/plugins/{DRIVER}"

    @property
    def var_lib(self) -> Path:
        """The node's /var/lib, as this machine sees it."""
        return self.lab.cluster.kubeconfig.parent / self.name / "var-lib"

    def sh(self, script: str) -> str:
        """Run as root on the node. Only its /dev, /run, /etc, /var/lib and /var/log are its own."""
        return self.lab.run("on", self.name, "sh", "-ec", script).strip()

    def traces_of(self, uid: str) -> list[str]:
        """The driver's files and directories that have `uid` in their path or their content."""
        roots = f"{self.state_dir} /run/cdi"
        named = self.sh(f"find {roots} -path '*{uid}*'")
        mentioned = self.sh(f"grep -rlsF -D skip {uid} {roots} || true")
        return sorted({*named.split(), *mentioned.split()})

    def restart_kubelet(self) -> None:
        self.lab.run("restart-kubelet", self.name)

    @contextmanager
    def kubelet_stopped(self) -> Iterator[None]:
        self.lab.run("stop-kubelet", self.name)
        try:
            yield
        finally:
            self.restart_kubelet()

    def kubelet_log(self) -> str:
        return self.sh(f'cat "$LAB/{self.name}/kubelet.log"')

    def reboot(self) -> None:
        self.lab.run("reboot", self.name)

    @contextmanager
    def cdi_off(self) -> Iterator[None]:
        self.lab.run("cdi", self.name, "off")
        try:
            yield
        finally:
            self.lab.run("cdi", self.name, self.lab.cdi)

    @contextmanager
    def without_device(self, path: str) -> Iterator[None]:
        assert path.startswith("/dev/")
        self.sh(f"mv {path} /dev/.unplugged")
        try:
            yield
        finally:
            self.sh(f"mv /dev/.unplugged {path}")
