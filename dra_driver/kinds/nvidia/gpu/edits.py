"""What containers get, on both routes.

A scan finds the device nodes and makes a `GpuEditsBuilder`, which touches nothing itself.
"""

import re
import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from dra_driver.kinds.nvidia.gpu.mps import MpsPlan
from dra_driver.kinds.nvidia.gpu.options import Options
from dra_driver.kinds.nvidia.gpu.units import (
    CONTROL_NODES,
    WSL,
    WSL_NODE,
    Placement,
    SharingMode,
    Unit,
)
from dra_driver.kinds.nvidia.roots import CAPS_DRIVER, Roots, capability_path, channel_path
from dra_driver.kinds.nvidia.toolkit_spec import ToolkitSpec
from dra_driver.sdk import (
    CdiSpec,
    ClaimError,
    ClassicAnswer,
    ClassicResource,
    DeviceNode,
    DriverError,
    Edits,
    InputError,
    Mount,
    TenantError,
    as_variable,
    merged,
)

CDI_VENDOR = "k8s.device-plugin.nvidia.com"

_VISIBLE = "NVIDIA_VISIBLE_DEVICES"
_LIST_DIRECTORY = "/var/run/nvidia-container-devices"
_MIG_MINORS = "/proc/driver/nvidia-caps/mig-minors"


@dataclass(frozen=True)
class CommonNodes:
    control: tuple[DeviceNode, ...]
    channels: dict[str, DeviceNode]  # IMEX, by id
    features: dict[str, Edits]  # those that are on and present, by CDI class

    @classmethod
    def find(cls, options: Options, roots: Roots) -> "CommonNodes":
        return cls(
            roots.nodes(*CONTROL_NODES), _channels(options, roots), _features(options, roots)
        )


def _channels(options: Options, roots: Roots) -> dict[str, DeviceNode]:
    channels = {}
    for number in options.imex_channel_ids:
        path = channel_path(number)
        if found := roots.nodes(path):
            channels[str(number)] = found[0]
        elif options.imex_required:
            fix = "load the driver with NVreg_CreateImexChannel0=1, or unset imexRequired"
            raise InputError([f"IMEX channel {number} is required, but {path} is missing: {fix}"])
    return channels


def _features(options: Options, roots: Roots) -> dict[str, Edits]:
    features = {}
    if options.gdrcopy_enabled:
        features["gdrcopy"] = Edits(roots.nodes("/dev/gdrdrv"))
    if options.gds_enabled:
        paths = {
            roots.driver.rstrip("/") + path: path for path in ("/run/udev", "/etc/cufile.json")
        }
        mounts = tuple(Mount(source, path) for source, path in paths.items() if roots.has(source))
        features["gds"] = Edits(roots.nodes("/dev/nvidia-fs*"), mounts)
    if options.mofed_enabled:
        features["mofed"] = Edits(roots.nodes("/dev/infiniband/uverbs*", "/dev/infiniband/rdma_cm"))
    return {name: edits for name, edits in features.items() if edits.nodes}


