"""The MPS control daemon: what the agent asks of it, how to talk to it, and what clients need."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel

from dra_driver.infra.storage.state import DriverState
from dra_driver.kinds.nvidia_gpu.units import Placement, SharingMode
from dra_driver.model.edits import WRITABLE, Edits, Mount
from dra_driver.model.errors import DriverError
from dra_driver.model.host import Host
from dra_driver.sdk.nvidia.programs import run_program
from dra_driver.sdk.nvidia.roots import Roots, resolve_under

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
