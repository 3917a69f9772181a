"""One entry of `hostDevices`."""

import posixpath
import re
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from dra_driver.kinds.settings import EntrySettings, Serve, Slots
from dra_driver.model.names import is_object_name
from dra_driver.parsing.schema import AbsolutePath, Schema, lowercase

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


def _usb_id(text: str) -> str:
    if not re.fullmatch(r"(0x)?[0-9a-f]{4}", text):
        raise ValueError('should be four hex digits as lsusb prints them, in quotes: "0403"')
    return text.removeprefix("0x")


def _resource_name(name: str) -> str:
    domain, _, rest = name.partition("/")
    well_formed = re.fullmatch(r"[A-Za-z0-9]([-.\w]{0,61}[A-Za-z0-9])?", rest, re.ASCII)
    if not (well_formed and is_object_name(domain)) or domain.endswith("kubernetes.io"):
        raise ValueError("should be like example.com/fuse, in a domain outside kubernetes.io")
    return name


def _variables(env: dict[str, str]) -> dict[str, str]:
    for name, value in env.items():
        if not re.fullmatch(r"[-.\w]+", name, re.ASCII) or "\0" in value:
            raise ValueError(f"{name!r} should be letters, digits and '_', and its value text")
    return env


PlainPath = Annotated[AbsolutePath, AfterValidator(_plain)]
UsbId = Annotated[str, BeforeValidator(lowercase), AfterValidator(_usb_id)]


class NodePath(Schema):
    """A device node. A bare string stands for its `path`."""

    path: AbsolutePath
    """A character or block device, or a glob. With the chart it must be under `/dev`."""
    container_path: PlainPath | None = None
    """Without it, the path that matched. End it with `/`, for a directory, if a container may get
    several of the entry's devices."""
    permissions: Annotated[str, BeforeValidator(lowercase), AfterValidator(_permissions)] = "rw"
    """Some of `r`, `w` and `m`."""
    optional: bool = False
    """The device is healthy without it."""

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, given: object) -> object:
        return {"path": given} if isinstance(given, str) else given

    def in_container(self, matched: str) -> str:
        path = self.container_path or matched
        return path + posixpath.basename(matched) if path.endswith("/") else path


class Group(Schema):
    """Nodes that go together. Each match of the leading one is a device."""

    paths: tuple[NodePath, ...] = Field(min_length=1)
    """As `paths`."""

    @property
    def leader(self) -> NodePath:
        """The first glob, or else the first path. A required one beats an optional one."""
        return min(self.paths, key=lambda one: (one.optional, not is_glob(one.path)))


class UsbMatch(Schema):
    vendor: UsbId
    """Four hex digits, in quotes."""
    product: UsbId | None = None
    """Likewise. Without it, any."""
    serial: str | None = None
    """Without it, any."""


class HostMount(Schema):
    path: PlainPath
    """The agent does not check that it exists."""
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
    """Each match is a device, with its node in `/dev/bus/usb` and its own share of `paths`."""
    include: tuple[str, ...] = ()
    """Shell patterns, tried on the leading path and the USB serial number. Without any, all."""
    exclude: tuple[str, ...] = ()
    """Likewise, for devices to leave out."""
    mounts: tuple[HostMount, ...] = ()
    """Host paths that the container also gets."""
    env: Annotated[dict[str, str], AfterValidator(_variables)] = Field(default_factory=dict)
    """Variables for the container."""
    count: Slots | None = None
    """How many pods may share each device, on each route. Without it, or at 1, a device is
    exclusive."""
    exclusive: bool | None = None
    """`false` with no count shares a device among as many claims as the node takes pods, and 110
    classic pods."""
    classic_name: Annotated[str, AfterValidator(_resource_name)] | None = None
    """The extended resource. Without it, the entry serves claims only."""

    @property
    def one_route(self) -> bool:
        return self.count in (None, 1) if self.exclusive is None else self.exclusive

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
        if self.count and self.one_route != (self.count == 1):
            raise ValueError(f"count: {self.count} contradicts exclusive: remove one of them")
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
