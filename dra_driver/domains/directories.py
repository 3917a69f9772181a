"""`domains/<uid>/`: one directory for each domain on the node, whatever its type.

`origins/<uid>.json` names its object. That is kept apart, as a pod may write to the directory.
Every method blocks.
"""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from pydantic import BaseModel, ValidationError

from dra_driver.infra import files
from dra_driver.infra.holds import Holds
from dra_driver.infra.state import DriverState
from dra_driver.kube.objects.meta import ApiObject
from dra_driver.kube.resources import Resource
from dra_driver.model.claims import ObjectRef
from dra_driver.model.names import is_dns_label, is_object_name, is_uid

D = TypeVar("D", bound=ApiObject)  # a domain of any type

HOLD_PREFIX = "domain."


def hold_key(uid: str) -> str:
    return HOLD_PREFIX + uid


@dataclass(frozen=True)
class DomainType(Generic[D]):
    """The callbacks block, run in a thread, and must be safe to repeat."""

    resource: Resource[D]  # Dozens are in memory at once, so its objects should have BareMetadata.
    holds: Holds  # those of the driver whose claims join this type
    # Writes the object's files into its directory, under the domain's lock.
    render: Callable[[D, Path], None]
    # Is called with the domain's UID after each update, with no lock held.
    updated: Callable[[str], None] = lambda uid: None
    # True if no pod mounts the directory itself, so that it may go as soon as no claim holds it.
    # Otherwise it stays until the domain is deleted.
    disposable: bool = False
    # Is called with the domain's directory once a live read has shown the domain to be gone.
    deleted: Callable[[Path], None] = lambda directory: None

    @property
    def key(self) -> str:
        return str(self.resource)

    def holders(self, uid: str) -> list[str]:
        return self.holds.holders(hold_key(uid))

    def held_uids(self) -> set[str]:
        """Return the domains that at least one claim holds."""
        return {key.removeprefix(HOLD_PREFIX) for key in self.holds.keys(HOLD_PREFIX)}


class Origin(BaseModel):
    """Which API object a directory stands for, so that cleanup can ask about it by name."""

    format: int = 1
    resource: str
    ref: ObjectRef
    version: str = ""  # the resourceVersion that the files show

    def has_higher_version(self, other: "Origin") -> bool:
        comparable = self.version.isdecimal() and other.version.isdecimal()
        return comparable and int(self.version) > int(other.version)


class DomainDirectories:
    def __init__(self, state: DriverState) -> None:
        self.state = state
        self._root = state.root / "domains"
        self._origins = state.root / "origins"
        self._locks = state.locks

    def path(self, uid: str) -> Path:
        if not is_uid(uid):
            raise ValueError(f"{uid!r} is not a UID")
        return self._root / uid

    def locked(self, uid: str) -> AbstractContextManager[None]:
        return self._locks.holding(f"domain {uid}")

    def survey(self) -> dict[str, Origin | None]:
        """Return the origin of each directory. Symlinks and other people's files are left out."""
        names = filter(is_uid, files.names_in(self._root))
        uids = {uid for uid in names if files.is_real_directory(self.path(uid))}
        stems = (name.partition(".")[0] for name in files.names_in(self._origins))
        uids.update(filter(is_uid, stems))
        return {uid: self.origin(uid) for uid in sorted(uids)}

    def origin(self, uid: str) -> Origin | None:
        stored = files.read_regular(self._origin_path(uid), 4096) or b""
        try:
            origin = Origin.model_validate_json(stored)
        except ValidationError:
            return None
        ref = origin.ref
        valid = ref.uid == uid and is_dns_label(ref.namespace) and is_object_name(ref.name)
        return origin if valid else None

    def lacks_origin(self, uid: str) -> bool:
        """Return whether the domain has files here but no origin, once nobody is changing them."""
        with self.locked(uid):
            return not self.origin(uid) and any(map(os.path.lexists, self._paths(uid)))

    def check_unlocked(self, uid: str) -> None:
        """Take the domain's lock and release it, so that `on_disk` waits until it is free."""
        with self.locked(uid):
            pass

    def write(self, domain_type: DomainType[D], domain: D, replacing: str = "") -> str:
        """Render the directory and return "", unless it shows a higher version: then return that.

        A Prepare, the watch and a second agent may each bring their own read of the object. A
        higher version is only a hint that this read is older, because an etcd restore turns
        versions back. So the caller reads again, and passes that version as `replacing`.
        """
        ref, version = domain.ref, domain.metadata.resource_version
        uid, origin = ref.uid, Origin(resource=domain_type.key, ref=ref, version=version)
        with self.locked(uid):
            stored = self.origin(uid)
            if stored and stored.version != replacing and stored.has_higher_version(origin):
                return stored.version
            if stored != origin:
                content = origin.model_dump_json().encode()
                files.replace(self._origin_path(uid), content, durable=True)
            directory = self.path(uid)
            if directory.is_symlink():
                directory.unlink()
            domain_type.render(domain, directory)
            return ""

    def remove(self, uid: str, unless: Callable[[], object]) -> bool:
        with self.locked(uid):
            if unless():
                return False
            for path in self._paths(uid):
                files.remove(path)
            return True

    def _paths(self, uid: str) -> list[Path]:
        """The origin comes last, so that a removal which is cut short keeps the domain's name."""
        origin = self._origin_path(uid)
        return [self.path(uid), Path(f"{origin}{files.TEMPORARY}"), origin]

    def _origin_path(self, uid: str) -> Path:
        return self._origins / f"{self.path(uid).name}.json"
