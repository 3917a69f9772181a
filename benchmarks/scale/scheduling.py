"""Starts a real kube-scheduler on the waiting pods, and times it from outside."""

import asyncio
import json
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from benchmarks.usage import cpu_seconds, private_bytes
from dra_driver.infra.signals import until
from dra_driver.infra.tasks import running
from dra_driver.kube.connection import connect
from dra_driver.kube.informer import Informer
from dra_driver.kube.resources import PODS
from dra_driver.model.errors import DriverError
from tests.contract.real_server import RealServer

_LONGEST_START = 600.0  # it lists every slice first


@dataclass(frozen=True)
class Pace:
    pods: int
    seconds: float
    cpu_seconds: float  # the scheduler's
    memory: int  # the scheduler's, private, at the end


def schedule(server: RealServer, directory: Path, gates: str, pods: int, seconds: float) -> Pace:
    """From the first pod bound until the last, or until `seconds` have passed."""
    kubeconfig = directory / "kubeconfig"
    server.client.write_kubeconfig(kubeconfig)
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "leaderElection": {"leaderElect": False},
        # By default it makes 50 requests a second, which would be all that we measured.
        "clientConnection": {"kubeconfig": str(kubeconfig), "qps": 5000, "burst": 5000},
    }
    (directory / "scheduler.json").write_text(json.dumps(config))
    flags = "--config=scheduler.json", "--secure-port=0", f"--feature-gates={gates}"
    server.spawn("kube-scheduler", *flags)
    return asyncio.run(_watch(kubeconfig, server.pid("kube-scheduler"), pods, seconds))


async def _watch(kubeconfig: Path, pid: int, pods: int, seconds: float) -> Pace:
    async with connect(str(kubeconfig), {}) as api:
        bound = Informer(api, PODS, lambda pod: True, fields="spec.nodeName!=")

        async def reaches(count: int, patience: float) -> None:
            with suppress(TimeoutError):
                async with asyncio.timeout(patience):
                    await until(lambda: len(bound.objects) >= count, bound.changes)

        async with running("watch pods", bound.run):
            await reaches(1, _LONGEST_START)
            before, started, cpu = len(bound.objects), time.monotonic(), cpu_seconds(pid)
            await reaches(pods, seconds)
    if len(bound.objects) == before:
        raise DriverError(f"the scheduler bound {before} of {pods} pods, too few to time")
    took, cpu = time.monotonic() - started, cpu_seconds(pid) - cpu
    return Pace(len(bound.objects) - before, took, cpu, private_bytes(pid))
