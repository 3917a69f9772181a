"""One entry of `hostDevices`."""

import posixpath
import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from dra_driver.sdk import AbsolutePath, ClassicName, EntrySettings, Integer, Schema
from dra_driver.sdk.settings import Serve, hex_id, lowercase

# The kubelet takes 4 MiB in one device list, and this many of the longest ids fit.
MAX_COUNT = 50_000


# An entry's name is its `kind` attribute and its DeviceClass, so these would pose as another kind.
_TAKEN = (
    *("hypervisor", "kvm", "mshv", "domain", "nitro-enclave", "nitro-core", "dpu"),
    *("gpu", "mig", "shared-gpu", "shared-mig"),
)


def is_glob(path: str) -> bool:
    return any(character in path for character in "*?[")


def _plain(path: str) -> str:
    if is_glob(path):
        raise ValueError("can't be a glob: name one path")
    return path


def _permissions(letters: str) -> str:
    if not letters or not set(letters) <= set("rwm"):
        raise ValueError("should be some of r (read), w (write) and m (mknod)")
    return "".join(letter for letter in "rwm" if letter in letters)


def _variables(env: dict[str, str]) -> dict[str, str]:
    for name, value in env.items():
        if not re.fullmatch(r"[-.\w]+", name, re.ASCII) or "\0" in value:
            raise ValueError(f"{name!r} should be letters, digits and '_', and its value text")
    return env


def _mode(text: str) -> str:
    # Helm turns an unquoted 0660 into 432, so the leading zero is what shows that it is octal.
    if not re.fullmatch("0[0-7]{3}|host", text):
        raise ValueError('should be host, or four octal digits in quotes: "0666"')
    return text


Count = Annotated[Integer, Field(ge=1, le=MAX_COUNT)]
PlainPath = Annotated[AbsolutePath, AfterValidator(_plain)]
UsbId = Annotated[str, BeforeValidator(hex_id("lsusb", "0403"))]
Mode = Annotated[str, BeforeValidator(lambda given: lowercase(str(given))), AfterValidator(_mode)]


class NodePath(Schema):
    """A device node, a directory of them, or a mount. A bare string stands for its `path`."""

    path: AbsolutePath
    """A character or block device, a directory of them, or a glob. With the chart it must be
    under `/dev`, unless the entry has `searchHostRoot`."""
    container_path: PlainPath | None = None
    """Without it, the path that matched. End it with `/`, for a directory, if a container may get
    several of the entry's devices."""
    permissions: Annotated[str, BeforeValidator(lowercase), AfterValidator(_permissions)] = "rw"
    """Some of `r`, `w` and `m`."""
    optional: bool = False
    """The device is healthy without it."""
    type: Annotated[Literal["device", "mount"], BeforeValidator(lowercase)] = "device"
    """`mount` bind-mounts any file or directory. A plain path outside `/dev` and `/sys` is
    assumed to exist, unless it is optional or the entry has `searchHostRoot`."""
    read_only: bool = True
    """For a mount: `false` lets the container write."""
    shared: bool = False
    """`true` lets other devices have this node too, though each of them is exclusive."""
    limit: Annotated[Integer, Field(ge=1)] = 1
    """With `pairing: order`: how many of the group's devices each match may be part of."""

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, given: object) -> object:
        return {"path": given} if isinstance(given, str) else given

    def in_container(self, matched: str) -> str:
        path = self.container_path or matched
        return path + posixpath.basename(matched) if path.endswith("/") else path


class UsbMatch(Schema):
    vendor: UsbId
    """Four hex digits, in quotes."""
    product: UsbId | None = None
    """Likewise. Without it, any."""
    serial: str | None = None
    """Without it, any."""

    def __str__(self) -> str:
        return ":".join(filter(None, [self.vendor, self.product, self.serial]))


class Group(Schema):
    """Host files that a container gets together."""

    paths: tuple[NodePath, ...] = ()
    """As `paths`."""
    usb: tuple[UsbMatch, ...] = ()
    """In place of `paths`. All the matches together are one device."""
    count: Count | None = None
    """As `count`, which it replaces for this group's devices."""

    @model_validator(mode="after")
    def _paths_or_usb(self) -> Self:
        if bool(self.paths) == bool(self.usb):
            raise ValueError("needs either paths or usb: give it one of them")
        return self


