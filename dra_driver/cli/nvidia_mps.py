import signal
import threading
from pathlib import Path

import click

from dra_driver.agent.config import load_config
from dra_driver.cli.flags import flags
from dra_driver.infra.logs import configure_logs
from dra_driver.infra.state import DriverState
from dra_driver.kinds.nvidia.gpu.mps import plan_path
from dra_driver.kinds.nvidia.gpu.mps_daemon import follow_plan
from dra_driver.model.host import Host


@click.command()
@flags("config", "host-root", "kubelet-dir", "log-format", "log-level")
def nvidia_mps(config: str | None, **given: str | None) -> None:
    """Run NVIDIA's MPS control daemon for the GPUs that this node's agent shares by MPS.

    It waits while the agent shares none.
    """
    agent = load_config(Path(config) if config else None, given).agent
    configure_logs(agent.log_format, agent.log_level)
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    follow_plan(plan_path(DriverState(agent.kubelet_dir)), Host(agent.host_root), stop)
