"""A plugin's process: its flags, variables and files."""

import posixpath
from pathlib import PurePosixPath

from dra_driver.infra.schema import Schema, validate
from dra_driver.model.errors import InputError, quoted
from dra_driver.model.names import Json
from dra_driver.tools.migration.notes import Notes
from dra_driver.tools.migration.plugins.command_line import command_line_of
from dra_driver.tools.migration.plugins.config_maps import ConfigMaps
from dra_driver.tools.migration.plugins.environment import (
    KUBELET_SYNTAX,
    SHELL_SYNTAX,
    environment_of,
    expanded,
)
from dra_driver.tools.migration.pods import Container, Mount, PodSpec, Volume

_LOG_FLAGS = ("v", "vmodule", "stderrthreshold", "log-level", "logging-format")
_LOG_SWITCHES = ("logtostderr", "alsologtostderr")


class Process:
    """Reading a flag, variable or mount takes it away. What is left is not carried over."""

    def __init__(self, pod: PodSpec, container: Container, maps: ConfigMaps, notes: Notes) -> None:
        self.pod, self.container, self.maps, self.notes = pod, container, maps, notes
        self._variables = environment_of(container, maps, notes)
        line = command_line_of(container)
        words = line.words[1:] if container.command else line.words
        self._arguments = [expanded(word, self._variables, KUBELET_SYNTAX) for word in words]
        if line.in_shell:
            self._arguments = [expanded(w, self._variables, SHELL_SYNTAX) for w in self._arguments]
        self._earlier_commands = line.earlier_commands
        self._mounts = list(container.volume_mounts)
        self._dropped: list[str] = []

    def take_flag(self, *names: str, switch: bool = False) -> list[str]:
        """Each value of a flag, written in any way that Go accepts. A switch needs no value."""
        values, left, words = [], [], iter(self._arguments)
        for word in words:
            name, equals, value = word.lstrip("-").partition("=")
            if not (word.startswith("-") and name in names):
                left.append(word)
            elif equals:
                values.append(value)
            else:
                values.append("true" if switch else next(words, ""))
        self._arguments = left
        return values

    def take_variable(self, *names: str) -> str | None:
        """Takes them all, and gives the first that is set."""
        for name in names:
            if self._variables.get(name, "") is None:
                self.notes.error(
                    f"{name} comes from a Secret or the pod, so it is not carried over"
                )
        values = [self._variables.pop(name, None) for name in names]
        return next(filter(None, values), None)

    def take_option(self, flag: str, *variables: str) -> str | None:
        """The flag's last value, or else the variables'."""
        from_variable = self.take_variable(*variables)
        from_flag = self.take_flag(flag)
        return from_flag[-1] if from_flag else from_variable

    def take_settings(self, schema: type[Schema], keys: dict[str, str]) -> Json:
        """`keys` maps variables to the schema's. A bad value leaves the default, with a warning."""
        settings: Json = {}
        for name, key in keys.items():
            if (value := self.take_variable(name)) is None:
                continue
            try:
                valid = validate(schema, {key: value})
                settings |= valid.model_dump(mode="json", by_alias=True, exclude_unset=True)
            except InputError as error:
                fault = error.faults[0].partition(": ")[2]
                hint = ". Fill in its placeholder first" if "$" in value else ""
                self.notes.warn(f"{name} is left at its default: {fault}{hint}")
        return settings

    def drop(self, *variables: str, flags: tuple[str, ...] = ()) -> None:
        """Takes what only the plugin's own container needed."""
        self._dropped += [name for name in variables if name in self._variables]
        self._variables = {k: v for k, v in self._variables.items() if k not in variables}
        self._dropped += [f"--{name}" for name in flags if self.take_flag(name)]

    def take_mount(self, path: str) -> tuple[Volume, str] | None:
        """Takes the mount that holds a path of the container. Gives the path within its volume."""
        wanted = PurePosixPath(path)
        holding = [m for m in self.container.volume_mounts if wanted.is_relative_to(m.mount_path)]
        mount = max(holding, key=lambda candidate: len(candidate.mount_path), default=None)
        if not (mount and (volume := self._volume(mount))):
            return None
        self._mounts = [candidate for candidate in self._mounts if candidate is not mount]
        return volume, str(PurePosixPath(mount.sub_path, wanted.relative_to(mount.mount_path)))

    def _volume(self, mount: Mount) -> Volume | None:
        return next((volume for volume in self.pod.volumes if volume.name == mount.name), None)

    def on_host(self, path: str) -> str | None:
        """Where a path of the container is on the host, if a hostPath volume holds it."""
        volume, within = self.take_mount(path) or (None, "")
        if not (volume and volume.host_path):
            return None
        return posixpath.normpath(posixpath.join(volume.host_path.path, within))

    def files(self, path: str) -> dict[str, str] | None:
        """The text of the file at a path, or of those in a directory, by name."""
        volume, within = self.take_mount(path) or (None, "")
        if not (volume and (source := volume.config_map)):
            self.notes.error(f"{quoted(path)} is not from a ConfigMap, so it is not carried over")
            return None
        if (data := self.maps.data(source)) is None:
            return None
        if source.items:
            data = {item.path: data[item.key] for item in source.items if item.key in data}
        found = {
            name: text
            for name, text in data.items()
            if within in (name, posixpath.dirname(name) or ".")
        }
        if not found:
            self.notes.error(f"the ConfigMap {quoted(source.name)} has nothing for {quoted(path)}")
        return {posixpath.basename(name): text for name, text in found.items()} or None

    def has_mount(self, path: str) -> bool:
        mounts = self.container.volume_mounts
        return any(PurePosixPath(candidate.mount_path).is_relative_to(path) for candidate in mounts)

    def report_untaken(self) -> None:
        self.drop("NODE_NAME", "POD_NAME", "NAMESPACE", flags=_LOG_FLAGS)
        self._dropped += [
            f"--{flag}" for flag in _LOG_SWITCHES if self.take_flag(flag, switch=True)
        ]
        if self._dropped:
            self.notes.note(f"the agent has no use for {', '.join(self._dropped)}")
        if commands := self._earlier_commands:
            self.notes.warn(f"its script's other commands are not run: {quoted(commands)}")
        if self._arguments:
            self.notes.warn(f"unknown arguments are not carried over: {quoted(self._arguments)}")
        for name in self._variables:
            self.notes.warn(f"the unknown variable {name} is not carried over")
        for mount in self._mounts:
            volume = self._volume(mount)
            host_path = volume and volume.host_path
            source = f" of the host's {host_path.path}" if host_path else ""
            self.notes.warn(f"the mount{source} at {mount.mount_path} is not carried over")