class HostMount(Schema):
    path: PlainPath
    """Prepare fails if the agent can see that it is missing."""
    container_path: PlainPath | None = None
    """Without it, the same as `path`."""
    read_only: bool = True
    """`false` lets the container write."""


class HostDeviceSettings(EntrySettings):
    distinct = ("name", "classic_name")

    serve: Serve = "both"
    """Its [routes](routes.md). An exclusive entry refuses `both`, and defaults to `classic` if it
    has a `classicName`, or else to `dra`."""
    paths: tuple[NodePath, ...] = ()
    """One group of device nodes. A text stands for its `path`."""
    groups: tuple[Group, ...] = ()
    """More groups, for alternatives such as `ttyUSB*` and `ttyACM*`."""
    usb: tuple[UsbMatch, ...] = ()
    """Each match is a device, with its node in `/dev/bus/usb` and its own share of `paths`. Its
    keys are those of `groups[].usb`."""
    pairing: Annotated[Literal["hardware", "order"], BeforeValidator(lowercase)] = "hardware"
    """How the matches of a group's paths [make up devices](kinds/host-devices.md#groups)."""
    mode: Mode = "0660"
    """The nodes' file mode in the container, in quotes. `host` copies each host node's mode and
    group, and its owner unless that is root."""
    include: tuple[str, ...] = ()
    """Shell patterns, tried on the leading path and the USB serial number. Without any, all."""
    exclude: tuple[str, ...] = ()
    """Likewise, for devices to leave out."""
    search_host_root: bool = False
    """`true` has the chart mount the host's whole file system in the agent, read-only, so that
    `paths` can match files outside `/dev` and `/sys`."""
    mounts: tuple[HostMount, ...] = ()
    """Host paths that the container also gets."""
    env: Annotated[dict[str, str], AfterValidator(_variables)] = Field(default_factory=dict)
    """Variables for the container."""
    count: Count | None = None
    """How many pods may share each device, on each route. Without it, or at 1, a device is
    exclusive. At most 2,048 of them can be claims."""
    exclusive: bool | None = None
    """`false` with no count shares a device among as many claims as the node takes pods, and 110
    classic pods."""
    classic_name: ClassicName | None = None
    """The extended resource. Without it, the entry serves claims only."""

    @property
    def one_route(self) -> bool:
        counts = [group.count or self.count for group in self.groups]
        if self.paths or self.usb:
            counts.append(self.count)
        return any(map(self.is_exclusive, counts))

    @property
    def all_paths(self) -> list[NodePath]:
        return [*self.paths, *(path for group in self.groups for path in group.paths)]

    def is_exclusive(self, count: int | None) -> bool:
        """Whether a device with this count, its group's or the entry's, has one user at a time."""
        return count in (None, 1) if self.exclusive is None else self.exclusive

    @field_validator("name")
    @classmethod
    def _not_taken(cls, name: str) -> str:
        if name in _TAKEN:
            raise ValueError("is the name of a built-in kind: choose another")
        return name

    @field_validator("usb", mode="before")
    @classmethod
    def _one_or_several(cls, given: object) -> object:
        return [given] if isinstance(given, dict) else given

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not (self.paths or self.groups or self.usb):
            raise ValueError("names no device: give it paths, groups or usb")
        for count in filter(None, [self.count, *(group.count for group in self.groups)]):
            if self.exclusive not in (None, count == 1):
                raise ValueError(f"count: {count} contradicts exclusive: remove one of them")
        if self.pairing != "order" and any(path.limit > 1 for path in self.all_paths):
            raise ValueError("limit needs pairing: order. Add that, or remove the limit")
        if self.serve == "classic" and not self.classic_name:
            raise ValueError("serve: classic needs a classicName, such as example.com/fuse")
        if not (self.one_route and self.serve == "both"):
            return self
        if "serve" in self.model_fields_set:
            raise ValueError(
                "serve: both would let the scheduler and the kubelet each hand out an exclusive "
                "device: choose dra or classic, or give it a count"
            )
        return self.model_copy(update={"serve": "classic" if self.classic_name else "dra"})
