"""The CRI settings that containerd would take from its config files."""

import posixpath
import tomllib
from dataclasses import dataclass
from typing import Any

from dra_driver.model.host import Host
from dra_driver.tools.diagnosis.doctor.host_files import glob, read_text

Table = dict[str, Any]

# The section that has `enable_cdi`, by the config's version.
SECTIONS = {1: "cri", 2: "io.containerd.grpc.v1.cri", 3: "io.containerd.cri.v1.runtime"}


@dataclass(frozen=True)
class ContainerdConfig:
    path: str
    files: dict[str, Table]  # with its imports, in the order in which containerd applies them

    @property
    def version(self) -> int:
        stated = (file.get("version") for file in self.files.values())
        return max((version for version in stated if isinstance(version, int)), default=1)

    @property
    def serves_cri(self) -> bool:
        lists = (file.get("disabled_plugins") for file in self.files.values())
        disabled = [name for names in lists if isinstance(names, list) for name in names]
        return not any(section in disabled for section in SECTIONS.values())

    def setting(self, key: str, release: tuple[int, ...]) -> tuple[Any, str]:
        """The value for this release of containerd, or None; and the file that decides it."""
        value, source = None, self.path
        for path, file in self.files.items():
            plugins = file.get("plugins")
            for name in self._sections(release):
                section = plugins.get(name) if isinstance(plugins, dict) else None
                # Before 2.0, an imported section replaces the whole of the earlier one.
                if isinstance(section, dict) and (key in section or release < (2,)):
                    value, source = section.get(key), path
        return value, source

    def _sections(self, release: tuple[int, ...]) -> list[str]:
        """containerd ignores a section of another version, unless it migrates the config."""
        if release < (2,):
            return [SECTIONS[1 if self.version < 2 else 2]]
        newest = 3 if release < (2, 3) else 4
        if self.version >= newest:
            return [SECTIONS[3]]
        return list(SECTIONS.values())[self.version > 1 :]


def read_config(host: Host, path: str) -> ContainerdConfig | None:
    """None if there is no such file. Raises OSError or ValueError if it can't be read."""
    files: dict[str, Table] = {}
    pending = [path]
    while pending:
        file = pending.pop(0)
        if file in files or (text := read_text(host, file)) is None:
            continue
        files[file] = tomllib.loads(text)
        imports = files[file].get("imports")
        for entry in map(str, imports if isinstance(imports, list) else []):
            pattern = posixpath.normpath(posixpath.join(posixpath.dirname(file), entry))
            pending += glob(host, pattern) if "*" in pattern else [pattern]
    return ContainerdConfig(path, files) if files else None
