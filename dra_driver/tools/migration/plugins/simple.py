"""The plugins that have a few variables at most."""

from dra_driver.infra.schema import validate
from dra_driver.kinds.hypervisor import HYPERLIGHT_VARIABLES, HypervisorSettings
from dra_driver.kinds.nitro import NitroEnclaveSettings
from dra_driver.kinds.vm import VmSettings
from dra_driver.model.errors import quoted
from dra_driver.model.names import Json
from dra_driver.tools.migration.manifests import dig
from dra_driver.tools.migration.plugins.plugin import Plugin, Replacement, Variant
from dra_driver.tools.migration.plugins.process import Process

GO_TRUE = ("1", "t", "T", "true", "True", "TRUE")
_GO_FALSE = ("0", "f", "F", "false", "False", "FALSE")
_DPU_DIR = "/var/run/dpu-daemon"
_KUBEVIRT_GATES = ("spec", "configuration", "developerConfiguration", "featureGates")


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


def _kubevirt(process: Process) -> Replacement:
    process.notes.warn(
        "KubeVirt's other devices, such as sev, iommufd and mediated ones, are not served. "
        "For its PCI devices, add the KubeVirt resource to the input"
    )
    settings: Json = {"kubevirt": True}
    if _kubevirt_serves_vsock(process):
        settings["vsock"] = True
    if count := process.take_option("max-devices"):
        settings["kubevirtCount"] = validate(VmSettings, {"kubevirtCount": count}).kubevirt_count
    return Replacement([Variant({"vm": settings})])


def _kubevirt_serves_vsock(process: Process) -> bool:
    """virt-handler does so only with the feature gate VSOCK, which is off by default."""
    resources = process.maps.of_kind("KubeVirt")
    if not resources:
        process.notes.warn(
            "devices.kubevirt.io/vhost-vsock is not served. If KubeVirt has the feature gate "
            "VSOCK, add the KubeVirt resource to the input, or set vsock: true under kinds.vm"
        )
    gates = (dig(resource.body, _KUBEVIRT_GATES) for resource in resources)
    return any(isinstance(listed, list) and "VSOCK" in listed for listed in gates)


HYPERLIGHT = Plugin("hyperlight", r"hyperlight.*plugin", _hyperlight, ("DEVICE_UID", "DEVICE_GID"))
NITRO = Plugin(
    "nitro",
    r"nitro.?enclaves?.*(plugin|-dp|daemonset)",
    _nitro,
    ("MAX_ENCLAVES_PER_NODE", "ENCLAVE_CPU_ADVERTISEMENT"),
)
DPU = Plugin("dpu", r"dpu-daemon|dpu-device-plugin|dpu-operator(?:[:@]|$)", _dpu, stays=True)
KUBEVIRT = Plugin("kubevirt", r"virt-handler", _kubevirt, stays=True)
