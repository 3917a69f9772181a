"""One look at the GPUs under one config, and what has to be kept between looks."""

from collections.abc import Sequence
from dataclasses import replace

from dra_driver.kinds.interface import Node
from dra_driver.kinds.nvidia.roots import Roots
from dra_driver.kinds.nvidia.toolkit import Toolkit, ToolkitError, ToolkitOptions
from dra_driver.kinds.nvidia.toolkit_spec import ToolkitSpec
from dra_driver.kinds.nvidia_gpu import faults
from dra_driver.kinds.nvidia_gpu.discovery import discover
from dra_driver.kinds.nvidia_gpu.handout import Handout
from dra_driver.kinds.nvidia_gpu.hardware import Hardware
from dra_driver.kinds.nvidia_gpu.layout import around_holders, lay_out, possible_resources
from dra_driver.kinds.nvidia_gpu.mps import MpsControl, MpsPlan, plan_path
from dra_driver.kinds.nvidia_gpu.nodes import CommonNodes, UnitNodes
from dra_driver.kinds.nvidia_gpu.options import Options
from dra_driver.kinds.nvidia_gpu.units import Form, Placement, units_of
from dra_driver.kinds.nvidia_gpu.xids import XidListener
from dra_driver.model.devices import Offer
from dra_driver.model.edits import DeviceNode
from dra_driver.model.errors import DriverError

HOLD = "gpu."  # and a device's name: every claim that has it, but for admin access
_KEPT_DAEMON = "the MPS control daemon keeps its old GPUs and settings until its last pod has ended"


