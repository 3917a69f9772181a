"""A real memory limit, with no swap, for one command."""

import os
import re
import shlex
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from dra_driver.model.errors import DriverError

_ROOT = Path("/sys/fs/cgroup")


class NoCgroupError(DriverError):
    pass


class Cgroup:
    def __init__(self, limit: int) -> None:
        self._limit, self._undo = limit, ExitStack()

    def __enter__(self) -> Self:
        if os.geteuid() != 0:
            raise NoCgroupError("it needs root")
        if v1 := re.search(r"^\d+:memory:/(.*)", Path("/proc/self/cgroup").read_text(), re.M):
            parent = _ROOT / "memory" / v1[1]
            settings = {"memory.limit_in_bytes": self._limit, "memory.swappiness": 0}
        else:  # in v2, a group that has processes can't have limited children
            parent, settings = _ROOT, {"memory.max": self._limit, "memory.swap.max": 0}
        with ExitStack() as undo:
            try:
                self._path = Path(tempfile.mkdtemp(prefix="dra-bench-", dir=parent))
                undo.callback(self._path.rmdir)
                for name, value in settings.items():
                    (self._path / name).write_text(str(value))
            except OSError as error:
                raise NoCgroupError(f"{error.filename}: {error.strerror}") from None
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def command_prefix(self, like: int) -> list[str]:
        """Runs a command in the group, with its own copy of each file that process `like` maps.

        A page of code is charged to whoever reads it first. Without the copies that would be the
        benchmark, and the command would get its interpreter and libraries for nothing.
        """
        copies = Path(self._undo.enter_context(tempfile.TemporaryDirectory(prefix="dra-bench-")))
        mapped = set(re.findall(r" (/.*)", Path(f"/proc/{like}/maps").read_text()))
        steps = []
        for number, original in enumerate(filter(os.path.isfile, mapped)):
            copy = shutil.copy(original, copies / str(number))
            _forget(copy)
            steps.append(shlex.join(["mount", "--bind", str(copy), original]))
        enter = f"echo $$ >{shlex.quote(str(self._path / 'cgroup.procs'))}"
        # It enters first, since `mount` and the shell read some of the copies too.
        return ["unshare", "--mount", "sh", "-ec", "; ".join([enter, *steps, 'exec "$@"']), "-"]


def _forget(path: Path) -> None:
    """Drop the file from the page cache."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
