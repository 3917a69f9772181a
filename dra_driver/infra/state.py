"""Where a driver keeps its state."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from dra_driver.infra import files
from dra_driver.infra.holds import Holds
from dra_driver.infra.locks import Locks
from dra_driver.model.names import DRIVER


class Notes:
    def __init__(self, locks: Locks) -> None:
        self._locks = locks

    def locked(self, name: str) -> AbstractContextManager[None]:
        return self._locks.holding(name)

    def read(self, path: Path) -> bytes | None:
        try:
            return path.read_bytes()
        except FileNotFoundError:
            return None

    def write(self, path: Path, content: bytes) -> None:
        files.replace(path, content, durable=True)

    def remove(self, path: Path) -> None:
        files.remove(path)


class DraftNotes(Notes):
    """Starts from the agent's notes and keeps its changes in memory, for a scan that only looks."""

    def __init__(self) -> None:
        self._drafts: dict[Path, bytes | None] = {}

    def locked(self, name: str) -> AbstractContextManager[None]:
        return nullcontext()

    def read(self, path: Path) -> bytes | None:
        return self._drafts[path] if path in self._drafts else super().read(path)

    def write(self, path: Path, content: bytes) -> None:
        self._drafts[path] = content

    def remove(self, path: Path) -> None:
        self._drafts[path] = None


class DriverState:
    """A kind that registers under another driver's name keeps its claims in a folder of that name,
    because one claim can be prepared and unprepared by both drivers, each on its own.
    """

    def __init__(self, kubelet_dir: Path, driver: str = DRIVER, *, drafts: bool = False) -> None:
        self.plugins = kubelet_dir / "plugins"
        ours = self.plugins / DRIVER
        self.root = ours if driver == DRIVER else ours / driver
        self.claims = self.root / "claims"
        self.rosters = self.root / "rosters"
        self.locks = Locks(self.root / "locks")
        self.holds = Holds(self.root / "holds", self.locks)
        self.notes = DraftNotes() if drafts else Notes(self.locks)

    def other_drivers(self) -> list[str]:
        """The other driver names that have claims on this node."""
        return sorted({path.parts[-3] for path in self.root.glob("*.*/claims/*")})

    def claim_directory(self, claim_uid: str) -> Path:
        return self.claims / claim_uid

    @staticmethod
    def claim_lock(claim_uid: str) -> str:
        """Taken before a domain's lock, which is taken before a hold's."""
        return f"claim {claim_uid}"

    @staticmethod
    def device_key(device: str) -> str:
        """The hold on an exclusive device."""
        return f"device.{device}"

    @staticmethod
    def kind_key(kind: str) -> str:
        """The hold that every claim has on a kind that keeps to one route."""
        return f"kind.{kind}"
