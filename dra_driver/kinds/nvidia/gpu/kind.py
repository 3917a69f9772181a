"""NVIDIA's GPUs, MIG instances and their replicas, configured as NVIDIA's device plugin is.

A scan reads the config (config.py), asks NVML for the GPUs (discovery.py), decides the form in
which each is offered (layout.py) and judges its health (xids.py). offer.py ties those together.
"""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import ClassVar

from dra_driver.kinds.nvidia.driver_location import DRIVER_ROOT_ADVICE
from dra_driver.kinds.nvidia.gpu import preference
from dra_driver.kinds.nvidia.gpu.config import Config, NvidiaGpuSettings, read_config, read_labels
from dra_driver.kinds.nvidia.gpu.edits import CDI_VENDOR, GpuEditsBuilder
from dra_driver.kinds.nvidia.gpu.holds import hold, hold_or_refuse
from dra_driver.kinds.nvidia.gpu.offer import OfferBuilder
from dra_driver.kinds.nvidia.gpu.units import Placement
from dra_driver.kinds.nvidia.nvml import NvmlUnavailableError
from dra_driver.sdk import (
    DRIVER,
    HOST_ROOT,
    ClassicAnswer,
    ClassicResource,
    Device,
    DeviceType,
    Edits,
    Grant,
    InputError,
    Kind,
    KindDescription,
    Node,
    Offer,
    Route,
    State,
)
from dra_driver.sdk.diagnosis import Diagnostics
from dra_driver.sdk.runtime import may_hang, on_disk, ticks

log = logging.getLogger(__name__)

_MPS_POLL = 2.0


def _device_type(kind: str, classic_name: str = "") -> DeviceType:
    return DeviceType(
        {"kind": kind},
        device_class=f"{kind}.{DRIVER}",
        classic_name=classic_name,
        log_patterns=["/dev/nvidia", r"libcuda\.so", r"libnvidia-ml\.so"],
    )


# The chart's templates/nvidia-mps.yaml adds the MPS control daemon.
DESCRIPTION = KindDescription(
    device_types=[
        _device_type("gpu", "nvidia.com/gpu"),
        _device_type("mig"),
        _device_type("shared-gpu", "nvidia.com/gpu.shared"),
        _device_type("shared-mig"),
    ],
    host_paths=[HOST_ROOT],
    privileged=True,
    classic_sockets=["nvidia-gpu*.sock", "nvidia-mig-*.sock"],
    classic_cdi_specs=[f"{CDI_VENDOR}-*.json"],
    manifest_group="nvidia",
)


class NvidiaGpuDiagnostics(Diagnostics):
    classic_prefixes: ClassVar = {"nvidia.com/mig-": "mig"}  # the rest is a profile


