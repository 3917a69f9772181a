"""A classic resource's device list, CDI spec and Allocate replies, made from its kind's edits."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from dra_driver.agent.cdi import render_spec
from dra_driver.agent.host_paths import HostPathCheck
from dra_driver.agent.inventory.catalog import ServedResource
from dra_driver.agent.kubelet.wire import classic_pb2 as wire
from dra_driver.infra import files
from dra_driver.infra.hook_program import HookProgram
from dra_driver.model.devices import CdiSpec
from dra_driver.model.edits import ClassicAnswer, Edits, merged
from dra_driver.model.errors import ClaimError, WaitError, first_few, quoted
from dra_driver.model.names import shortened
from dra_driver.sdk.interface import Grant

_writing_shared = threading.Lock()  # several resources may write one `CdiSpec`, each in a thread


def device_list(served: ServedResource) -> wire.ListAndWatchResponse:
    response = wire.ListAndWatchResponse()
    for device_id, name in served.resource.ids.items():
        device = served.devices[name]
        listed = response.devices.add(ID=device_id)
        listed.health = "Unhealthy" if device.problem else "Healthy"
        if device.numa_node is not None:
            listed.topology.nodes.add(ID=device.numa_node)
    return response


@dataclass(frozen=True)
class ClassicAnswers:
    """Writes a resource's CDI specs and answers Allocate. Both methods block."""

    cdi_dir: Path
    host_paths: HostPathCheck
    device_hook: HookProgram | None = None

    def write_specs(self, served: ServedResource) -> None:
        """A device whose paths are missing is left out of any spec that has to be written.

        The loss of a device alone is no reason to write one: a pod may still have its name.
        """
        for spec in _specs(served):
            path = self.cdi_dir / spec.file
            if files.has_content(path, render_spec(spec.kind, spec.devices, hook=self.device_hook)):
                continue
            usable = {
                name: edits
                for name, edits in spec.devices.items()
                if not self.host_paths.missing(edits)
            }
            if usable:
                with _writing_shared:
                    files.replace(path, render_spec(spec.kind, usable, hook=self.device_hook))

    def allocate(self, served: ServedResource, ids: list[str]) -> wire.ContainerAllocateResponse:
        grant = _grant(served, ids)
        answer = served.kind.answer(grant, _usual_answer(served, grant))
        edits = merged([answer.edits, *_edits_through_cdi(served, answer)])
        self.host_paths.require(first_few(ids), edits)
        return _reply(answer)


def _specs(served: ServedResource) -> Iterator[CdiSpec]:
    if cdi := served.resource.cdi:
        devices = {
            name: served.kind.edits(device, Grant((device,), resource=served.resource.name))
            for name, device in served.devices.items()
        }
        yield CdiSpec(cdi.kind, cdi.file, devices)
    yield from served.resource.specs


def _edits_through_cdi(served: ServedResource, answer: ClassicAnswer) -> list[Edits]:
    """Return the edits of the CDI devices that the answer names, directly or in annotations."""
    names = {*answer.cdi_devices, *",".join(answer.annotations.values()).split(",")}
    return [
        edits
        for spec in _specs(served)
        for name, edits in spec.devices.items()
        if f"{spec.kind}={name}" in names
    ]


def _grant(served: ServedResource, ids: list[str]) -> Grant:
    resource = served.resource
    for device_id in ids:
        if device_id not in resource.ids:
            raise ClaimError(f"{resource.name} has no device {quoted(device_id)} on this node")
        if reason := served.withheld.get(resource.ids[device_id]):
            raise WaitError(f"{resource.name} device {device_id} is withheld: {reason}")
        if problem := served.devices[resource.ids[device_id]].problem:
            raise ClaimError(f"{resource.name} device {device_id} is unhealthy: {problem}")
    names = dict.fromkeys(resource.ids[device_id] for device_id in ids)
    devices = tuple(served.devices[name] for name in names)
    return Grant(devices, resource=resource.name, ids=tuple(ids))


def _usual_answer(served: ServedResource, grant: Grant) -> ClassicAnswer:
    """Both CDI names and plain edits. A runtime with CDI applies the spec's owner and mode. One
    without it ignores the names silently, and still gives the device from the plain edits.
    """
    each = [served.kind.edits(device, grant) for device in grant.devices]
    edits = merged([*each, Edits(env=served.kind.variables(grant))])
    if served.resource.cdi is None or not grant.devices:
        return ClassicAnswer(edits)
    names = tuple(f"{served.resource.cdi.kind}={device.name}" for device in grant.devices)
    # Kubelets before 1.29 drop CDI names, but pass annotations on.
    key = shortened(served.resource.name.replace("/", "_"), 63)
    return ClassicAnswer(edits, names, {f"cdi.k8s.io/{key}": ",".join(names)})


def _reply(answer: ClassicAnswer) -> wire.ContainerAllocateResponse:
    reply = wire.ContainerAllocateResponse(envs=answer.edits.env, annotations=answer.annotations)
    for node in answer.edits.nodes:
        reply.devices.add(
            container_path=node.path, host_path=node.on_host, permissions=node.permissions
        )
    for mount in answer.edits.mounts:
        reply.mounts.add(
            container_path=mount.container_path,
            host_path=mount.host_path,
            read_only="ro" in mount.options,
        )
    for name in answer.cdi_devices:
        reply.cdi_devices.add(name=name)
    return reply
