"""A plugin's process: its flags, variables and files, as the kubelet and a shell work them out."""

import posixpath
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import PurePosixPath

from dra_driver.infra.schema import Schema, validate
from dra_driver.model.errors import InputError, quoted
from dra_driver.model.names import Json
from dra_driver.tools.migration.manifests import (
    Container,
    Manifest,
    Mount,
    PodSpec,
    Reference,
    Volume,
)
from dra_driver.tools.migration.notes import Notes

SHELLS = ("sh", "bash", "ash", "dash")
_SCRIPT_FLAG = re.compile(r"-[a-z]*c[a-z]*")  # -c, or -ec and the like

# Each matches $$, or else a reference with the name in a group.
_KUBELET_SYNTAX = re.compile(r"\$\$|\$\((\w+)\)")
_SHELL_SYNTAX = re.compile(r"\$\$|\$\{(\w+)\}|\$(\w+)")

_MAX_VALUE_LENGTH = 128 * 1024  # what Linux lets one variable or argument be

_LOG_FLAGS = ("v", "vmodule", "stderrthreshold", "log-level", "logging-format")
_LOG_SWITCHES = ("logtostderr", "alsologtostderr")


class ConfigMaps:
    """Those that came with a DaemonSet, and the other objects that configure its plugin."""

    def __init__(self, manifests: Sequence[Manifest], namespace: str, notes: Notes) -> None:
        """A manifest without a namespace goes wherever the others are applied."""
        self._manifests, self._notes = manifests, notes
        given = self.of_kind("ConfigMap")
        visible = [it for it in given if not namespace or it.namespace in (namespace, "")]
        visible.sort(key=lambda it: it.namespace == namespace)  # Of one name, the last counts.
        self._by_name = {manifest.name: manifest for manifest in visible}
        self.namespace = namespace
        self.used: list[Manifest] = []

    def of_kind(self, kind: str) -> list[Manifest]:
        return [manifest for manifest in self._manifests if manifest.kind == kind]

    def data(self, reference: Reference) -> dict[str, str] | None:
        if not (found := self._by_name.get(reference.name)):
            say = self._notes.warn if reference.optional else self._notes.error
            say(
                f"the ConfigMap {quoted(reference.name)} is not in the input, so its settings are "
                "not carried over: add its manifest"
            )
            return None
        self.used.append(found)
        data = found.body.get("data") or {}
        if not isinstance(data, dict) or any(isinstance(v, dict | list) for v in data.values()):
            raise InputError([f"{found}: data should map each key to text"])
        return {str(key): str(value or "") for key, value in data.items()}


class Process:
    """Reading a flag, variable or mount takes it away. What is left is not carried over."""

    def __init__(self, pod: PodSpec, container: Container, maps: ConfigMaps, notes: Notes) -> None:
        self.pod, self.container, self.maps, self.notes = pod, container, maps, notes
        self._variables = _environment(container, maps, notes)
        line = _command_line(container)
        words = line.words[1:] if container.command else line.words
        self._arguments = [_expanded(word, self._variables, _KUBELET_SYNTAX) for word in words]
        if line.in_shell:
            self._arguments = [
                _expanded(w, self._variables, _SHELL_SYNTAX) for w in self._arguments
            ]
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

    def drop(
        self, *variables: str, flags: Sequence[str] = (), switches: Sequence[str] = ()
    ) -> None:
        """Takes what only the plugin's own container needed."""
        self._dropped += [name for name in variables if name in self._variables]
        self._variables = {k: v for k, v in self._variables.items() if k not in variables}
        self._dropped += [f"--{name}" for name in flags if self.take_flag(name)]
        self._dropped += [f"--{name}" for name in switches if self.take_flag(name, switch=True)]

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

    @property
    def release(self) -> tuple[int, ...] | None:
        """The version in its image's tag."""
        tag = re.search(r":v?(\d{1,4})\.(\d{1,4})\.(\d{1,4})[^/]*$", self.container.image)
        return tuple(map(int, tag.groups())) if tag else None

    @property
    def flags(self) -> list[str]:
        """Those that are left, each as --name."""
        flags = (re.match(r"--?([A-Za-z][^=\s]*)", word) for word in self._arguments)
        return [f"--{flag[1]}" for flag in flags if flag]

    @property
    def variables(self) -> list[str]:
        """The names of those that are left."""
        return list(self._variables)

    @property
    def host_paths(self) -> list[str]:
        """The sources of the mounts that are left."""
        volumes = filter(None, map(self._volume, self._mounts))
        return [volume.host_path.path for volume in volumes if volume.host_path]

    def drop_usual(self) -> None:
        self.drop("NODE_NAME", "POD_NAME", "NAMESPACE", flags=_LOG_FLAGS, switches=_LOG_SWITCHES)

    def report_untaken(self) -> None:
        self.drop_usual()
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


