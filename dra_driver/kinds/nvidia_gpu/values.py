"""The values that NVIDIA's file, its variables and this kind's options have in common."""

import posixpath
import re
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from dra_driver.model.devices import MOST_SLOTS
from dra_driver.model.names import is_object_name
from dra_driver.parsing.schema import Integer, Schema, lowercase

T = TypeVar("T")

VENDOR = "nvidia.com/"


def _words(value: object) -> object:
    """A list may be one text with commas, as it has to be in a variable."""
    if isinstance(value, str):
        return [word.strip() for word in value.split(",") if word.strip()]
    return value


def _cleaned(path: str) -> str:
    """NVIDIA's plugin takes a path with "..", so we resolve one where other kinds refuse it."""
    if not path.startswith("/") or not path.isprintable():
        raise ValueError("should be an absolute path")
    return posixpath.normpath("/" + path.lstrip("/"))


def _some(values: tuple[T, ...]) -> tuple[T, ...]:
    if not values:
        raise ValueError("should name at least one")
    return values


def _channels(ids: tuple[int, ...]) -> tuple[int, ...]:
    if ids not in ((), (0,)):
        raise ValueError("should be [] or [0]: for other channels, use the computeDomain kind")
    return ids


def _annotation_prefix(prefix: str) -> str:
    if not (prefix.endswith("/") and is_object_name(prefix[:-1])):
        raise ValueError("should be a DNS name and a slash, such as cdi.k8s.io/")
    return prefix


def _xid(word: str) -> str:
    if not re.fullmatch(r"all|xids|[0-9]{1,9}", word):
        raise ValueError('should be an Xid\'s number, or "all"')
    return str(int(word)) if word.isdecimal() else "all"


def _resource_name(name: str) -> str:
    short = name.removeprefix(VENDOR)
    if not is_object_name(short) or len(VENDOR + short) > 63:
        raise ValueError("should be a resource's name, such as nvidia.com/gpu")
    return VENDOR + short


Words = Annotated[tuple[T, ...], BeforeValidator(_words)]
Choice = Annotated[T, BeforeValidator(lowercase)]

CleanedPath = Annotated[str, AfterValidator(_cleaned)]
MigStrategy = Choice[Literal["none", "single", "mixed"]]
DiscoveryStrategy = Choice[Literal["auto", "nvml", "tegra"]]
IdStrategy = Choice[Literal["uuid", "index"]]
ListStrategy = Choice[Literal["envvar", "volume-mounts", "cdi-annotations", "cdi-cri"]]
ListStrategies = Annotated[Words[ListStrategy], AfterValidator(_some)]
AllocationPolicy = Choice[Literal["distributed", "packed"]]
Fallback = Choice[Literal["named", "single", "empty"]]
ChannelIds = Annotated[Words[Integer], AfterValidator(_channels)]
AnnotationPrefix = Annotated[str, AfterValidator(_annotation_prefix)]
Xid = Annotated[Choice[str], BeforeValidator(str), AfterValidator(_xid)]
ResourceName = Annotated[str, AfterValidator(_resource_name)]
HookName = Literal[
    "all",
    "chmod",
    "create-symlinks",
    "disable-device-node-modification",
    "enable-cuda-compat",
    "update-application-profile",
    "update-ldcache",
]


class GoSchema(Schema):
    """Read as Go reads JSON: keys match in any case, and null or "" leaves a key unset."""

    @model_validator(mode="before")
    @classmethod
    def _fold_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        known = {str(field.alias).lower(): field.alias for field in cls.model_fields.values()}
        folded = {}
        for written, value in data.items():
            if (key := known.get(str(written).lower(), written)) in folded:
                raise ValueError(f"{key} is given twice: keep one")
            folded[key] = value
        unset = {key for key in known.values() if folded.get(key) in (None, "")}
        return {key: value for key, value in folded.items() if key not in unset}


class SharedResource(GoSchema):
    name: ResourceName
    """The resource to share, such as `nvidia.com/gpu`."""
    replicas: Annotated[Integer, Field(ge=2, le=MOST_SLOTS)]
    """How many of each device are offered."""
    # NVIDIA's plugin reads these two and then ignores them.
    rename: ResourceName | None = None
    """Refused unless it is the name offered anyway: NVIDIA's plugin ignores it."""
    devices: Any = "all"
    """Refused unless it is `all`: NVIDIA's plugin ignores it."""


class Replication(GoSchema):
    rename_by_default: bool = False
    """Offer the replicas as `<name>.shared`."""
    fail_requests_greater_than_one: bool | None = None
    """Refuse a request for several replicas. Without it, only MPS does."""
    resources: Annotated[tuple[SharedResource, ...], AfterValidator(_some)]
    """What to share."""

    def offered_as(self, resource: str) -> str:
        return f"{resource}.shared" if self.rename_by_default else resource

    @model_validator(mode="after")
    def _all_of_it_takes_effect(self) -> "Replication":
        names = [resource.name for resource in self.resources]
        for position, resource in enumerate(self.resources):
            if resource.name in names[:position]:
                raise ValueError(f"resources lists {resource.name} twice: keep one")
            if resource.rename not in (None, self.offered_as(resource.name)):
                raise ValueError(
                    f"resources[{position}].rename has no effect, in NVIDIA's plugin or here: "
                    "remove it, and use renameByDefault for the name with .shared"
                )
            if resource.devices != "all":
                raise ValueError(
                    f"resources[{position}].devices has no effect, in NVIDIA's plugin or here: "
                    "remove it, and every device of the resource is shared as before"
                )
        return self


class Sharing(GoSchema):
    time_slicing: Replication | None = None
    """Replicas that take turns on the GPU."""
    mps: Replication | None = None
    """Replicas under MPS, with the keys of `timeSlicing`."""

    @model_validator(mode="after")
    def _one_way(self) -> "Sharing":
        if self.time_slicing and self.mps:
            raise ValueError("timeSlicing has no effect beside mps: keep one")
        return self

    @property
    def replication(self) -> Replication | None:
        return self.mps or self.time_slicing

    @property
    def one_at_most(self) -> bool:
        """Whether a request for several replicas is refused, as it is by default under MPS."""
        asked = self.replication.fail_requests_greater_than_one if self.replication else None
        return self.mps is not None if asked is None else asked
