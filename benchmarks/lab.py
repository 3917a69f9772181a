"""The lab for the rows on real pods: two nodes, taps, a web server, and defaults otherwise."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from queue import Empty, Queue
from threading import Thread
from typing import IO

from benchmarks.rows.artifacts import entry
from dra_driver.model.errors import DriverError
from dra_driver.model.names import API_VERSION, DRIVER
from tests.cluster.harness.cluster import Cluster, Object
from tests.cluster.harness.commands import REPOSITORY
from tests.cluster.harness.lab import IMAGE, Lab
from tests.cluster.harness.manifests import example_pod
from tests.cluster.harness.namespace import Namespace, create_namespace, new_namespace
from tests.cluster.harness.release import NAMESPACE, Release

SERVER = "192.0.2.1:8099"  # the lab's control host
NODE = "node-1"
_ARTIFACTS = {"sources": [{"prefix": f"http://{SERVER}/"}], "minFreePercent": 0}
_VALUES = {
    "image": dict(zip(("repository", "tag"), IMAGE.split(":"), strict=True)),
    "agent": {"config": {"kinds": {"tap": {}, "domain": {"artifacts": _ARTIFACTS}}}},
}
_TIMEOUT = 120

Seen = Callable[[str, str], float]  # waits for a pod to be in a phase, and says when it was


@dataclass(frozen=True)
class Site:
    lab: Lab
    release: Release

    @property
    def cluster(self) -> Cluster:
        return self.lab.cluster


@contextmanager
def running_lab() -> Iterator[Site]:
    with tempfile.TemporaryDirectory(prefix="dra-lab-") as directory:
        lab = Lab(Path(directory))
        try:
            archives = [lab.archive(command) for command in ("curl-image", "image")]
            lab.run("up", "2")
            lab.run("load", *archives)
            create_namespace(lab.cluster, NAMESPACE, "privileged")
            release = Release(lab.cluster, _VALUES)
            release.install()
            release.wait_until_rolled_out()
            os.sync()  # or the images are written out under the first pods
            yield Site(lab, release)
        finally:
            lab.down()


@contextmanager
def tenant(cluster: Cluster, domain: Object | None = None) -> Iterator[tuple[Namespace, Seen]]:
    """A new namespace, with the Domain and claim template `lab` if that has a spec.

    What the namespace leaves to do is done before the next measurement.
    """
    with new_namespace(cluster) as namespace, _watch(namespace) as seen:
        if domain:
            head = {"apiVersion": API_VERSION, "kind": "Domain", "metadata": {"name": "lab"}}
            namespace.create(head | {"spec": {"claimTemplate": {"name": "lab"}} | domain})
            namespace.kubectl("wait", "domain/lab", "--for=condition=TemplateReady")
        time.sleep(1)  # for the watch to begin
        yield namespace, seen
        namespace.kubectl("delete", "pods,domains", "--all")
    os.sync()


@contextmanager
def vm_domain(cluster: Cluster) -> Iterator[Object]:
    """The spec of a Domain with a hypervisor, a tap, rules, settings, a seed and a served disk."""
    with tempfile.NamedTemporaryFile() as disk:
        disk.write(os.urandom(2**22))
        disk.flush()
        with serving(cluster, Path(disk.name)):
            yield {
                "settings": {"snapshot": "v7"},
                "artifacts": [entry(Path(disk.name), f"http://{SERVER}/0")],
                "cloudInit": {"userData": "#cloud-config\n"},
                "egress": {"internet": False, "allow": [{"name": "packages.example.com"}]},
                "claimTemplate": {
                    "name": "lab",
                    "deviceClasses": [f"kvm.{DRIVER}", f"tap.{DRIVER}"],
                },
            }


def pod(
    name: str, template: str | None = None, script: str = "true", node: str | None = NODE
) -> Object:
    """A pod that runs the script, prints the time and sleeps. It has a claim from the template."""
    script += "; date +%s.%N; exec sleep 1d"
    made = example_pod(
        "hypervisor-pod.yaml", name=name, node=node, template=template, script=script
    )
    [container] = made["spec"]["containers"]
    container["image"] = "curl:lab"
    if not template:
        del made["spec"]["resourceClaims"], container["resources"]
    return made


def command_time(namespace: Namespace, name: str) -> float:
    """When the script of such a pod ended."""
    return float(namespace.kubectl("logs", name))


def until_the_last_runs(namespace: Namespace, seen: Seen, pods: list[Object]) -> float:
    """Create the pods at once. Return the seconds until the last one's script has ended."""
    namespace.create(*pods)
    created = seen(pods[0]["metadata"]["name"], "Pending")
    for _ in pods:
        seen("", "Running")
    return max(command_time(namespace, one["metadata"]["name"]) for one in pods) - created


@contextmanager
def serving(cluster: Cluster, file: Path) -> Iterator[IO[str]]:
    command = [*cluster.prefix, sys.executable, "-m", "benchmarks.paced_server", SERVER, file]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=cluster.env, cwd=REPOSITORY, text=True, **pipes) as server:
        if not server.stdout.readline():
            raise DriverError("the lab's web server did not start")
        yield server.stdout


@contextmanager
def _watch(namespace: Namespace) -> Iterator[Seen]:
    """Each pod's phases are told once. An empty name stands for any pod."""
    events: Queue[tuple[str, str, float]] = Queue()

    def read() -> None:
        told = set()
        for line in kubectl.stdout:
            if (words := tuple(line.split())) not in told:
                told.add(words)
                events.put((*words, time.time()))

    def seen(name: str, phase: str) -> float:
        try:
            while True:
                its_name, its_phase, when = events.get(timeout=_TIMEOUT)
                if name in ("", its_name) and phase == its_phase:
                    return when
        except Empty:
            raise DriverError(f"gave up waiting for pod {name} to be {phase}") from None

    cluster = namespace.cluster
    command = [*cluster.prefix, "kubectl", f"--namespace={namespace.name}", "get", "pods"]
    command += ["--watch", "--output=custom-columns=NAME:metadata.name,PHASE:status.phase"]
    kubectl = subprocess.Popen(command, env=cluster.env, stdout=subprocess.PIPE, text=True)
    Thread(target=read, daemon=True).start()
    try:
        yield seen
    finally:
        kubectl.kill()
        kubectl.wait()
