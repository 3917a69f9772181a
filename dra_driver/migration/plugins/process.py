"""A plugin's process: its flags, variables and files. It remembers which of them nobody took."""

import posixpath
import re
import shlex
from pathlib import PurePosixPath

from dra_driver.migration.notes import Notes
from dra_driver.migration.plugins.config_maps import ConfigMaps, expanded
from dra_driver.migration.pods import Container, Mount, PodSpec, Volume
from dra_driver.model.errors import InputError, quoted
from dra_driver.model.names import Json
from dra_driver.parsing.schema import Schema, validate

_SHELLS = ("sh", "bash", "ash", "dash")
_SHELL_VARIABLE = r"\{(\w+)\}|(\w+)"
_LOG_FLAGS = ("v", "vmodule", "stderrthreshold", "log-level", "logging-format")
_LOG_SWITCHES = ("logtostderr", "alsologtostderr")


def program_of(container: Container) -> str:
    """The name of what it runs. Empty if that is the image's entry point."""
    words = _command_line(container)[0]
    return posixpath.basename(words[0]) if container.command and words else ""


def _command_line(container: Container) -> tuple[list[str], list[str] | None]:
    """Its words. For a shell's script, those of the last line, and the lines before that."""
    words = [*container.command, *container.args]
    at = next((n for n, word in enumerate(words) if re.fullmatch(r"-[a-z]*c[a-z]*", word)), None)
    if not at or posixpath.basename(words[0]) not in _SHELLS or at + 1 == len(words):
        return words, None
    lines = [line.strip() for line in words[at + 1].replace("\\\n", " ").splitlines()]
    *before, last = [line for line in lines if line and not line.startswith("#")] or [""]
    try:
        lexer = shlex.shlex(last, posix=True, punctuation_chars=";&")
        lexer.whitespace_split = True
        words = list(lexer)
    except ValueError:
        return [], [*before, last]
    start = max((n + 1 for n, word in enumerate(words[:-1]) if word in (";", "&&")), default=0)
    before += [shlex.join(words[: start - 1])] if start else []
    return words[start + (words[start : start + 1] == ["exec"]) :], before


class Process:
    def __init__(self, pod: PodSpec, container: Container, maps: ConfigMaps, notes: Notes) -> None:
        self.pod, self.container, self.maps, self.notes = pod, container, maps, notes
        self._variables = maps.variables(container)
        words, self._script = _command_line(container)
        self._words = [expanded(word, self._variables) for word in words[bool(container.command) :]]
        if self._script is not None:
            self._words = [expanded(word, self._variables, _SHELL_VARIABLE) for word in self._words]
        self._mounts = list(container.volume_mounts)
        self._unneeded: list[str] = []

    def flag(self, *names: str, switch: bool = False) -> list[str]:
        """Takes each value of a flag, written in any way that Go accepts."""
        values, left, words = [], [], iter(self._words)
        for word in words:
            name, equals, value = word.lstrip("-").partition("=")
            if not (word.startswith("-") and name in names):
                left.append(word)
            else:
                values.append(value if equals else "true" if switch else next(words, ""))
        self._words = left
        return values

    def variable(self, *names: str) -> str | None:
        """Takes them all, and gives the first that is set."""
        for name in names:
            if self._variables.get(name, "") is None:
                self.notes.error(
                    f"{name} comes from a Secret or the pod, so it is not carried over"
                )
        values = [self._variables.pop(name, None) for name in names]
        return next(filter(None, values), None)

    def option(self, flag: str, *variables: str) -> str | None:
        from_variable = self.variable(*variables)
        return [from_variable, *self.flag(flag)][-1]

    def settings_from(self, schema: type[Schema], keys: dict[str, str]) -> Json:
        """For plugins that answer a bad variable with a warning and their default."""
        settings: Json = {}
        for name, key in keys.items():
            if (value := self.variable(name)) is None:
                continue
            try:
                valid = validate(schema, {key: value})
                settings |= valid.model_dump(mode="json", by_alias=True, exclude_unset=True)
            except InputError as error:
                fault = error.faults[0].partition(": ")[2]
                hint = ". Fill in its placeholder first" if "$" in value else ""
                self.notes.warn(f"{name} is left at its default: {fault}{hint}")
        return settings

    def needs_no(self, *variables: str, flags: tuple[str, ...] = ()) -> None:
        """Takes what only the plugin's own container needed."""
        self._unneeded += [name for name in variables if name in self._variables]
        self._variables = {k: v for k, v in self._variables.items() if k not in variables}
        self._unneeded += [f"--{name}" for name in flags if self.flag(name)]

    def _mounted(self, path: str) -> tuple[Volume, str] | None:
        """Takes the mount that holds a path of the container. Gives the path within its volume."""
        wanted = PurePosixPath(path)
        holding = [m for m in self.container.volume_mounts if wanted.is_relative_to(m.mount_path)]
        mount = max(holding, key=lambda one: len(one.mount_path), default=None)
        if not (mount and (volume := self._volume(mount))):
            return None
        self._mounts = [one for one in self._mounts if one is not mount]
        return volume, str(PurePosixPath(mount.sub_path, wanted.relative_to(mount.mount_path)))

    def _volume(self, mount: Mount) -> Volume | None:
        return next((one for one in self.pod.volumes if one.name == mount.name), None)

    def on_host(self, path: str) -> str | None:
        volume, within = self._mounted(path) or (None, "")
        if not (volume and volume.host_path):
            return None
        return posixpath.normpath(posixpath.join(volume.host_path.path, within))

    def files(self, path: str) -> dict[str, str] | None:
        """The text of the file at a path, or of those in a directory, by name."""
        volume, within = self._mounted(path) or (None, "")
        if not (volume and (source := volume.config_map)):
            self.notes.error(f"{quoted(path)} is not from a ConfigMap, so it is not carried over")
            return None
        if (data := self.maps.data(source)) is None:
            return None
        if source.items:
            data = {one.path: data[one.key] for one in source.items if one.key in data}
        if not (
            found := {
                n: text for n, text in data.items() if within in (n, posixpath.dirname(n) or ".")
            }
        ):
            self.notes.error(f"the ConfigMap {quoted(source.name)} has nothing for {quoted(path)}")
        return {posixpath.basename(name): text for name, text in found.items()} or None

    def has_mount(self, path: str) -> bool:
        mounts = self.container.volume_mounts
        return any(PurePosixPath(one.mount_path).is_relative_to(path) for one in mounts)

    def report_the_rest(self) -> None:
        self.needs_no("NODE_NAME", "POD_NAME", "NAMESPACE", flags=_LOG_FLAGS)
        self._unneeded += [f"--{name}" for name in _LOG_SWITCHES if self.flag(name, switch=True)]
        if self._unneeded:
            self.notes.note(f"the agent has no use for {', '.join(self._unneeded)}")
        if self._script:
            self.notes.warn(f"its script's other commands are not run: {quoted(self._script)}")
        if self._words:
            self.notes.warn(f"unknown arguments are not carried over: {quoted(self._words)}")
        for name in self._variables:
            self.notes.warn(f"the unknown variable {name} is not carried over")
        for mount in self._mounts:
            volume = self._volume(mount)
            source = (
                f" of the host's {volume.host_path.path}" if volume and volume.host_path else ""
            )
            self.notes.warn(f"the mount{source} at {mount.mount_path} is not carried over")