class NvidiaGpuKind(Kind):
    description = DESCRIPTION
    diagnostics = NvidiaGpuDiagnostics()
    settings_schema = NvidiaGpuSettings

    def __init__(self, settings: NvidiaGpuSettings, node: Node) -> None:
        self._settings, self._node = settings, node
        self._offers = OfferBuilder(node, for_claims=settings.serves(Route.DRA))
        self._config: Config | None = None  # the last that was good
        self._logged: Config | None = None
        self._refusal = ""  # why the newest config is bad, as last logged
        self._offer = Offer()
        self._last_builder: GpuEditsBuilder | None = None

    def scan(self) -> Offer:
        labels = read_labels(self._node.own)
        if labels.pause:
            self._offers.let_go()
            return self._stopped(f"paused by the label {labels.pause}", ready=True)
        try:
            config = read_config(self._settings, self._node, labels.config, self._config)
            offer, self._refusal = self._scan_with(config), ""
        except InputError as error:
            offer = self._scan_with_old_config(str(error))
        return offer

    def remedy(self) -> str | None:
        """Once NVML has answered, the note says why there is no device."""
        return None if self._last_builder else DRIVER_ROOT_ADVICE

    async def watch(self) -> None:
        own, labels = self._node.own, None
        self._offers.listener.allow(True)
        try:
            async for _ in ticks(*([own.changes] if own else []), every=_MPS_POLL):
                before, labels = labels, read_labels(own)
                if labels != before or await self._mps_has_come_up():
                    self._node.rescan()
        finally:
            self._offers.listener.allow(False)

    # The DRA route

    def edits(self, device: Device, grant: Grant) -> Edits:
        builder = self._edits_builder
        return builder.claim_edits(builder.placed(device.name)) if grant.claim else Edits()

    def variables(self, grant: Grant) -> Mapping[str, str]:
        return self._edits_builder.claim_variables(self._placements(grant))

    async def prepare(self, grant: Grant) -> State:
        assert grant.claim
        if not grant.state:
            placements = self._placements(grant)
            self._edits_builder.check_count(placements, len(grant.devices))
            await on_disk(hold_or_refuse, self._node.state.holds, grant.claim, placements)
        return {"admitted": "true"}

    def restore(self, grant: Grant) -> None:
        assert grant.claim
        hold(self._node.state.holds, grant.claim, self._placements(grant))

    async def unprepare(self, claim_uid: str) -> None:
        """A unit may have waited for this claim, to be offered in its new mode."""
        if not all(device.claimable for device in self._offer.devices):
            self._node.rescan()

    # The classic route

    def answer(self, grant: Grant, usual: ClassicAnswer) -> ClassicAnswer:
        self._edits_builder.check_count(self._placements(grant), len(grant.ids))
        return self._edits_builder.answer(self._placements(grant))

    def prefer(
        self,
        resource: ClassicResource,
        available: Sequence[str],
        required: Sequence[str],
        size: int,
    ) -> Sequence[str]:
        builder = self._edits_builder
        placements = {
            device_id: builder.placements[name]
            for device_id, name in resource.ids.items()
            if name in builder.placements
        }
        packed = builder.options.shared_devices_allocation_policy == "packed"
        return preference.choose(placements, available, required, size, packed=packed)

    @property
    def _edits_builder(self) -> GpuEditsBuilder:
        assert self._last_builder, "only a scan that made one offers devices"
        return self._last_builder

    def _placements(self, grant: Grant) -> list[Placement]:
        return [self._edits_builder.placed(device.name) for device in grant.devices]

    async def _mps_has_come_up(self) -> bool:
        awaited = self._offers.mps.awaited
        return awaited is not None and not await may_hang(awaited.problem)

    def _scan_with(self, config: Config) -> Offer:
        options = config.options
        try:
            self._offer, self._last_builder = self._offers.build(options)
            offer, self._config = self._offer, config
        except NvmlUnavailableError as error:
            self._offers.listener.stop()
            reason = str(error)
            if options.lists_by_cdi:
                reason = f"deviceListStrategy: a CDI strategy needs NVML: {reason}"
            offer = self._stopped(reason, ready=not options.fail_on_init_error)
        if config != self._logged:
            self._logged = config
            _log_config(config)
        return offer

    def _scan_with_old_config(self, refusal: str) -> Offer:
        with suppress(InputError):  # the hardware has changed, and the old config fits no better
            if self._config:
                offer = self._scan_with(self._config)
                note = f"keeping the old config, because the new one is bad: {refusal}"
                if refusal != self._refusal:
                    self._refusal = refusal
                    log.error("nvidiaGpu: %s", note)
                return replace(offer, note=f"{offer.note}; {note}")
        return self._stopped(f"stopped: {refusal}", ready=False)

    def _stopped(self, reason: str, *, ready: bool) -> Offer:
        """Devices stay listed, unhealthy, since pods may hold them."""
        devices = tuple(replace(device, problem=reason) for device in self._offer.devices)
        return replace(self._offer, devices=devices, note=reason, ready=ready)


def _log_config(config: Config) -> None:
    shown = config.options.model_dump_json(by_alias=True, exclude_none=True)
    log.info("nvidiaGpu: config from %s: %s", config.file or "options and variables", shown)
    if any((config.written.resources or {}).values()):
        log.warning("nvidiaGpu: ignoring `resources`, as NVIDIA's plugin does")
