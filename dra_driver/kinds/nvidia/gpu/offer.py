"""One look at the GPUs under one config, and what has to be kept between looks."""

from collections.abc import Sequence
from dataclasses import replace

from dra_driver.kinds.nvidia.gpu import xids
from dra_driver.kinds.nvidia.gpu.discovery import discover
from dra_driver.kinds.nvidia.gpu.edits import CommonNodes, GpuEditsBuilder, UnitNodes
from dra_driver.kinds.nvidia.gpu.holds import held_by_classic_pods, held_devices
from dra_driver.kinds.nvidia.gpu.layout import around_holders, lay_out, possible_resources
from dra_driver.kinds.nvidia.gpu.mps import MpsPlan, MpsPlanner
from dra_driver.kinds.nvidia.gpu.options import Options
from dra_driver.kinds.nvidia.gpu.units import Hardware, Placement, units_of
from dra_driver.kinds.nvidia.gpu.xids import XidListener
from dra_driver.kinds.nvidia.nvml import OptionalReadings
from dra_driver.kinds.nvidia.roots import Roots
from dra_driver.kinds.nvidia.toolkit import Toolkit, ToolkitError, ToolkitOptions
from dra_driver.kinds.nvidia.toolkit_spec import ToolkitSpec
from dra_driver.sdk import DeviceNode, DriverError, Node, Offer


class OfferBuilder:
    def __init__(self, node: Node, *, for_claims: bool) -> None:
        self.listener = XidListener(lambda xid: xids.is_fault(self._options, xid), node.rescan)
        self.mps = MpsPlanner(node, for_claims=for_claims)
        self._node, self._for_claims = node, for_claims
        state = node.state
        self._faults = xids.Faults(state.root / "nvidia-gpu/xids", state.notes, node.host)
        self._toolkit, self._readings = Toolkit(), OptionalReadings()
        self._hardware, self._options = Hardware(), Options()

    def build(self, options: Options) -> tuple[Offer, GpuEditsBuilder]:
        """Raises InputError, before it changes anything, if the config does not fit the node."""
        roots = options.roots(self._node.host)
        self._hardware = hardware = discover(options, roots, self._hardware, self._readings)
        wanted, common = lay_out(hardware, options), CommonNodes.find(options, roots)
        self._options = options

        held = held_devices(self._node.state.holds)
        placements = around_holders(wanted, hardware, held)
        by_name = {placement.name: placement for placement in placements}
        # With a variable or a mount alone, NVIDIA's runtime creates the nodes that are missing.
        names_nodes = self._for_claims or options.lists_by_cdi or options.pass_device_specs
        own_nodes, node_problems = _own_nodes(placements, roots, required=names_nodes)
        unit_problems = node_problems | self._judge(hardware, placements, roots)
        toolkit, toolkit_problem = self._libraries(roots) if placements else (None, "")
        # A claim can be told at Prepare, but a pod that fails the classic Allocate fails for good.
        unusable = "" if self._for_claims else toolkit_problem
        waiting = (
            {} if self._for_claims else held_by_classic_pods(self._node, wanted, self.mps.served())
        )
        free = [p for p in wanted if by_name[p.name].claimable and p.name not in waiting]
        mps = self.mps.settle(MpsPlan.of(free, options.mps_root, roots), held)
        mps_problems = self.mps.problems(
            mps, [p for p in placements if p.name not in waiting], roots
        )

        def problem(placement: Placement) -> str | None:
            return (
                unit_problems.get(placement.unit.uuid)
                or mps_problems.get(placement.name)
                or unusable
                or None
            )

        builder = GpuEditsBuilder(
            options, by_name, own_nodes, common, toolkit, toolkit_problem, mps
        )
        offer = Offer(
            devices=tuple(
                placement.device(hardware, problem(placement)) for placement in placements
            ),
            # Claims wait for classic pods, which NVIDIA's plugin may have served by another config.
            classic=builder.resources(possible_resources(wanted) if self._for_claims else ()),
            note=_note(hardware, wanted, builder),
            ready=not (unusable and options.fail_on_init_error),
            withheld=waiting,
            # Placements hold readings that change at every scan.
            revision=replace(builder, placements={}),
        )
        return offer, builder

    def let_go(self) -> None:
        """Leave nothing of ours with a GPU open."""
        self.listener.stop()
        self.mps.withdraw()

    def _judge(
        self, hardware: Hardware, placements: Sequence[Placement], roots: Roots
    ) -> dict[str, str]:
        """Each unit's problem, by UUID."""
        problems = self._faults.review(hardware, self.listener.heard, self._options)
        # A GPU with nothing left to lose is not listened to, so that it can be reset.
        well = (placement.unit for placement in placements if placement.unit.uuid not in problems)
        gpus = {unit.gpu.uuid: unit.gpu for unit in well if unit.mig or not unit.gpu.migs}
        wanted = xids.checks_health(self._options) and not hardware.platform
        unheard = self.listener.listen(roots.library, [*gpus.values()] if wanted else [])
        units = (placement.unit for placement in placements if placement.unit.gpu.uuid in unheard)
        return {unit.uuid: unheard[unit.gpu.uuid] for unit in units} | problems

    def _libraries(self, roots: Roots) -> tuple[ToolkitSpec | None, str]:
        """The toolkit's spec, or why it is lacking."""
        if not (self._for_claims or self._options.lists_by_cdi):
            return None, ""  # NVIDIA's container runtime finds them
        options, hardware = self._options, self._hardware
        wanted = ToolkitOptions(
            options.nvidia_cdi_hook_path, options.cdi_feature_flags, options.cdi_disable_hooks
        )
        units = [unit.uuid for unit in units_of(hardware)]
        try:
            return self._toolkit.spec(wanted, roots, hardware.driver, units), ""
        except ToolkitError as error:
            return None, str(error)


