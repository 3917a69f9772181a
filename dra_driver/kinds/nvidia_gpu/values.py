"""The values that NVIDIA's file, its variables and this kind's options have in common."""

import posixpath
import re
from typing import Annotated, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator

from dra_driver.infra.parsing.schema import Integer, lowercase
from dra_driver.model.names import is_object_name

T = TypeVar("T")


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


def not_empty(values: tuple[T, ...]) -> tuple[T, ...]:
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


Words = Annotated[tuple[T, ...], BeforeValidator(_words)]
Choice = Annotated[T, BeforeValidator(lowercase)]

CleanedPath = Annotated[str, AfterValidator(_cleaned)]
MigStrategy = Choice[Literal["none", "single", "mixed"]]
DiscoveryStrategy = Choice[Literal["auto", "nvml", "tegra"]]
IdStrategy = Choice[Literal["uuid", "index"]]
ListStrategy = Choice[Literal["envvar", "volume-mounts", "cdi-annotations", "cdi-cri"]]
ListStrategies = Annotated[Words[ListStrategy], AfterValidator(not_empty)]
AllocationPolicy = Choice[Literal["distributed", "packed"]]
Fallback = Choice[Literal["named", "single", "empty"]]
ChannelIds = Annotated[Words[Integer], AfterValidator(_channels)]
AnnotationPrefix = Annotated[str, AfterValidator(_annotation_prefix)]
XidOrAll = Annotated[Choice[str], BeforeValidator(str), AfterValidator(_xid)]
HookName = Literal[
    "all",
    "chmod",
    "create-symlinks",
    "disable-device-node-modification",
    "enable-cuda-compat",
    "update-application-profile",
    "update-ldcache",
]
