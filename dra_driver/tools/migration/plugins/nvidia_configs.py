"""The config files of NVIDIA's device plugin: which nodes get each, and the options in it."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from dra_driver.infra.schema import validate
from dra_driver.infra.yaml_file import parse_yaml
from dra_driver.kinds.nvidia.gpu.config import CONFIG_LABEL, PluginFile
from dra_driver.model.errors import InputError, quoted
from dra_driver.tools.migration.manifests import dig
from dra_driver.tools.migration.notes import Notes
from dra_driver.tools.migration.plugins.process import Process

CONFIG_MANAGER = "config-manager"  # the sidecar that picks a node's file by a label
_USUAL_DIRECTORY = "/available-configs"


@dataclass(frozen=True)
class ConfigFile:
    text: str = ""
    name: str = ""
    labels: dict[str, str] = field(default_factory=dict)  # of the nodes that get it

    def __str__(self) -> str:
        return f"the config {quoted(self.name)}" if self.name else "its config"


def managed_files(plugin: Process, manager: Process) -> list[ConfigFile]:
    """Each file with the label that picks it, and last the one for nodes without that label."""
    label = manager.take_option("node-label", "NODE_LABEL") or CONFIG_LABEL
    directory = manager.take_option("config-file-srcdir", "CONFIG_FILE_SRCDIR") or _USUAL_DIRECTORY
    default = manager.take_option("default-config", "DEFAULT_CONFIG")
    strategies = manager.take_option("fallback-strategies", "FALLBACK_STRATEGIES") or ""
    plugin.take_mount(directory)  # it has the same one, to follow the manager's link
    plugin.notes.note(f"pools that select {label} do the work of its config manager")
    if (texts := manager.files(directory)) is None:
        return [ConfigFile()]
    files = [ConfigFile(text, name, {label: name}) for name, text in texts.items()]
    unlabelled = texts.get(default) if default else _fallback(texts, strategies)
    if unlabelled is None:
        plugin.notes.warn(
            f"no config is its default, so as before a node without the label {label} offers no GPU"
        )
        return files
    return [*files, ConfigFile(unlabelled)]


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


def options_in(file: ConfigFile, notes: Notes) -> dict[str, Any]:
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
