"""The old names of what has moved or been renamed, for kinds written against an earlier release."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

# By the old name of a module, or of a package with all that is in it.
_MODULES = {
    "dra_driver.kinds.interface": "dra_driver.sdk.interface",
    "dra_driver.kinds.roster": "dra_driver.sdk.roster",
    "dra_driver.kinds.settings": "dra_driver.sdk.settings",
    "dra_driver.kinds.filters": "dra_driver.sdk.filters",
    "dra_driver.kinds.pci": "dra_driver.sdk.pci",
    "dra_driver.cluster": "dra_driver.infra.cluster",
    "dra_driver.concurrency": "dra_driver.infra.concurrency",
    "dra_driver.parsing": "dra_driver.infra.parsing",
    "dra_driver.storage": "dra_driver.infra.storage",
}
# By module, each old name with its new one. The module's `__getattr__` calls `renamed`.
_NAMES = {
    "dra_driver.model.devices": {
        "MOST_SLOTS": "MAX_SLOTS",
        "LONGEST_SHARED_NAME": "MAX_SHARED_NAME_LENGTH",
    },
}


def renamed(module: str, name: str) -> object:
    if name not in _NAMES[module]:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return getattr(sys.modules[module], _NAMES[module][name])


def _new_name(name: str) -> str | None:
    for old, new in _MODULES.items():
        if f"{name}.".startswith(f"{old}."):
            return new + name.removeprefix(old)
    return None


class MovedModuleImporter:
    """Imports an old name as the very module that has the new name, and only when asked to."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        new_name = _new_name(name)
        return ModuleSpec(name, self, origin=new_name) if new_name else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        sys.modules[module.__name__] = import_module(str(module.__spec__.origin))