def program_of(container: Container) -> str:
    """The name of what it runs. Empty if that is the image's entry point."""
    words = _command_line(container).words
    return posixpath.basename(words[0]) if container.command and words else ""


@dataclass(frozen=True)
class _CommandLine:
    words: Sequence[str]  # of a script, those of its last command
    in_shell: bool = False
    earlier_commands: Sequence[str] = ()


def _command_line(container: Container) -> _CommandLine:
    words = [*container.command, *container.args]
    if words and posixpath.basename(words[0]) in SHELLS:
        for flag, script in pairwise(words):
            if _SCRIPT_FLAG.fullmatch(flag):
                return _last_command(script)
    return _CommandLine(words)


def _last_command(script: str) -> _CommandLine:
    lines = [line.strip() for line in script.replace("\\\n", " ").splitlines()]
    *earlier, last = [line for line in lines if line and not line.startswith("#")] or [""]
    lexer = shlex.shlex(last, posix=True, punctuation_chars=";&")
    lexer.whitespace_split = True
    try:
        words = list(lexer)
    except ValueError:  # such as a quote that is never closed
        return _CommandLine([], in_shell=True, earlier_commands=[*earlier, last])
    if separators := [n for n, word in enumerate(words[:-1]) if word in (";", "&&")]:
        earlier.append(shlex.join(words[: separators[-1]]))
        words = words[separators[-1] + 1 :]
    if words[:1] == ["exec"]:
        words = words[1:]
    return _CommandLine(words, in_shell=True, earlier_commands=earlier)


def _environment(container: Container, maps: ConfigMaps, notes: Notes) -> dict[str, str | None]:
    """None is a value that the manifests don't show."""
    found: dict[str, str | None] = {}
    for source in container.env_from:
        if source.config_map_ref:
            data = maps.data(source.config_map_ref) or {}
            found |= {source.prefix + name: value for name, value in data.items()}
        elif source.secret_ref:
            name = quoted(source.secret_ref.name)
            notes.error(f"Secrets are not read: set what {name} holds in agent.env")
    for variable in container.env:
        if not variable.value_from:
            found[variable.name] = _expanded(variable.value, found, _KUBELET_SYNTAX)
        elif not (reference := variable.value_from.config_map_key_ref):
            found[variable.name] = None
        elif (value := _from_config_map(variable.name, reference, maps, notes)) is not None:
            found[variable.name] = value
    return found


def _from_config_map(name: str, reference: Reference, maps: ConfigMaps, notes: Notes) -> str | None:
    if (data := maps.data(reference)) is None:
        return None
    if reference.key not in data and not reference.optional:
        notes.error(
            f"{name} is not carried over: the ConfigMap {quoted(reference.name)} "
            f"has no key {quoted(reference.key)}"
        )
    return data.get(reference.key)


def _expanded(text: str, variables: Mapping[str, str | None], syntax: re.Pattern[str]) -> str:
    """With each known variable's value in place of its references, and $$ as one dollar sign."""
    room = _MAX_VALUE_LENGTH

    def value_of(match: re.Match[str]) -> str:
        nonlocal room
        value = variables.get(match[match.lastindex]) if match.lastindex else "$"
        if value is None:
            return match[0]
        room -= len(value)
        if room < 0:
            raise InputError([f"{quoted(text)} expands to over {_MAX_VALUE_LENGTH // 1024} KiB"])
        return value

    return syntax.sub(value_of, text)
