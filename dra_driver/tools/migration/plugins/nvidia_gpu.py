"""NVIDIA's device plugin. Each of its config files becomes the kind's options in a pool."""

from typing import Any

from pydantic.alias_generators import to_camel

from dra_driver.infra.schema import validate
from dra_driver.kinds.nvidia.gpu.config import contradictions
from dra_driver.kinds.nvidia.gpu.options import USUAL_DRIVER_MOUNT, Options, variables_of
from dra_driver.model.errors import InputError, quoted
from dra_driver.model.names import Json
from dra_driver.tools.migration.plugins.command_line import program_of
from dra_driver.tools.migration.plugins.nvidia_configs import (
    CONFIG_MANAGER,
    ConfigFile,
    managed_files,
    options_in,
)
from dra_driver.tools.migration.plugins.plugin import (
    DEVICE_PLUGIN_DIR,
    Plugin,
    Replacement,
    Variant,
    release_of,
)
from dra_driver.tools.migration.plugins.process import Process
from dra_driver.tools.migration.pods import Container

# Options that are the agent's own, or the config manager's.
_NO_FLAG = (
    *("include", "exclude", "sharing"),
    *("config_directory", "default_config", "fallback_strategies"),
)
_OTHER_FLAGS = {
    "driver_root": "nvidia-driver-root",
    "dev_root": "nvidia-dev-root",
    "nvidia_cdi_hook_path": "nvidia-ctk-path",
    "driver_root_ctr_path": "container-driver-root",
}
# These make NVIDIA's runtime give the plugin's own container the driver.
RUNTIME_VARIABLES = (
    "NVIDIA_VISIBLE_DEVICES",
    "NVIDIA_DRIVER_CAPABILITIES",
    "NVIDIA_MIG_MONITOR_DEVICES",
    "NVIDIA_MIG_CONFIG_DEVICES",
)
_HOST_ROOT = "/host"  # where the chart mounts it

Given = dict[str, Any]  # options by field name


def _read(process: Process) -> Replacement:
    process.drop(*RUNTIME_VARIABLES)
    given = _flags_and_variables(process)
    socket = given.pop("kubelet_socket", f"{DEVICE_PLUGIN_DIR}/kubelet.sock")
    containers = (*process.pod.containers, *process.pod.init_containers)
    managers = [container for container in containers if program_of(container) == CONFIG_MANAGER]
    path = given.pop("config_file", None)
    if path and (on_host := process.on_host(path)):
        process.notes.warn(
            f"{on_host} is still read on each node, and an unknown key there is a fault"
        )
        given["config_file"], files = _HOST_ROOT + on_host, [ConfigFile()]
    else:
        files = _config_files(process, path, managers)
    variants = []
    for file in files:
        try:
            options = _defaults(process) | options_in(file, process.notes) | given
            kinds = {"nvidiaGpu": _for_the_agent(options, process)}
            variants.append(Variant(kinds, file.name, file.labels))
        except InputError as error:
            process.notes.error(f"{file} is not carried over: {error}")
    covered = [container.name for container in managers]
    return Replacement(variants, plugin_dir=socket.rpartition("/")[0], covered=covered)


def _config_files(
    process: Process, path: str | None, managers: list[Container]
) -> list[ConfigFile]:
    """Those in ConfigMaps. A plugin that has none is read as if it had an empty one."""
    if path and managers:
        manager = Process(process.pod, managers[0], process.maps, process.notes)
        return managed_files(process, manager)
    if path and (texts := process.files(path)):
        return [ConfigFile(text) for text in texts.values()]
    return [ConfigFile()]


def _defaults(process: Process) -> Given:
    """Where those of the plugin's release are not the agent's."""
    release = release_of(process)
    if release and (0, 19, 0) <= release <= (0, 19, 2):
        return {"gdrcopy_enabled": True, "gds_enabled": True, "mofed_enabled": True}
    return {}


def _flags_and_variables(process: Process) -> Given:
    given: Given = {}
    for name, field in Options.model_fields.items():
        if name in _NO_FLAG:
            continue
        flag = name.replace("_", "-")
        spellings = flag, _OTHER_FLAGS.get(name, flag)
        flagged = process.take_flag(*spellings, switch=field.annotation is bool)
        value = process.take_variable(*variables_of(name))
        if flagged:
            value = ",".join(flagged) if isinstance(field.default, tuple) else flagged[-1]
        if not value:
            continue
        try:
            given |= validate(Options, {to_camel(name): value.strip()}).given()
        except InputError as error:
            process.notes.error(f"not carried over: {error}")
    return given


def _for_the_agent(given: Given, process: Process) -> Json:
    """The agent sees the host's root, so paths in the plugin's container become the host's."""
    mounted = process.on_host(given.pop("driver_root_ctr_path", USUAL_DRIVER_MOUNT))
    if mounted and mounted != "/" and "driver_root" not in given:
        given["driver_root"] = mounted
        process.notes.warn(
            f"driverRoot is taken from the mount of {mounted}: "
            "where the driver is installed on the host itself, remove it"
        )
    if given.get("driver_root", "/") == "/":
        _report_driver_search(process, mounted=bool(mounted))
    if sysfs := given.get("sysfs_root"):
        given["sysfs_root"] = process.on_host(sysfs) or sysfs
    for mps_mount in ("/mps", "/dev/shm"):  # which the chart makes from mpsRoot
        process.take_mount(mps_mount)
    options = Options().model_copy(update=given)
    if faults := contradictions(options):
        raise InputError(faults)
    if options.fail_on_init_error and not (process.pod.node_selector or process.pod.affinity):
        process.notes.warn(
            "it selects every node, and on one without NVIDIA's driver the agent is not ready, "
            "which stops a roll-out: select the GPU nodes, or set failOnInitError: false"
        )
    if not (options.sharing.mps or options.config_file):
        given.pop("mps_root", None)  # NVIDIA's chart always sets it, and ours would start a daemon
    return options.model_dump(mode="json", by_alias=True, exclude_unset=True, include=set(given))


def _report_driver_search(process: Process, *, mounted: bool) -> None:
    """A manifest does not show where NVIDIA's runtime finds the libraries that it injects."""
    search = (
        "The agent looks for them on the host instead. If `dra-driver doctor` then finds no "
        "libnvidia-ml.so.1, set kinds.nvidiaGpu.driverRoot to where the driver is installed"
    )
    if name := (process.pod.model_extra or {}).get("runtimeClassName"):
        process.notes.warn(
            f"it gets NVIDIA's libraries from the runtime class {quoted(name)}. {search}"
        )
    elif not mounted:
        process.notes.note(f"it gets NVIDIA's libraries from the node's default runtime. {search}")


NVIDIA_GPU = Plugin(
    "nvidia",
    r"nvidia-device-plugin|nvidia/k8s-device-plugin",
    _read,
    ("MIG_STRATEGY", "FAIL_ON_INIT_ERROR", "PASS_DEVICE_SPECS", "DEVICE_LIST_STRATEGY"),
)
