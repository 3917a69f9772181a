"""Which of the plugins that we replace a container runs.

Forks and unrelated plugins have similar names, so only whole names count. A fork may even keep the
program's name. So unless the image is the plugin's own, the plugin must know all of the arguments.
"""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from dra_driver.model.errors import InputError, quoted
from dra_driver.tools.migration.manifests import Container, Manifest, PodSpec
from dra_driver.tools.migration.notes import Notes
from dra_driver.tools.migration.plugins import Plugin
from dra_driver.tools.migration.plugins.compute_domain import COMPUTE_DOMAIN
from dra_driver.tools.migration.plugins.generic import GENERIC
from dra_driver.tools.migration.plugins.kubevirt import KUBEVIRT
from dra_driver.tools.migration.plugins.nvidia_gpu import NVIDIA_GPU
from dra_driver.tools.migration.plugins.simple import DPU, HYPERLIGHT, NITRO
from dra_driver.tools.migration.process import SHELLS, ConfigMaps, Process, program_of

KNOWN_PLUGINS = (HYPERLIGHT, NITRO, DPU, NVIDIA_GPU, COMPUTE_DOMAIN, GENERIC, KUBEVIRT)

_VFIO = "/dev/vfio"
_NVIDIAS_DRA_PLUGIN = "gpu-kubelet-plugin"
_OTHERWISE = (
    "Keep it running and leave it out of the input, or write its kind's settings yourself: "
    "kinds.vfio passes PCI devices to VMs, and kinds.hostDevices serves device nodes"
)


@dataclass(frozen=True)
class Candidate:
    """One container of a DaemonSet."""

    container: Container
    pod: PodSpec
    namespace: str
    manifests: Sequence[Manifest]

    def plugin(self) -> Plugin | None:
        return next((it for it in self._resembled() if not self._objection_to(it)), None)

    def advice(self) -> str | None:
        """What to do if it serves devices, and is not carried over. None if it serves none."""
        if program_of(self.container) == _NVIDIAS_DRA_PLUGIN:
            return (
                "it is NVIDIA's DRA plugin for GPUs, whose classes the agent does not serve. Keep "
                "it in a DaemonSet without the container compute-domains and leave it out of the "
                "input, or turn on kinds.nvidiaGpu with `serve: dra` and move its claims"
            )
        for plugin in self._resembled():
            if objection := self._objection_to(plugin):
                return f"it resembles the {plugin.name} plugin, but {objection}. {_OTHERWISE}"
            return f"it is a second {plugin.name} plugin: give it a DaemonSet of its own"
        if "device-plugins" not in self._directories:
            return None
        return (
            f"it is an unknown device plugin. {_OTHERWISE}. If it is a known one with a renamed "
            "image, give it that plugin's program as its command, such as nvidia-device-plugin"
        )

    @property
    def reaches_kubelet(self) -> bool:
        return not self._directories.isdisjoint(("kubelet", "device-plugins"))

    @property
    def _host_mounts(self) -> set[str]:
        """The paths of its hostPath volumes, both on the host and in the container."""
        hosted = {it.name: it.host_path.path for it in self.pod.volumes if it.host_path}
        mounts = (mount for mount in self.container.volume_mounts if mount.name in hosted)
        return {posixpath.normpath(p) for it in mounts for p in (it.mount_path, hosted[it.name])}

    @property
    def _directories(self) -> set[str]:
        return {part for path in self._host_mounts for part in PurePosixPath(path).parts}

    @property
    def _repository(self) -> str:
        """Its image, with a slash in front and without the tag or digest."""
        return "/" + re.sub(r":[^/]*$", "", self.container.image.partition("@")[0])

    def _has_image_of(self, plugin: Plugin) -> bool:
        return self._repository.endswith(tuple(f"/{image}" for image in plugin.images))

    def _resembled(self) -> Iterator[Plugin]:
        program = program_of(self.container)
        if program and program not in SHELLS and not program.endswith(".sh"):
            yield from (plugin for plugin in KNOWN_PLUGINS if program == plugin.program)
            return
        if imaged := [plugin for plugin in KNOWN_PLUGINS if self._has_image_of(plugin)]:
            yield from imaged if self.reaches_kubelet or not program else ()
        elif self.reaches_kubelet:
            yield from (plugin for plugin in KNOWN_PLUGINS if self.container.name == plugin.program)
            shown = self._signs()
            for plugin in KNOWN_PLUGINS:
                if len(shown.intersection(plugin.signs)) >= plugin.signs_needed:
                    yield plugin

    def _signs(self) -> set[str]:
        process = self._trial()
        return {
            *process.variables,
            *process.flags,
            *(posixpath.normpath(mount.mount_path) for mount in self.container.volume_mounts),
            *self.pod.node_selector,
            *(toleration.key or "" for toleration in self.pod.tolerations),
            self.container.name,
            posixpath.basename(self._repository),
        }

    def _trial(self) -> Process:
        """One whose notes go nowhere."""
        maps = ConfigMaps(self.manifests, self.namespace, Notes())
        return Process(self.pod, self.container, maps, Notes())

    def _objection_to(self, plugin: Plugin) -> str | None:
        if plugin.stays or self._has_image_of(plugin):
            return None
        process = self._trial()
        is_named = plugin.program in (program_of(self.container), self.container.name)
        try:
            serves = any(variant.kinds for variant in plugin.read(process).variants)
        except InputError as error:
            return None if is_named else str(error)
        process.drop_usual()
        if process.flags:
            return (
                f"has {quoted(process.flags)}, which that plugin lacks. If it is no fork but a "
                "newer release, remove that from the input"
            )
        if any(PurePosixPath(path).is_relative_to(_VFIO) for path in process.host_paths):
            return f"mounts {_VFIO}, as a plugin for VMs does"
        return None if serves or is_named else "has no settings that that plugin would accept"
