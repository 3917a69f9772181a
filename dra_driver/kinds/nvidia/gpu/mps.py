"""The MPS control daemon: what the agent asks of it, how to talk to it, and what clients need."""

import logging
from collections.abc import Collection, Sequence
from pathlib import Path

from pydantic import BaseModel

from dra_driver.kinds.nvidia.gpu.units import Placement, SharingMode
from dra_driver.kinds.nvidia.roots import Roots, resolve_under
from dra_driver.kinds.nvidia.toolkit import run_program
from dra_driver.sdk import WRITABLE, DriverError, Edits, Host, Mount, Node
from dra_driver.sdk.runtime import DriverState

log = logging.getLogger(__name__)

_KEPT_DAEMON = "the MPS control daemon keeps its old GPUs and settings until its last pod has ended"
_CONTROL = "nvidia-cuda-mps-control"
_DIRECTORIES = (
    *("usr/bin", "bin", "usr/local/bin", "opt/bin"),
    "run/current-system/sw/bin",  # NixOS
    "usr/libexec/nvidia/tesla/bin",  # Bottlerocket
)
_TIMEOUT = 5.0


def plan_path(state: DriverState) -> Path:
    return state.root / "nvidia-gpu" / "mps.json"


class MpsPlan(BaseModel, frozen=True):
    """The agent writes it and `dra-driver nvidia-mps` follows it. Its paths are the host's.

    One is enough: without MIG, a node has one resource.
    """

    resource: str
    root: str
    driver_root: str
    replicas: int
    memory: dict[str, int | None]  # each client's limit, by its GPU's UUID

    @classmethod
    def of(
        cls, placements: Sequence[Placement], root: str | None, roots: Roots
    ) -> "MpsPlan | None":
        shared = [placement for placement in placements if placement.mode is SharingMode.MPS]
        if not (shared and root and shared[0].resource):
            return None
        return cls(
            resource=shared[0].resource,
            root=root,
            driver_root=roots.driver,
            replicas=shared[0].replicas,
            memory={placement.unit.uuid: placement.memory for placement in shared},
        )

    @property
    def thread_percentage(self) -> int:
        return 100 // self.replicas

    def directory(self, name: str) -> str:
        return f"{self.root}/{self.resource}/{name}"

    def same_daemon(self, other: "MpsPlan") -> bool:
        """Whether the two differ in their limits at most, which change without a restart."""
        return (
            self.directory("pipe") == other.directory("pipe")
            and self.driver_root == other.driver_root
            and self.memory.keys() == other.memory.keys()
        )

    def client_edits(self) -> Edits:
        pipe = f"/mps/{self.resource}/pipe"
        mounts = (
            Mount(self.directory("pipe"), pipe, WRITABLE),
            Mount(f"{self.root}/shm", "/dev/shm", WRITABLE),
        )
        return Edits(mounts=mounts, env={"CUDA_MPS_PIPE_DIRECTORY": pipe})


class MpsControl:
    def __init__(self, plan: MpsPlan, host: Host, driver_seen: Path) -> None:
        self.plan, self._driver_seen = plan, driver_seen
        self.env = {
            "CUDA_MPS_PIPE_DIRECTORY": str(host.path(plan.directory("pipe"))),
            "CUDA_MPS_LOG_DIRECTORY": str(host.path(plan.directory("log"))),
        }

    def program(self) -> Path:
        for directory in _DIRECTORIES:
            if found := resolve_under(self._driver_seen, f"{directory}/{_CONTROL}"):
                return found
        raise DriverError(f"no {_CONTROL} under {self._driver_seen}: it comes with the driver")

    def send(self, command: str) -> str:
        program = str(self.program())
        return run_program([program], seconds=_TIMEOUT, text=f"{command}\n", env=self.env).strip()

    def problem(self) -> str | None:
        """The share of threads is set last, so it also tells that the other limits are in place."""
        try:
            answer = self.send("get_default_active_thread_percentage")
        except DriverError as error:
            return (
                f"the MPS control daemon does not answer ({error}): run `dra-driver nvidia-mps` "
                "on this node, as the chart does where the option mpsRoot is set"
            )
        if answer.partition(".")[0] != str(self.plan.thread_percentage):
            return f"the MPS control daemon has no limits for {self.plan.replicas} replicas yet"
        return None


class MpsPlanner:
    """Every method belongs in `scan`."""

    def __init__(self, node: Node, *, for_claims: bool) -> None:
        self.awaited: MpsControl | None = None  # the daemon, while it does not serve the plan
        self._node, self._notes, self._for_claims = node, node.state.notes, for_claims
        self._path = plan_path(node.state)

    def settle(self, wanted: MpsPlan | None, held: Collection[str]) -> MpsPlan | None:
        """The plan in force. Pods under MPS keep their daemon, whatever the config says now."""
        if earlier := self._stored():
            restarts = wanted is None or not earlier.same_daemon(wanted)
            if restarts and self._has_clients(earlier, held):
                return earlier
        if self._node.leads():  # or two agents' configs would take turns to restart the daemon
            with self._notes.locked("MPS plan"):
                if wanted:
                    self._notes.write(self._path, wanted.model_dump_json().encode())
                else:
                    self._notes.remove(self._path)
        return wanted

    def served(self) -> Collection[str]:
        """The UUIDs in the plan that the daemon was last given."""
        return plan.memory if (plan := self._stored()) else ()

    def withdraw(self) -> None:
        self.awaited = None
        self._notes.remove(self._path)

    def problems(
        self, plan: MpsPlan | None, placements: Collection[Placement], roots: Roots
    ) -> dict[str, str]:
        """By device name. Asks the daemon."""
        if plan is None:
            self.awaited = None
            return {}
        control = MpsControl(plan, roots.host, roots.driver_seen)
        not_serving = control.problem()
        self.awaited = control if not_serving else None
        problems = {}
        for placement in placements:
            if placement.claimable and not self._fits(placement, plan):
                problems[placement.name] = _KEPT_DAEMON
            elif not_serving and placement.mode is SharingMode.MPS:
                problems[placement.name] = not_serving
        return problems

    def _stored(self) -> MpsPlan | None:
        stored = self._notes.read(self._path)
        try:
            return None if stored is None else MpsPlan.model_validate_json(stored)
        except ValueError:
            log.error("%s is unreadable: starting it again from today's config", self._path)
            return None

    def _has_clients(self, plan: MpsPlan, held: Collection[str]) -> bool:
        """On doubt, it has."""
        if any(name.endswith(f"-{SharingMode.MPS}") for name in held):
            return True
        try:
            ids = self._node.classic_ids_held(plan.resource)
        except (DriverError, OSError):
            return True
        return any(device_id.startswith(f"{uuid}::") for device_id in ids for uuid in plan.memory)

    def _fits(self, placement: Placement, plan: MpsPlan) -> bool:
        """A daemon that is kept serves no other GPU or name, and shuts others out of its GPUs."""
        served = placement.unit.uuid in plan.memory
        if placement.mode is not SharingMode.MPS:
            return not served
        return served and (self._for_claims or placement.resource == plan.resource)
