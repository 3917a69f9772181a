"""NVIDIA's device plugin. Each of its config files becomes the kind's options in a pool."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError
from pydantic.alias_generators import to_camel

from dra_driver.infra.schema import validate
from dra_driver.infra.yaml_file import parse_yaml
from dra_driver.kinds.nvidia.gpu.config import CONFIG_LABEL, PluginFile, contradictions
from dra_driver.kinds.nvidia.gpu.options import USUAL_DRIVER_MOUNT, Options, variables_of
from dra_driver.model.errors import InputError, quoted
from dra_driver.model.names import Json, as_variable
from dra_driver.tools.migration.manifests import Container, dig
from dra_driver.tools.migration.notes import Notes
from dra_driver.tools.migration.plugins import DEVICE_PLUGIN_DIR, Plugin, Replacement, Variant
from dra_driver.tools.migration.process import Process, program_of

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

CONFIG_MANAGER = "config-manager"  # the sidecar that picks a node's file by a label
_USUAL_DIRECTORY = "/available-configs"


@dataclass(frozen=True)
class _ConfigFile:
    text: str = ""
    name: str = ""
    labels: dict[str, str] = field(default_factory=dict)  # of the nodes that get it

    def __str__(self) -> str:
        return f"the config {quoted(self.name)}" if self.name else "its config"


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
        given["config_file"], files = _HOST_ROOT + on_host, [_ConfigFile()]
    else:
        files = _config_files(process, path, managers)
    variants = []
    for file in files:
        try:
            options = _defaults(process) | _options_in(file, process.notes) | given
            kinds = {"nvidiaGpu": _for_the_agent(options, process)}
            variants.append(Variant(kinds, file.name, file.labels))
        except InputError as error:
            process.notes.error(f"{file} is not carried over: {error}")
    covered = [container.name for container in managers]
    return Replacement(variants, plugin_dir=socket.rpartition("/")[0], covered=covered)


def _config_files(
    process: Process, path: str | None, managers: list[Container]
) -> list[_ConfigFile]:
    """Those in ConfigMaps. A plugin that has none is read as if it had an empty one."""
    if path and managers:
        manager = Process(process.pod, managers[0], process.maps, process.notes)
        return _managed_files(process, manager)
    if path and (texts := process.files(path)):
        return [_ConfigFile(text) for text in texts.values()]
    return [_ConfigFile()]


def _managed_files(plugin: Process, manager: Process) -> list[_ConfigFile]:
    """Each file with the label that picks it, and last the one for nodes without that label."""
    label = manager.take_option("node-label", "NODE_LABEL") or CONFIG_LABEL
    directory = manager.take_option("config-file-srcdir", "CONFIG_FILE_SRCDIR") or _USUAL_DIRECTORY
    default = manager.take_option("default-config", "DEFAULT_CONFIG")
    strategies = manager.take_option("fallback-strategies", "FALLBACK_STRATEGIES") or ""
    plugin.take_mount(directory)  # it has the same one, to follow the manager's link
    plugin.notes.note(f"pools that select {label} do the work of its config manager")
    if (texts := manager.files(directory)) is None:
        return [_ConfigFile()]
    files = [_ConfigFile(text, name, {label: name}) for name, text in texts.items()]
    unlabelled = texts.get(default) if default else _fallback(texts, strategies)
    if unlabelled is None:
        plugin.notes.warn(
            f"no config is its default, so as before a node without the label {label} offers no GPU"
        )
        return files
    return [*files, _ConfigFile(unlabelled)]


def _fallback(texts: dict[str, str], strategies: str) -> str | None:
    """The text that the first strategy to find one gives."""
    for strategy in map(str.strip, strategies.split(",")):
        if strategy == "named" and "default" in texts:
            return texts["default"]
        if strategy == "single" and len(texts) == 1:
            return next(iter(texts.values()))
        if strategy == "empty":
            return ""
    return None


def _options_in(file: _ConfigFile, notes: Notes) -> dict[str, Any]:
    """NVIDIA's plugin passes over what the agent refuses, so that is left out here and listed."""
    data = parse_yaml(file.text.encode())
    ignored = _drop_ineffective_sharing(data)
    try:
        parsed = validate(PluginFile, data)
    except InputError as error:
        try:
            parsed = PluginFile.model_validate(data, extra="ignore")
        except ValidationError:
            raise error from None
        ignored += [fault.partition(":")[0] for fault in error.faults]  # the unknown keys
    if ignored:
        notes.warn(f"{file} has {', '.join(ignored)}, which NVIDIA's plugin ignores too")
    if parsed.resources or (parsed.flags and parsed.flags.gfd):
        notes.note(f"{file} has settings for GPU Feature Discovery: keep its ConfigMap")
    return parsed.options()


def _drop_ineffective_sharing(data: Any) -> list[str]:
    """Deletes from `data` the settings that have no effect in NVIDIA's plugin, and names them."""
    sharing = dig(data, ("sharing",))
    if not isinstance(sharing, dict):
        return []
    dropped = []
    for way, replication in list(sharing.items()):
        if replication in ({}, None):
            del sharing[way]
        resources = dig(replication, ("resources",))
        for resource in resources if isinstance(resources, list) else []:
            for key in ("rename", "devices"):
                if isinstance(resource, dict) and resource.pop(key, "all") != "all":
                    dropped.append(f"sharing.{way}'s {key}")
    if "mps" in sharing and sharing.pop("timeSlicing", None):
        dropped.append("sharing.timeSlicing beside mps")
    return dropped


def _defaults(process: Process) -> Given:
    """Where those of the plugin's release are not the agent's."""
    release = process.release
    if release and (0, 19, 0) <= release <= (0, 19, 2):
        return {"gdrcopy_enabled": True, "gds_enabled": True, "mofed_enabled": True}
    return {}


def _flags_and_variables(process: Process) -> Given:
    given: Given = {}
    for name, option in Options.model_fields.items():
        if name in _NO_FLAG:
            continue
        flag = name.replace("_", "-")
        spellings = flag, _OTHER_FLAGS.get(name, flag)
        flagged = process.take_flag(*spellings, switch=option.annotation is bool)
        value = process.take_variable(*variables_of(name))
        if flagged:
            value = ",".join(flagged) if isinstance(option.default, tuple) else flagged[-1]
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


_OWN_FLAGS = (
    *("mig-strategy", "fail-on-init-error", "pass-device-specs"),
    *("device-list-strategy", "device-id-strategy", "mps-root"),
)
NVIDIA_GPU = Plugin(
    "nvidia",
    _read,
    "nvidia-device-plugin",
    # AMD's image is k8s-device-plugin too. A mirror with one level of names may join the parts.
    images=("nvidia/k8s-device-plugin", "nvidia-k8s-device-plugin", "nvidia-device-plugin"),
    signs=(
        *(sign for flag in _OWN_FLAGS for sign in (f"--{flag}", as_variable(flag))),
        *("NVIDIA_MIG_MONITOR_DEVICES", "nvidia.com/gpu", "nvidia-device-plugin-ctr"),
    ),
)
