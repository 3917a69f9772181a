"""NVIDIA's device plugin. Each of its config files becomes the kind's options in a pool."""

from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError
from pydantic.alias_generators import to_camel

from dra_driver.kinds.nvidia_gpu.config import CONFIG_LABEL, contradictions
from dra_driver.kinds.nvidia_gpu.options import USUAL_DRIVER_MOUNT, Options, variables_of
from dra_driver.kinds.nvidia_gpu.plugin_file import PluginFile
from dra_driver.migration.notes import Notes
from dra_driver.migration.plugins.peer import DEVICE_PLUGIN_DIR, Peer, Reading, Variant, release_of
from dra_driver.migration.plugins.process import Process, program_of
from dra_driver.model.errors import InputError, quoted
from dra_driver.model.names import Json
from dra_driver.parsing.schema import validate
from dra_driver.parsing.yaml_file import parse_yaml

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
_ON_IN_SOME_RELEASES = dict.fromkeys(("gdrcopy_enabled", "gds_enabled", "mofed_enabled"), True)

Given = dict[str, Any]  # options by field name


def _read(process: Process) -> Reading:
    process.needs_no(*RUNTIME_VARIABLES)
    given = _flags_and_variables(process)
    socket = given.pop("kubelet_socket", f"{DEVICE_PLUGIN_DIR}/kubelet.sock")
    file = given.pop("config_file", None)
    containers = (*process.pod.containers, *process.pod.init_containers)
    managers = [one for one in containers if program_of(one) == "config-manager"]
    files: list[tuple[str, dict[str, str], str]] = [("", {}, "")]
    if file and (on_host := process.on_host(file)):
        given["config_file"] = _HOST_ROOT + on_host
        process.notes.warn(
            f"{on_host} is still read on each node, and an unknown key there is a fault"
        )
    elif file and managers:
        manager = Process(process.pod, managers[0], process.maps, process.notes)
        files = list(_managed(process, manager))
    elif file and (texts := process.files(file)):
        files = [("", {}, text) for text in texts.values()]
    release = release_of(process)
    defaults = _ON_IN_SOME_RELEASES if release and (0, 19, 0) <= release <= (0, 19, 2) else {}
    variants = []
    for name, labels, text in files:
        try:
            options = defaults | _from_file(name, text, process.notes) | given
            variants.append(Variant({"nvidiaGpu": _for_the_agent(options, process)}, name, labels))
        except InputError as error:
            process.notes.error(f"{_called(name)} is not carried over: {error}")
    absorbed = [one.name for one in managers]
    return Reading(variants, plugin_dir=socket.rpartition("/")[0], absorbed=absorbed)


def _called(name: str) -> str:
    return f"the config {quoted(name)}" if name else "its config"


def _flags_and_variables(process: Process) -> Given:
    given: Given = {}
    for name, field in Options.model_fields.items():
        if name in _NO_FLAG:
            continue
        flag = name.replace("_", "-")
        flagged = process.flag(flag, _OTHER_FLAGS.get(name, flag), switch=field.annotation is bool)
        value = process.variable(*variables_of(name))
        if flagged:
            value = ",".join(flagged) if isinstance(field.default, tuple) else flagged[-1]
        try:
            given |= validate(Options, {to_camel(name): value.strip()}).given() if value else {}
        except InputError as error:
            process.notes.error(f"not carried over: {error}")
    return given


def _managed(process: Process, manager: Process) -> Iterator[tuple[str, dict[str, str], str]]:
    """Each file with the label that picks it, and last the one for nodes without that label."""
    label = manager.option("node-label", "NODE_LABEL") or CONFIG_LABEL
    directory = manager.option("config-file-srcdir", "CONFIG_FILE_SRCDIR") or "/available-configs"
    default = manager.option("default-config", "DEFAULT_CONFIG")
    fallbacks = manager.option("fallback-strategies", "FALLBACK_STRATEGIES") or ""
    process.on_host(directory)
    process.notes.note(f"pools that select {label} do the work of its config manager")
    if (files := manager.files(directory)) is None:
        yield "", {}, ""
        return
    yield from ((name, {label: name}, text) for name, text in files.items())
    choices = {
        "named": files.get("default"),
        "single": next(iter(files.values())) if len(files) == 1 else None,
        "empty": "",
    }
    tried = (
        [files.get(default)] if default else [choices.get(f.strip()) for f in fallbacks.split(",")]
    )
    if (text := next((one for one in tried if one is not None), None)) is not None:
        yield "", {}, text
    else:
        process.notes.warn(
            f"no config is its default, so as before a node without the label {label} offers no GPU"
        )


def _from_file(name: str, text: str, notes: Notes) -> Given:
    """NVIDIA's plugin passes over what the agent refuses, so that is left out here and listed."""
    data = parse_yaml(text.encode())
    ignored = list(_drop_ineffective(data))
    try:
        written = validate(PluginFile, data)
    except InputError as error:
        try:
            written = PluginFile.model_validate(data, extra="ignore")
        except ValidationError:
            raise error from None
        ignored += [fault.partition(":")[0] for fault in error.faults]
    if ignored:
        notes.warn(f"{_called(name)} has {', '.join(ignored)}, which NVIDIA's plugin ignores too")
    if written.resources or (written.flags and written.flags.gfd):
        notes.note(f"{_called(name)} has settings for GPU Feature Discovery: keep its ConfigMap")
    return written.options()


def _drop_ineffective(data: Any) -> Iterator[str]:
    sharing = data.get("sharing") if isinstance(data, dict) else None
    if not isinstance(sharing, dict):
        return
    for way, replication in list(sharing.items()):
        resources = replication.get("resources") if isinstance(replication, dict) else []
        if replication in ({}, None):
            del sharing[way]
        for resource in resources if isinstance(resources, list) else []:
            if isinstance(resource, dict):
                yield from (
                    f"sharing.{way}'s {k}"
                    for k in ("rename", "devices")
                    if resource.pop(k, "all") != "all"
                )
    if "mps" in sharing and sharing.pop("timeSlicing", None):
        yield "sharing.timeSlicing beside mps"


def _for_the_agent(given: Given, process: Process) -> Json:
    """The agent sees the host's root, so paths in the plugin's container become the host's."""
    mounted = process.on_host(given.pop("driver_root_ctr_path", USUAL_DRIVER_MOUNT))
    if mounted and mounted != "/" and "driver_root" not in given:
        given["driver_root"] = mounted
        process.notes.warn(
            f"driverRoot is taken from the mount of {mounted}: "
            "where the driver is installed on the host itself, remove it"
        )
    if sysfs := given.get("sysfs_root"):
        given["sysfs_root"] = process.on_host(sysfs) or sysfs
    for mps_mount in ("/mps", "/dev/shm"):  # which the chart makes from mpsRoot
        process.on_host(mps_mount)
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


NVIDIA_GPU = Peer(
    "nvidia",
    r"nvidia-device-plugin|nvidia/k8s-device-plugin",
    _read,
    ("MIG_STRATEGY", "FAIL_ON_INIT_ERROR", "PASS_DEVICE_SPECS", "DEVICE_LIST_STRATEGY"),
)
