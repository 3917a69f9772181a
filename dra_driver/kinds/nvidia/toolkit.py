"""The driver's libraries and hooks: from the host's nvidia-ctk, or else the spec that it wrote."""

import json
import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from dra_driver.kinds.nvidia.programs import run_program
from dra_driver.kinds.nvidia.roots import Roots
from dra_driver.kinds.nvidia.toolkit_spec import ToolkitSpec, parse_spec
from dra_driver.model.edits import Edits, Mount
from dra_driver.model.errors import DriverError, InputError
from dra_driver.parsing.yaml_file import read_yaml

USUAL_HOOK_PATH = "/usr/bin/nvidia-ctk"

_PATIENCE = 60.0
_WRITTEN = [f"{top}/cdi/nvidia.{end}" for top in ("/run", "/etc") for end in ("yaml", "json")]
_SOCKETS = ("/nvidia-persistenced/socket", "/nvidia-fabricmanager/socket", "/tmp/nvidia-mps")


class ToolkitError(DriverError):
    pass


@dataclass(frozen=True)
class ToolkitOptions:
    nvidia_cdi_hook_path: str = USUAL_HOOK_PATH
    cdi_feature_flags: Sequence[str] = ()
    cdi_disable_hooks: Sequence[str] = ()


class Toolkit:
    def __init__(self) -> None:
        self._generated: ToolkitSpec | None = None
        self._generated_for: object = None

    def spec(
        self, options: ToolkitOptions, roots: Roots, driver: str | None, units: Sequence[str] = ()
    ) -> ToolkitSpec:
        """A spec whose files are all on the host now, for this driver version and these UUIDs."""
        reasons = []
        for source in (partial(self._generate, units=units), _written):
            try:
                return source(options, roots, driver).changed(partial(_trimmed, options, roots))
            except DriverError as reason:
                reasons.append(str(reason))
        raise ToolkitError(
            f"can't list the driver's libraries ({'; '.join(reasons)}): install the NVIDIA "
            "Container Toolkit on the node and set nvidiaCdiHookPath to its nvidia-ctk, or run "
            "`nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml` there"
        )

    def _generate(
        self, options: ToolkitOptions, roots: Roots, driver: str | None, units: Sequence[str]
    ) -> ToolkitSpec:
        """nvidia-ctk takes seconds, so it runs only when something that it reads has changed."""
        program = _program(options, roots)
        command = [
            *(str(program), "cdi", "generate", "--format=json"),
            f"--driver-root={roots.driver_seen}",
            f"--dev-root={roots.dev_seen}",
            f"--nvidia-cdi-hook-path={options.nvidia_cdi_hook_path}",
            *(f"--feature-flag={flag}" for flag in options.cdi_feature_flags),
        ]
        last = self._generated
        inputs = command, program.stat().st_mtime_ns, driver, units, roots.nodes("/dev/nvidia*")
        if last and self._generated_for == (inputs, _missing(last, roots)):
            return last
        try:
            printed = run_program(command, seconds=_PATIENCE)
            # With some feature flags, further specs follow the full one.
            document, _ = json.JSONDecoder().raw_decode(printed.lstrip())
            spec = parse_spec(document, "nvidia-ctk", roots.on_host)
        except (DriverError, ValueError) as error:
            # It fails as long as any GPU is lost, and the others must go on being served.
            if last and not _missing_required(last, roots):
                return last
            raise ToolkitError(f"nvidia-ctk gave no spec: {error}") from None
        self._generated, self._generated_for = spec, (inputs, _missing(spec, roots))
        return spec


def _program(options: ToolkitOptions, roots: Roots) -> Path:
    path = posixpath.join(posixpath.dirname(options.nvidia_cdi_hook_path), "nvidia-ctk")
    # The GPU Operator puts a wrapper there, which works only in the host's own root.
    if found := roots.find(f"{path}.real") or roots.find(path):
        return found
    raise ToolkitError(f"there is no {path}")


def _written(options: ToolkitOptions, roots: Roots, driver: str | None) -> ToolkitSpec:
    if options.cdi_feature_flags:
        raise ToolkitError("a spec written earlier can't follow cdiFeatureFlags")
    reasons = []
    for path in _WRITTEN:
        if (found := roots.find(path)) is None:
            continue
        try:
            spec = parse_spec(read_yaml(found), path, on_host=str)
        except InputError as error:
            reasons.append(f"{path}: {error}")
            continue
        spec = _for_driver(spec, driver) if _missing_required(spec, roots) else spec
        if not (gone := _missing_required(spec, roots)):
            return spec
        reasons.append(f"{path} is out of date, as {gone[0]} is missing")
    raise ToolkitError("; ".join(reasons) or "there is no nvidia.yaml in /run/cdi or /etc/cdi")


def _for_driver(spec: ToolkitSpec, version: str | None) -> ToolkitSpec:
    """A spec that was not written again after an upgrade still tells which files to look for."""
    paths = "\n".join(mount.host_path for mount in spec.common.mounts)
    old = re.search(r"/lib(?:cuda|nvidia-ml)\.so\.([0-9]+\.[0-9.]+)$", paths, re.MULTILINE)
    if not (old and version):
        return spec

    def renamed(text: str) -> str:
        return text.replace(old[1], version)

    def upgraded(edits: Edits) -> Edits:
        mounts = (
            Mount(renamed(m.host_path), renamed(m.container_path), m.options) for m in edits.mounts
        )
        hooks = (replace(hook, args=tuple(map(renamed, hook.args))) for hook in edits.hooks)
        return replace(edits, mounts=tuple(mounts), hooks=tuple(hooks))

    return replace(spec.changed(upgraded), source=f"{spec.source}, written for driver {old[1]}")


def _missing(spec: ToolkitSpec, roots: Roots) -> list[str]:
    return [path for path in spec.files() if not roots.has(path)]


def _missing_required(spec: ToolkitSpec, roots: Roots) -> list[str]:
    return [path for path in _missing(spec, roots) if not _is_optional(path)]


def _is_optional(path: str) -> bool:
    """The sockets of NVIDIA's daemons come and go, and CUDA works without them."""
    return path.endswith(_SOCKETS)


def _trimmed(options: ToolkitOptions, roots: Roots, edits: Edits) -> Edits:
    """Without the hooks that are turned off, and the sockets that are not there now."""
    off = set(options.cdi_disable_hooks)
    # The hook's name follows `nvidia-cdi-hook`, or `nvidia-ctk hook`.
    hooks = (hook for hook in edits.hooks if not off & {"all", *hook.args[1:3]})
    mounts = (m for m in edits.mounts if not _is_optional(m.host_path) or roots.has(m.host_path))
    return replace(edits, mounts=tuple(mounts), hooks=tuple(hooks))
