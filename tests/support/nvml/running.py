"""Shorthand for tests that run the agent with the nvidiaGpu kind."""

from dra_driver.testing.node import wait_for
from tests.support.nvml.bench import GPU


def gpus_only(**options):
    return {"hypervisor": {"enabled": False}, "domain": {"enabled": False}, "nvidiaGpu": options}


def name_of(gpu):
    return gpu.uuid.lower()


def healthy(rig, ids, resource=GPU):
    """Waits until just these ids are healthy, and gives the resource's plugin."""
    wait_for(f"healthy ids {ids}", lambda: rig.classic(resource).healthy == ids)
    return rig.classic(resource)
