"""What a held Domain costs the agent: one TLS watch each, against a real API server.

PATH=$(lab/lab path):$PATH .venv/bin/python -m benchmarks.domain_memory
"""

import tempfile
import time
from contextlib import closing
from pathlib import Path

from tests.contract.real_server import RealServer
from tests.support.rig import Rig

DOMAINS = 250


def private_mebibytes(rig):
    """Anonymous memory: what a cgroup can't reclaim."""
    time.sleep(3)  # for the last watches to connect
    status = Path(f"/proc/{rig.agent.process.pid}/status").read_text()
    return int(status.partition("RssAnon:")[2].split()[0]) / 1024


def main():
    with (
        tempfile.TemporaryDirectory() as directory,
        RealServer(Path(directory)) as server,
        closing(Rig(server.client)) as rig,
    ):
        rig.run(rescanInterval="30s")
        rig.wait_until_ready()
        idle = private_mebibytes(rig)
        for number in range(DOMAINS):
            rig.domain(f"lab-{number}", settings={"snapshot": "v7"})
            rig.prepare(rig.seat(f"lab-{number}"))
        loaded = private_mebibytes(rig)
    print(
        f"idle: {idle:.0f} MiB; {DOMAINS} Domains: {loaded:.0f} MiB, {loaded / idle:.2f} times that"
    )


if __name__ == "__main__":
    main()