class Surveyor:
    def __init__(self, node: Node, *, for_claims: bool) -> None:
        self.listener = XidListener(lambda xid: faults.counts(self._options, xid), node.rescan)
        self.awaited_mps: MpsControl | None = None
        self._node, self._notes, self._for_claims = node, node.state.notes, for_claims
        self._faults = faults.Faults(node.state.root / "nvidia-gpu/xids", self._notes, node.host)
        self._toolkit = Toolkit()
        self._hardware, self._options = Hardware(), Options()

    def survey(self, options: Options) -> tuple[Offer, Handout]:
        """Raises InputError, before it changes anything, if the config does not fit the node."""
        roots = options.roots(self._node.host)
        self._hardware = hardware = discover(options, roots, self._hardware)
        wanted, common = lay_out(hardware, options), CommonNodes.find(options, roots)
        self._options = options

        held = {key.removeprefix(HOLD) for key in self._node.state.holds.keys(HOLD)}
        placements = around_holders(wanted, hardware, held)
        problems = self._judge(hardware, placements, roots)
        own_nodes = _own_nodes(placements, roots, problems)
        toolkit = self._libraries(roots) if placements else ""
        by_name = {one.name: one for one in placements}
        free = [one for one in wanted if by_name[one.name].claimable]
        mps = self._keep_mps(MpsPlan.of(free, options.mps_root, roots), held)
        mps_problem = self._probe_mps(mps, roots)
        # A claim can be told at Prepare, but a pod that fails the classic Allocate fails for good.
        unfit = toolkit if isinstance(toolkit, str) and not self._for_claims else None

        def problem(one: Placement) -> str | None:
            shared = mps_problem if one.form is Form.MPS else None
            return problems.get(one.unit.uuid) or self._misfit(one, mps) or shared or unfit or None

        handout = Handout(options, by_name, own_nodes, common, toolkit, mps)
        offer = Offer(
            devices=tuple(one.device(hardware, problem(one)) for one in placements),
            # Claims wait for classic pods, which NVIDIA's plugin may have served by another config.
            classic=handout.resources(possible_resources(wanted) if self._for_claims else ()),
            note=_note(hardware, wanted, handout),
            ready=not (unfit and options.fail_on_init_error),
            revision=replace(
                handout, placements={}
            ),  # those hold readings that change at every scan
        )
        return offer, handout

    def let_go(self) -> None:
        """Leave nothing of ours with a GPU open."""
        self.listener.stop()
        self.awaited_mps = None
        self._notes.remove(plan_path(self._node.state))

    def _judge(
        self, hardware: Hardware, placements: Sequence[Placement], roots: Roots
    ) -> dict[str, str]:
        problems = self._faults.review(hardware, self.listener.heard, self._options)
        # A GPU with nothing left to lose is not listened to, so that it can be reset.
        well = (one.unit for one in placements if one.unit.uuid not in problems)
        gpus = {unit.gpu.uuid: unit.gpu for unit in well if unit.mig or not unit.gpu.migs}
        wanted = faults.checks_health(self._options) and not hardware.tegra
        unheard = self.listener.listen(roots.driver_seen, [*gpus.values()] if wanted else [])
        units = (one.unit for one in placements if one.unit.gpu.uuid in unheard)
        return {unit.uuid: unheard[unit.gpu.uuid] for unit in units} | problems

    def _libraries(self, roots: Roots) -> ToolkitSpec | str:
        if not (self._for_claims or self._options.lists_by_cdi):
            return ""  # NVIDIA's container runtime finds them
        options, hardware = self._options, self._hardware
        wanted = ToolkitOptions(
            options.nvidia_cdi_hook_path, options.cdi_feature_flags, options.cdi_disable_hooks
        )
        units = [unit.uuid for unit in units_of(hardware)]
        try:
            return self._toolkit.spec(wanted, roots, hardware.driver, units)
        except ToolkitError as error:
            return str(error)

    def _keep_mps(self, plan: MpsPlan | None, held: set[str]) -> MpsPlan | None:
        """Pods that run under MPS keep their daemon, whatever the config says now."""
        path = plan_path(self._node.state)
        if (stored := self._notes.read(path)) is not None:
            earlier = MpsPlan.model_validate_json(stored)
            if not (plan and earlier.same_daemon(plan)) and self._has_clients(earlier, held):
                return earlier
        if not self._node.leads():  # two configs would take turns to restart the daemon
            return plan
        with self._notes.locked("MPS plan"):
            if plan:
                self._notes.write(path, plan.model_dump_json().encode())
            else:
                self._notes.remove(path)
        return plan

    def _has_clients(self, plan: MpsPlan, held: set[str]) -> bool:
        if any(name.endswith(f"-{Form.MPS}") for name in held):
            return True
        try:
            ids = self._node.classic_ids_held(plan.resource)
        except (DriverError, OSError):
            return True
        return any(one.startswith(f"{uuid}::") for one in ids for uuid in plan.memory)

    def _misfit(self, one: Placement, plan: MpsPlan | None) -> str | None:
        """A daemon that is kept serves no other GPU or name, and shuts others out of its GPUs."""
        if plan is None or not one.claimable:
            return None
        served = one.unit.uuid in plan.memory
        if one.form is Form.MPS:
            fits = served and (self._for_claims or one.resource == plan.resource)
        else:
            fits = not served
        return None if fits else _KEPT_DAEMON

    def _probe_mps(self, plan: MpsPlan | None, roots: Roots) -> str | None:
        control = MpsControl(plan, roots.host, roots.driver_seen) if plan else None
        problem = control.problem() if control else None
        self.awaited_mps = control if problem else None
        return problem


def _own_nodes(
    placements: Sequence[Placement], roots: Roots, problems: dict[str, str]
) -> dict[str, tuple[DeviceNode, ...]]:
    nodes, found = UnitNodes(roots), {}
    for one in placements:
        try:
            found[one.unit.uuid] = nodes.of(one.unit)
        except DriverError as error:
            problems.setdefault(one.unit.uuid, str(error))
    return found


def _note(hardware: Hardware, wanted: Sequence[Placement], handout: Handout) -> str:
    notes = ["Tegra, not probed" if hardware.tegra else f"driver {hardware.driver}"]
    if not wanted:
        notes.append("include and exclude leave no GPU" if hardware.gpus else "no GPUs")
    toolkit = handout.toolkit
    notes.append(toolkit if isinstance(toolkit, str) else f"libraries from {toolkit.source}")
    if waiting := [p.unit.index for p in wanted if p.claimable != handout.placed(p.name).claimable]:
        notes.append(f"claims from before sharing was changed still hold {', '.join(waiting)}")
    if absent := {*map(str, handout.options.imex_channel_ids)} - handout.common.channels.keys():
        notes.append(f"IMEX channel {', '.join(absent)} is absent and left out")
    if replication := handout.options.sharing.replication:
        offered = {one.resource for one in wanted}
        idle = [
            r.name for r in replication.resources if replication.offered_as(r.name) not in offered
        ]
        notes += [f"there is no {name} here to share" for name in idle]
    return "; ".join(filter(None, [*notes, *hardware.unknown]))
