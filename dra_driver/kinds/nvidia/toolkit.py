"""The driver's libraries and hooks: from the host's nvidia-ctk, or else the spec that it wrote."""

import json
import os
import posixpath
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from dra_driver.kinds.nvidia.driver_location import (
    OPERATOR_DIRECTORIES,
    locate_driver,
    read_toolkit_configs,
)
from dra_driver.kinds.nvidia.nvml import STANDARD_DIRECTORIES
from dra_driver.kinds.nvidia.roots import Roots, resolve_under
from dra_driver.kinds.nvidia.toolkit_spec import (
    ToolkitSpec,
    is_optional,
    parse_spec,
    read_written_spec,
)
from dra_driver.sdk import DriverError, Edits, quoted

USUAL_HOOK_PATH = "/usr/bin/nvidia-ctk"

_TIMEOUT = 60.0
_OTHER_DIRECTORIES = (*OPERATOR_DIRECTORIES, "/usr/local/bin", "/opt/bin")
_TEGRA_LISTS = "/etc/nvidia-container-runtime/host-files-for-container.d"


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
        roots, reasons = locate_driver(roots), []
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
        hook_path = _hook_path(options, roots)
        program = _program(hook_path, roots)
        command = [
            *(str(program), "cdi", "generate", "--format=json"),
            *_location_flags(roots),
            f"--nvidia-cdi-hook-path={hook_path}",
            *(f"--feature-flag={flag}" for flag in options.cdi_feature_flags),
        ]
        last = self._generated
        inputs = command, program.stat().st_mtime_ns, driver, units, roots.nodes("/dev/nvidia*")
        if last and self._generated_for == (inputs, last.missing(roots)):
            return last
        try:
            printed = run_program(command, seconds=_TIMEOUT)
            # With some feature flags, further specs follow the full one.
            document, _ = json.JSONDecoder().raw_decode(printed.lstrip())
            spec = parse_spec(document, "nvidia-ctk", roots.on_host)
        except (DriverError, ValueError) as error:
            # It fails as long as any GPU is lost, and the others must go on being served.
            if last and not last.missing_required(roots):
                return last
            raise ToolkitError(f"nvidia-ctk gave no spec: {error}") from None
        self._generated, self._generated_for = spec, (inputs, spec.missing(roots))
        return spec


def _hook_path(options: ToolkitOptions, roots: Roots) -> str:
    """Where the default is absent, the toolkit is wherever its config or a distribution has it."""
    given = options.nvidia_cdi_hook_path
    if given != USUAL_HOOK_PATH or roots.find(given):
        return given
    configured = (config.nvidia_ctk for config in read_toolkit_configs(roots.host))
    known = (f"{directory}/nvidia-ctk" for directory in _OTHER_DIRECTORIES)
    return next((path for path in (*configured, *known) if path and roots.find(path)), given)


def _program(hook_path: str, roots: Roots) -> Path:
    path = posixpath.join(posixpath.dirname(hook_path), "nvidia-ctk")
    # The GPU Operator puts a wrapper there, which works only in the host's own root.
    if found := roots.find(f"{path}.real") or roots.find(path):
        return found
    raise ToolkitError(f"there is no {path}")


def _location_flags(roots: Roots) -> list[str]:
    """nvidia-ctk follows absolute links in the agent's root, so it is given their targets."""
    root, library = roots.driver_seen, roots.library
    if library and not library.is_relative_to(root):
        root = roots.host.root
    flags = [f"--driver-root={root}", f"--dev-root={roots.dev_seen}"]
    standard = [resolve_under(root, directory) for directory in STANDARD_DIRECTORIES]
    if library and library.parent not in standard:
        # Debian keeps the libraries whose names have no alternative in the standard directory.
        directories = dict.fromkeys(filter(None, [library.parent, *standard]))
        flags += [f"--library-search-path={directory}" for directory in directories]
    tegra_lists = (
        roots.find(f"{_TEGRA_LISTS}/{name}.csv") for name in ("devices", "drivers", "l4t")
    )
    return flags + [f"--csv.file={path}" for path in tegra_lists if path]


def _written(options: ToolkitOptions, roots: Roots, driver: str | None) -> ToolkitSpec:
    if options.cdi_feature_flags:
        raise ToolkitError("a spec written earlier can't follow cdiFeatureFlags")
    return read_written_spec(roots, driver)


def _trimmed(options: ToolkitOptions, roots: Roots, edits: Edits) -> Edits:
    """Without the hooks that are turned off, and the optional files that are not there now."""

    def is_kept(path: str) -> bool:
        return not is_optional(path) or roots.has(path)

    off = set(options.cdi_disable_hooks)
    return replace(
        edits,
        nodes=tuple(node for node in edits.nodes if is_kept(node.on_host)),
        mounts=tuple(mount for mount in edits.mounts if is_kept(mount.host_path)),
        # The hook's name follows `nvidia-cdi-hook`, or `nvidia-ctk hook`.
        hooks=tuple(hook for hook in edits.hooks if not off & {"all", *hook.args[1:3]}),
    )


def run_program(
    command: Sequence[str], *, seconds: float, text: str = "", env: Mapping[str, str] | None = None
) -> str:
    """What it prints. It gets none of the agent's variables, some of which nvidia-ctk reads too."""
    name = os.path.basename(command[0])
    try:
        done = subprocess.run(
            command,
            input=text,
            env={"PATH": os.environ.get("PATH", os.defpath), **(env or {})},
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=seconds,
        )
    except subprocess.TimeoutExpired:
        raise DriverError(f"{name} gave no answer in {seconds:.0f} s") from None
    except OSError as error:
        raise DriverError(f"can't run {command[0]}: {error.strerror}") from None
    if done.returncode:
        last_words = (done.stderr.strip() or done.stdout.strip()).rpartition("\n")[2]
        raise DriverError(f"{name} ended with status {done.returncode}: {quoted(last_words)}")
    return done.stdout
