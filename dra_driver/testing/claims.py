"""The scheduler's and the API server's part: allocated claims, kept in memory."""

import json
import uuid
from collections.abc import AsyncIterator, Sequence
from typing import TypeVar

from dra_driver.kube.api import Api
from dra_driver.kube.resources import Resource
from dra_driver.model.claims import ObjectRef
from dra_driver.model.names import API_VERSION, Json

T = TypeVar("T")

NODE_NAME = "node"


class InMemoryClaims(Api):
    """Answers the two reads that Prepare and cleanup make."""

    def __init__(self) -> None:
        self._claims: dict[str, Json] = {}

    def allocate(
        self, driver: str, devices: Sequence[str], parameters: Json | None, admin_access: bool
    ) -> ObjectRef:
        ref = ObjectRef("default", f"claim-{len(self._claims)}", str(uuid.uuid4()))
        result = {"request": "devices", "driver": driver, "pool": NODE_NAME}
        results = [result | {"device": device, "adminAccess": admin_access} for device in devices]
        opaque = {"driver": driver, "parameters": {"apiVersion": API_VERSION} | (parameters or {})}
        config = [{"source": "FromClaim", "opaque": opaque}] if parameters else []
        self._claims[ref.name] = {
            "metadata": {"namespace": ref.namespace, "name": ref.name, "uid": ref.uid},
            "status": {"allocation": {"devices": {"results": results, "config": config}}},
        }
        return ref

    async def get(self, resource: Resource[T], namespace: str, name: str, **_: object) -> T | None:
        claim = self._claims.get(name)
        return resource.parse(json.dumps(claim).encode()) if claim else None

    async def items(self, resource: Resource[T], *_: object, **__: object) -> AsyncIterator[T]:
        for claim in self._claims.values():
            yield resource.parse(json.dumps(claim).encode())