class UnitNodes:
    def __init__(self, roots: Roots) -> None:
        self._roots = roots
        listed = roots.host.read(_MIG_MINORS) or ""
        entries = re.findall(r"^(\S+)/access ([0-9]{1,7})\s*$", listed, re.MULTILINE)
        self._minors = {path: int(minor) for path, minor in entries}
        self._major = roots.host.character_major(CAPS_DRIVER)

    def of(self, unit: Unit) -> tuple[DeviceNode, ...]:
        if unit.gpu.minor is None:
            return self._roots.nodes(WSL_NODE) if unit.gpu in WSL.gpus else ()
        gpu = self._roots.node(f"/dev/nvidia{unit.gpu.minor}")
        if unit.mig is None:
            return (gpu,)
        instance = f"gpu{unit.gpu.minor}/gi{unit.mig.gpu_instance}"
        return gpu, *map(self._capability, (instance, f"{instance}/ci{unit.mig.compute_instance}"))

    def require_on_host(self, unit: Unit) -> None:
        """NVML answers through the agent's own /dev, so the host may still lack these."""
        if unit.gpu.minor is None:
            return
        for path in (f"/dev/nvidia{unit.gpu.minor}", "/dev/nvidiactl"):
            if not self._roots.nodes(path):
                raise DriverError(
                    f"the host has no {self._roots.node(path).on_host}: run nvidia-smi on the node "
                    "to create it, or set devRoot to the directory that holds the driver's dev"
                )

    def _capability(self, name: str) -> DeviceNode:
        if (minor := self._minors.get(name)) is None:
            raise DriverError(f"{_MIG_MINORS} does not list {name}: reload the NVIDIA driver")
        path = capability_path(minor)
        # The host has this node only once some program there has used the instance.
        if self._major is None or self._roots.host.character_device(self._roots.dev + path):
            return self._roots.node(path)
        return self._roots.node(path, (self._major, minor))


