"""The host's processes, where its procfs can be seen."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

from dra_driver.model.host import Host


@dataclass(frozen=True)
class Process:
    directory: str
    arguments: list[str]

    def flag(self, name: str) -> str | None:
        """Its value, given as `--name value` or `--name=value`."""
        words = [part for argument in self.arguments for part in argument.split("=", 1)]
        return next((value for word, value in pairwise(words) if word == name), None)


def processes(host: Host, program: str) -> Iterator[Process]:
    """Those that run the program, by themselves or through an interpreter."""
    with suppress(OSError):
        for entry in host.path("/proc").glob("[0-9]*"):
            arguments = (host.read(f"/proc/{entry.name}/cmdline") or "").split("\0")
            if program in (word.rpartition("/")[2] for word in arguments[:2]):
                yield Process(f"/proc/{entry.name}", arguments)


def host_processes(host: Host, program: str) -> Iterator[Process]:
    """Leaves out those in a PID namespace of their own, such as the kubelet of a kind cluster."""
    for process in processes(host, program):
        status = host.read(f"{process.directory}/status") or ""
        if not re.search(r"^NSpid:[ \t]+[0-9]+[ \t]+[0-9]", status, re.MULTILINE):
            yield process