def _own_nodes(
    placements: Sequence[Placement], roots: Roots, *, required: bool
) -> tuple[dict[str, tuple[DeviceNode, ...]], dict[str, str]]:
    """Each unit's nodes, and why any has none. Both are by UUID."""
    nodes, found, problems = UnitNodes(roots), {}, {}
    for placement in placements:
        try:
            if required:
                nodes.require_on_host(placement.unit)
            found[placement.unit.uuid] = nodes.of(placement.unit)
        except DriverError as error:
            problems[placement.unit.uuid] = str(error)
    return found, problems


def _note(hardware: Hardware, wanted: Sequence[Placement], builder: GpuEditsBuilder) -> str:
    driver = f"driver {hardware.driver or 'of unknown version'}"
    notes = [f"{hardware.platform}, not probed" if hardware.platform else driver]
    if not wanted:
        notes.append("include and exclude leave no GPU" if hardware.gpus else "no GPUs")
    toolkit = builder.toolkit
    notes.append(f"libraries from {toolkit.source}" if toolkit else builder.toolkit_problem)
    if waiting := [p.unit.index for p in wanted if p.claimable != builder.placed(p.name).claimable]:
        notes.append(f"claims from before sharing was changed still hold {', '.join(waiting)}")
    unnamed = [p.unit.index for p in wanted if p.unit.mig and p.unit.mig.profile is None]
    if unnamed and builder.options.mig_strategy == "mixed":
        notes.append(f"no classic resource has {', '.join(unnamed)}, whose profile can't be read")
    if absent := {*map(str, builder.options.imex_channel_ids)} - builder.common.channels.keys():
        notes.append(f"IMEX channel {', '.join(absent)} is absent and left out")
    if replication := builder.options.sharing.replication:
        offered = {placement.resource for placement in wanted}
        for shared in replication.resources:
            if replication.offered_as(shared.name) not in offered:
                notes.append(f"there is no {shared.name} here to share")
    return "; ".join(filter(None, [*notes, *hardware.unknown]))
