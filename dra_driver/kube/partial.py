"""Resources of which only some fields are read, because tenants decide how large the rest is."""

from dataclasses import dataclass, field
from typing import Any

from msgspec import Raw

from dra_driver.kube.readers import Reader, each, fields, read, short
from dra_driver.kube.untyped import PODS, Resource

_IDENTITY = (
    *("namespace", "name", "uid", "resourceVersion", "generation"),
    *("creationTimestamp", "deletionTimestamp"),
)
OWNERS = each(fields(apiVersion=short, kind=short, name=short, uid=short, controller=short))


def metadata(**more: Reader) -> Reader:
    """Return a reader for an object's name, UID, versions and times, and for these fields."""
    return fields(**dict.fromkeys(_IDENTITY, short), **more)


@dataclass(frozen=True)
class PartialResource(Resource):
    """Each object that the API returns for it has only the fields that its reader picks."""

    object_reader: Reader = field(kw_only=True)

    @classmethod
    def of(cls, resource: Resource, **readers: Reader) -> "PartialResource":
        # `message` is for the error, if a proxy answers in place of the API server.
        one = fields(**{"metadata": metadata(), "message": short, **readers})
        names = resource.group, resource.plural, resource.version
        return cls(*names, resource.page, object_reader=one)

    def parse(self, text: bytes | Raw) -> Any:
        match found := read(text, self.object_reader):
            case {"metadata": {"name": str(), "uid": str()}}:
                return found
        raise ValueError("it has no name or no UID")


POD_IDENTITIES = PartialResource.of(PODS)
