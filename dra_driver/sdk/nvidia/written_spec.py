"""The CDI spec that nvidia-ctk wrote on the host, for when the agent can't run that program."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from dra_driver.infra.parsing.yaml_file import read_yaml
from dra_driver.model.edits import Edits, Mount
from dra_driver.model.errors import DriverError, InputError
from dra_driver.sdk.nvidia.roots import Roots, resolve_under
from dra_driver.sdk.nvidia.toolkit_spec import ToolkitSpec, parse_spec

_DIRECTORIES = ("/run/cdi", "/var/run/cdi", "/etc/cdi")
_KIND = "nvidia.com/gpu"


def read_written_spec(roots: Roots, driver: str | None) -> ToolkitSpec:
    """Return the first spec whose files are all on the host, for this driver version."""
    reasons = []
    for path, found in _spec_files(roots):
        try:
            document = read_yaml(found)
            if isinstance(document, dict) and document.get("kind", _KIND) != _KIND:
                continue
            spec = parse_spec(document, path, on_host=str)
        except InputError as error:
            reasons.append(f"{path}: {error}")
            continue
        spec = _for_driver(spec, driver) if spec.missing_required(roots) else spec
        if not (gone := spec.missing_required(roots)):
            return spec
        reasons.append(f"{path} is out of date, as {gone[0]} is missing")
    raise DriverError("; ".join(reasons) or "there is no nvidia.yaml in /run/cdi or /etc/cdi")


def _spec_files(roots: Roots) -> Iterator[tuple[str, Path]]:
    """Distributions choose their own names, such as NixOS's nvidia-container-toolkit.json."""
    listed = set()
    for directory in _DIRECTORIES:
        seen = resolve_under(roots.host.root, directory)
        if seen is None or seen in listed:
            continue
        listed.add(seen)
        others = sorted(path.name for path in seen.glob("nvidia*"))
        for name in dict.fromkeys(["nvidia.yaml", "nvidia.json", *others]):
            path = f"{directory}/{name}"
            if name.endswith((".yaml", ".json")) and (found := roots.find(path)):
                yield path, found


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
