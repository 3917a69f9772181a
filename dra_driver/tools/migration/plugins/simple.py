"""The plugins of Hyperlight, Nitro Enclaves and the DPU operator, which have few settings."""

from dra_driver.kinds.hypervisor import HYPERLIGHT_VARIABLES, HypervisorSettings
from dra_driver.kinds.nitro import NitroEnclaveSettings
from dra_driver.model.errors import quoted
from dra_driver.model.names import Json
from dra_driver.tools.migration.plugins import GO_TRUE, Plugin, Replacement, Variant
from dra_driver.tools.migration.process import Process

_GO_FALSE = ("0", "f", "F", "false", "False", "FALSE")
_DPU_DIR = "/var/run/dpu-daemon"


def _hyperlight(process: Process) -> Replacement:
    settings = process.take_settings(HypervisorSettings, HYPERLIGHT_VARIABLES)
    return Replacement([Variant({"hypervisor": settings})])


def _nitro(process: Process) -> Replacement:
    settings = process.take_settings(NitroEnclaveSettings, {"MAX_ENCLAVES_PER_NODE": "count"})
    process.drop("KUBERNETES_CLUSTER_DOMAIN")  # AWS's chart sets it, and nothing reads it
    kinds: Json = {"nitroEnclave": settings}
    cpus = process.take_variable("ENCLAVE_CPU_ADVERTISEMENT")
    if cpus in GO_TRUE:
        kinds["nitroCpu"] = {}
    elif cpus and cpus not in _GO_FALSE:
        process.notes.warn(f"ENCLAVE_CPU_ADVERTISEMENT: {quoted(cpus)} is false to AWS's plugin")
    return Replacement([Variant(kinds)])


def _dpu(process: Process) -> Replacement:
    directory = process.on_host(_DPU_DIR) or _DPU_DIR
    moved = {_DPU_DIR: directory} if directory != _DPU_DIR else {}
    process.notes.note(
        "the DPU operator ignores the health that the vendor reports, so trustVendorHealth is "
        "false. Its device plugin has no switch: docs/kinds/dpu.md says how to take over from it"
    )
    return Replacement([Variant({"dpu": {"trustVendorHealth": False}})], host_paths=moved)


HYPERLIGHT = Plugin(
    "hyperlight",
    _hyperlight,
    "hyperlight-device-plugin",
    images=("hyperlight-device-plugin",),
    signs=("DEVICE_UID", "DEVICE_GID", "hyperlight.dev/enabled", "hyperlight.dev/hypervisor"),
)
NITRO = Plugin(
    "nitro",
    _nitro,
    "k8s-ne-device-plugin",
    images=("aws-nitro-enclaves-k8s-device-plugin",),
    signs=("MAX_ENCLAVES_PER_NODE", "ENCLAVE_CPU_ADVERTISEMENT", "aws-nitro-enclaves-k8s-dp"),
    signs_needed=1,
)
DPU = Plugin(
    "dpu",
    _dpu,
    "dpu-daemon",
    images=("dpu-daemon",),
    signs=(_DPU_DIR, "dpu-operator"),  # A vendor's plugin has that mount, but not the kubelet's.
    signs_needed=1,
    stays=True,
)
