"""Which pods hold a classic resource. The classic API itself has no release call."""

from base64 import b64decode
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from google.protobuf.message import DecodeError
from pydantic import BaseModel, Field

from dra_driver.agent.kubelet.pod_resources import PodResources
from dra_driver.agent.kubelet.wire import classic_pb2 as wire
from dra_driver.infra.threads import on_disk
from dra_driver.model.devices import ClassicHold
from dra_driver.model.errors import DriverError

CHECKPOINT = "kubelet_internal_checkpoint"
SETTLE = 0.2  # for the kubelet to record an Allocate that was answered just before a withdrawal


@dataclass(frozen=True)
class Holder:
    pod: str  # namespace/name, or the UID where only that is known
    resource: str
    ids: tuple[str, ...]
    answer: str = ""  # the plugin's, as base64, where the checkpoint has it

    def holds(self) -> list[ClassicHold]:
        nodes: tuple[str, ...] = ()
        with suppress(ValueError, DecodeError):
            reply = wire.ContainerAllocateResponse.FromString(b64decode(self.answer))
            nodes = tuple(device.host_path for device in reply.devices)
        return [ClassicHold(self.resource, device_id, nodes) for device_id in self.ids]


class _Allocation(BaseModel):
    pod: str = Field(alias="PodUID")
    resource: str = Field(alias="ResourceName")
    ids: dict[str, list[str]] | list[str] | None = Field(None, alias="DeviceIDs")  # by NUMA node
    answer: str | None = Field(None, alias="AllocResp")  # the plugin's, as base64

    def holder(self) -> Holder:
        lists = self.ids.values() if isinstance(self.ids, dict) else [self.ids or []]
        ids = tuple(device_id for ids in lists for device_id in ids)
        return Holder(self.pod, self.resource, ids, self.answer or "")


class _Data(BaseModel):
    allocations: list[_Allocation] | None = Field(None, alias="PodDeviceEntries")
    registered: dict[str, list[str] | None] | None = Field(None, alias="RegisteredDevices")


class _Checkpoint(BaseModel):
    data: _Data = Field(alias="Data")


class ClassicHolders:
    """A source that is absent knows of no holder. One that can't be read raises."""

    def __init__(self, kubelet_dir: Path, classic_dir: Path) -> None:
        self._pod_resources = PodResources(kubelet_dir)
        self._checkpoint = classic_dir / CHECKPOINT

    async def listed(self, resources: Collection[str] | None = None) -> list[Holder]:
        """Current, but without ordinary init containers, and empty while the kubelet starts."""
        pods = await self._pod_resources.pods() if self._pod_resources.socket.exists() else []
        return [
            Holder(f"{pod.namespace}/{pod.name}", devices.resource_name, tuple(devices.device_ids))
            for pod in pods
            for container in pod.containers
            for devices in container.devices
            if resources is None or devices.resource_name in resources
        ]

    async def checkpointed(self, resources: Collection[str] | None = None) -> list[Holder]:
        """Complete, but with pods that have ended, until the kubelet next writes the file.

        The kubelet forgets ended pods when it is asked for `listed`, and writes the file when a
        plugin sends a device list. Before 1.32 it keeps the pod that it admitted last, even if that
        has been deleted, and nothing tells such a pod from one whose init container has the device.
        """
        allocations = (await self._read()).allocations or []
        return [
            one.holder() for one in allocations if resources is None or one.resource in resources
        ]

    async def answered_with(self, cdi_kinds: Collection[str]) -> set[str]:
        """The resources for which some pod was given a CDI device of one of these kinds."""
        starts = [f"{kind}=".encode() for kind in cdi_kinds]
        allocations = (await self._read()).allocations or []
        try:
            answers = [(one.resource, b64decode(one.answer or "")) for one in allocations]
        except ValueError:
            raise self._not_a_checkpoint() from None
        return {name for name, answer in answers if any(start in answer for start in starts)}

    async def registered(self, resource: str) -> set[str]:
        """The healthy ids that the kubelet last heard of, from whichever plugin has the name."""
        return set(((await self._read()).registered or {}).get(resource) or ())

    async def ids(self, resource: str) -> set[str]:
        """Every id that a pod may hold."""
        holders = await self.listed([resource]) + await self.checkpointed([resource])
        return {device_id for holder in holders for device_id in holder.ids}

    async def _read(self) -> _Data:
        try:
            return _Checkpoint.model_validate_json(await on_disk(self._checkpoint.read_bytes)).data
        except FileNotFoundError:
            return _Data.model_validate({})
        except ValueError:
            raise self._not_a_checkpoint() from None

    def _not_a_checkpoint(self) -> DriverError:
        return DriverError(f"{self._checkpoint} is not a device checkpoint")
