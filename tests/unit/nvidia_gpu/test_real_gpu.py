"""This machine's own GPUs, if it has any, against nvidia-smi. It only reads them."""

import csv
import shutil
import subprocess
from pathlib import Path

import pytest

from dra_driver.kinds.nvidia.gpu.discovery import discover
from dra_driver.kinds.nvidia.gpu.options import Options
from dra_driver.kinds.nvidia.gpu.units import Hardware
from dra_driver.kinds.nvidia.gpu.xids import XidListener
from dra_driver.model.host import Host

pytestmark = pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="needs an NVIDIA GPU")


def smi(*arguments):
    done = subprocess.run(["nvidia-smi", *arguments], capture_output=True, text=True)
    if done.returncode:
        pytest.skip(f"nvidia-smi finds no working GPU: {done.stdout.strip()}")
    return done.stdout


def test_discovery_and_health_agree_with_nvidia_smi():
    fields = "index,uuid,name,memory.total,compute_cap,driver_version"
    printed = smi(f"--query-gpu={fields}", "--format=csv,noheader,nounits")
    options = Options(deviceDiscoveryStrategy="nvml")
    roots = options.roots(Host(Path("/")))

    hardware = discover(options, roots, Hardware())

    assert [
        [
            *(str(gpu.index), gpu.uuid, gpu.product),
            str(gpu.memory // 2**20) if gpu.memory else "[N/A]",
            *(f"{gpu.capability.major}.{gpu.capability.minor}", hardware.driver),
        ]
        for gpu in hardware.gpus
    ] == list(csv.reader(printed.splitlines(), skipinitialspace=True))
    migs = [mig for gpu in hardware.gpus for mig in gpu.migs or ()]
    listed = [line.split() for line in smi("-L").splitlines() if "(UUID: MIG-" in line]
    assert [(mig.profile, f"{mig.uuid})") for mig in migs] == [(w[1], w[-1]) for w in listed]
    assert [gpu.error or gpu.needs for gpu in hardware.gpus] == [None] * len(hardware.gpus)
    listener = XidListener(lambda xid: True, lambda: None)
    listener.allow(True)
    try:
        assert listener.listen(roots.driver_seen, hardware.gpus) == {}
    finally:
        listener.stop()
