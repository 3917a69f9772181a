"""What a process has used."""

import os
import subprocess
import time
from pathlib import Path


def cpu_seconds(pid: int) -> float:
    """In all its threads, those that have ended too."""
    # The clock that clock_getcpuclockid(3) gives, which Python does not wrap.
    return time.clock_gettime(~pid << 3 | 2)


def children_cpu_seconds(pid: int) -> float:
    """In its children that have ended."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


def private_bytes(pid: int) -> int:
    """Its anonymous memory, which a cgroup can't reclaim."""
    return _status_bytes(pid, "RssAnon")


def peak_bytes(pid: int) -> int:
    """The most that it has had resident."""
    return _status_bytes(pid, "VmHWM")


def with_descendants(pid: int) -> list[int]:
    listed = subprocess.run(["pgrep", "--parent", str(pid)], capture_output=True).stdout
    return [pid, *(one for child in listed.split() for one in with_descendants(int(child)))]


def _status_bytes(pid: int, field: str) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) * 1024
