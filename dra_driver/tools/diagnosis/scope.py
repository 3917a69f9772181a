"""Which objects a command looks at, as kubectl's -n, -A and -l choose them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from dra_driver.kube.untyped import Resource
from dra_driver.model.errors import DriverError
from dra_driver.model.names import Json
from dra_driver.tools.diagnosis.untyped_reader import ClusterReader

T = TypeVar("T")


@dataclass(frozen=True)
class Scope:
    namespace: str  # With `all_namespaces`, it is what a user gets who may not read them all.
    all_namespaces: bool = False
    labels: str = ""

    async def collect(
        self,
        reader: ClusterReader,
        resource: Resource,
        keep: Callable[[Json], T | None],
        *,
        labels: str = "",
    ) -> list[T] | None:
        collect = reader.collect_everywhere if self.all_namespaces else reader.collect
        return await collect(resource, keep, self.namespace, labels=labels)

    def forbidden_error(self, resource: Resource) -> DriverError:
        return DriverError(
            f'you may not list {resource.plural} in namespace "{self.namespace}": '
            "name another with -n, or ask the cluster's admin for that permission"
        )