@dataclass(frozen=True)
class GpuEditsBuilder:
    options: Options
    placements: Mapping[str, Placement]  # by device name
    own_nodes: Mapping[str, tuple[DeviceNode, ...]]  # by UUID
    common: CommonNodes
    toolkit: ToolkitSpec | None
    toolkit_problem: str  # empty if there is a spec, or none is needed
    mps: MpsPlan | None

    def placed(self, name: str) -> Placement:
        if name not in self.placements:
            raise ClaimError(f"device {name} has just gone: delete the pod to schedule it again")
        return self.placements[name]

    def check_count(self, placements: Sequence[Placement], count: int) -> None:
        replicas = any(placement.mode is not SharingMode.WHOLE for placement in placements)
        if replicas and count > 1 and self.options.sharing.one_at_most:
            raise TenantError(
                f"maximum request size for shared resources is 1; found {count}: more replicas "
                "give no more of a GPU, so ask for one, or set failRequestsGreaterThanOne to false"
            )

    # The DRA route

    def claim_edits(self, placement: Placement) -> Edits:
        own = {f"DRA_{as_variable(placement.unit.name())}": placement.unit.uuid}
        extras = *self.common.features.values(), self._channels(), self._mps_edits([placement])
        return merged([self._for_cuda(placement), *extras, Edits(env=own)])

    def claim_variables(self, placements: Sequence[Placement]) -> dict[str, str]:
        """Unless it names the devices, the list is void: a CUDA image's own says `all`."""
        if "envvar" in self.options.device_list_strategy:
            return self._feature_variables() | self._list_variables(placements)
        return self._feature_variables() | {_VISIBLE: "void"}

    # The classic route

    def resources(self, also: Iterable[str]) -> tuple[ClassicResource, ...]:
        """`also` are names to list even if no device has them."""
        ids: dict[str, dict[str, str]] = {name: {} for name in also}
        for placement in self.placements.values():
            if placement.resource:
                ids.setdefault(placement.resource, {}).update(
                    dict.fromkeys(placement.ids, placement.name)
                )
        specs = self._classic_specs()
        return tuple(
            ClassicResource(name, _socket(name), ids[name], has_preference=True, specs=specs)
            for name in ids
        )

    def answer(self, placements: Sequence[Placement]) -> ClassicAnswer:
        strategies, names = self.options.device_list_strategy, self._cdi_names(placements)
        key = f"{self.options.cdi_annotation_prefix}nvidia-device-plugin_{uuid.uuid4()}"
        return ClassicAnswer(
            self._classic_edits(placements),
            cdi_devices=names if "cdi-cri" in strategies else (),
            annotations={key: ",".join(names)} if "cdi-annotations" in strategies else {},
        )

    def _classic_edits(self, placements: Sequence[Placement]) -> Edits:
        strategies = self.options.device_list_strategy
        by_variable, by_mounts = "envvar" in strategies, "volume-mounts" in strategies
        parts = [Edits(env=self._feature_variables()), self._mps_edits(placements)]
        if by_variable:
            parts.append(Edits(env=self._list_variables(placements)))
        if by_mounts:
            entries = *self._ids(placements), *(f"imex/{number}" for number in self.common.channels)
            mounts = (
                Mount("/dev/null", f"{_LIST_DIRECTORY}/{entry}", ("bind",)) for entry in entries
            )
            parts.append(Edits(mounts=tuple(mounts), env={_VISIBLE: _LIST_DIRECTORY}))
        if self.options.pass_device_specs and (by_variable or by_mounts):
            own = (Edits(self.own_nodes.get(placement.unit.uuid, ())) for placement in placements)
            parts += [Edits(self.common.control), *own, self._channels()]
        return merged(parts)

    def _cdi_names(self, placements: Sequence[Placement]) -> tuple[str, ...]:
        return (
            *(f"{CDI_VENDOR}/gpu={device_id}" for device_id in self._ids(placements)),
            *(f"{CDI_VENDOR}/imex-channel={number}" for number in self.common.channels),
            *(f"{CDI_VENDOR}/{feature}=all" for feature in self.common.features),
        )

    def _classic_specs(self) -> tuple[CdiSpec, ...]:
        if not (self.options.lists_by_cdi and self.toolkit):
            return ()
        classes = {
            # Under both names: a running pod keeps the one it got, whatever the strategy is now.
            "gpu": {
                name: self._for_cuda(placement)
                for placement in self.placements.values()
                if placement.resource and placement.unit.uuid in self.own_nodes
                for name in (placement.unit.uuid, placement.unit.index)
            },
            "imex-channel": {name: Edits((node,)) for name, node in self.common.channels.items()},
            **{feature: {"all": edits} for feature, edits in self.common.features.items()},
        }
        return tuple(
            CdiSpec(f"{CDI_VENDOR}/{name}", f"{CDI_VENDOR}-{name}.json", devices)
            for name, devices in classes.items()
            if devices
        )

    # Both

    def _for_cuda(self, placement: Placement) -> Edits:
        if self.toolkit is None:
            raise ClaimError(self.toolkit_problem)
        if (own := self.own_nodes.get(placement.unit.uuid)) is None:
            raise ClaimError(f"device {placement.name} has no device nodes: see the agent's log")
        edits = merged([Edits(own), self.toolkit.edits_for(own)])
        named = {node.path for node in edits.nodes}
        # /dev/nvidia-uvm appears when CUDA first runs, which may be after a spec was written.
        return merged([edits, Edits(tuple(n for n in self.common.control if n.path not in named))])

    def _channels(self) -> Edits:
        return Edits(nodes=tuple(self.common.channels.values()))

    def _mps_edits(self, placements: Sequence[Placement]) -> Edits:
        shared = any(placement.mode is SharingMode.MPS for placement in placements)
        return self.mps.client_edits() if self.mps and shared else Edits()

    def _ids(self, placements: Sequence[Placement]) -> list[str]:
        by_index = self.options.device_id_strategy == "index"
        return [*dict.fromkeys(p.unit.index if by_index else p.unit.uuid for p in placements)]

    def _list_variables(self, placements: Sequence[Placement]) -> dict[str, str]:
        lists = {_VISIBLE: self._ids(placements), "NVIDIA_IMEX_CHANNELS": [*self.common.channels]}
        return {name: ",".join(values) for name, values in lists.items() if values}

    def _feature_variables(self) -> dict[str, str]:
        features = {
            "NVIDIA_GDRCOPY": self.options.gdrcopy_enabled,
            "NVIDIA_GDS": self.options.gds_enabled,
            "NVIDIA_MOFED": self.options.mofed_enabled,
        }
        return {name: "enabled" for name, on in features.items() if on}


def _socket(resource: str) -> str:
    return f"nvidia-{resource.partition('/')[2]}.sock"
