"""Tells when one object changes, at a cost that does not depend on the object's size.

It asks for a table without the objects, as `kubectl get` can. Asking for the metadata alone would
not do, because `kubectl apply` keeps a copy of the whole spec in an annotation.
"""

from dra_driver.infra.cluster.api import Api
from dra_driver.infra.cluster.informer import Informer
from dra_driver.infra.cluster.resources import Resource
from dra_driver.infra.cluster.transport import TABLE_WITHOUT_OBJECTS
from dra_driver.model.claims import ObjectRef
from dra_driver.model.names import Json


class VersionInformer(Informer[bool]):
    """Notifies `changes` after each list, and whenever the object of this name changes."""

    def __init__(self, api: Api, resource: Resource, ref: ObjectRef) -> None:
        fields = f"metadata.name={ref.name}"
        super().__init__(api, resource, bool, namespace=ref.namespace, fields=fields)
        self._query |= TABLE_WITHOUT_OBJECTS
        self._changed_at = ""

    @property
    def version(self) -> str:
        """The version of the last change that the current watch reported, or "" if there is none.

        A version from before the watch broke is not given, as etcd may have been restored since.
        """
        return "" if self.stale else self._changed_at

    async def _list(self) -> None:
        self._changed_at = ""
        await super()._list()

    def _apply(self, event: Json) -> None:
        match event:
            case {
                "type": "ADDED" | "MODIFIED" | "DELETED",
                "object": {"metadata": {"resourceVersion": str(version)}},
            }:
                self._version = self._changed_at = version
                self.changes.notify()
            case _:
                super()._apply(event)
