"""The plugins that have a few variables at most."""

from dra_driver.kinds.hypervisor.settings import HYPERLIGHT_VARIABLES, HypervisorSettings
from dra_driver.kinds.nitro.enclave import NitroEnclaveSettings
from dra_driver.migration.plugins.peer import Peer, Reading, Variant
from dra_driver.migration.plugins.process import Process
from dra_driver.model.errors import quoted
from dra_driver.model.names import Json

_GO_TRUE = ("1", "t", "T", "true", "True", "TRUE")
_GO_FALSE = ("0", "f", "F", "false", "False", "FALSE")
_DPU_DIR = "/var/run/dpu-daemon"


def _hyperlight(process: Process) -> Reading:
    settings = process.settings_from(HypervisorSettings, HYPERLIGHT_VARIABLES)
    return Reading([Variant({"hypervisor": settings})])


def _nitro(process: Process) -> Reading:
    settings = process.settings_from(NitroEnclaveSettings, {"MAX_ENCLAVES_PER_NODE": "count"})
    kinds: Json = {"nitroEnclave": settings}
    cpus = process.variable("ENCLAVE_CPU_ADVERTISEMENT")
    if cpus in _GO_TRUE:
        kinds["nitroCpu"] = {}
    elif cpus and cpus not in _GO_FALSE:
        process.notes.warn(f"ENCLAVE_CPU_ADVERTISEMENT: {quoted(cpus)} is false to AWS's plugin")
    return Reading([Variant(kinds)])


def _dpu(process: Process) -> Reading:
    directory = process.on_host(_DPU_DIR) or _DPU_DIR
    moved = {"hostPaths": {_DPU_DIR: directory}} if directory != _DPU_DIR else {}
    return Reading([Variant({"dpu": {}})], moved)


def _kubevirt(process: Process) -> Reading:
    process.notes.warn("KubeVirt's other devices, such as PCI and mediated ones, are not served")
    return Reading([Variant({"vm": {"kubevirt": True}})])


HYPERLIGHT = Peer("hyperlight", r"hyperlight.*plugin", _hyperlight, ("DEVICE_UID", "DEVICE_GID"))
NITRO = Peer(
    "nitro",
    r"nitro.?enclaves?.*(plugin|-dp|daemonset)",
    _nitro,
    ("MAX_ENCLAVES_PER_NODE", "ENCLAVE_CPU_ADVERTISEMENT"),
)
DPU = Peer("dpu", r"dpu-daemon|dpu-device-plugin|dpu-operator(?:[:@]|$)", _dpu, stays=True)
KUBEVIRT = Peer("kubevirt", r"virt-handler", _kubevirt, stays=True)
