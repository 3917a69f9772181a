"""The `include` and `exclude` settings."""

from collections.abc import Collection
from fnmatch import fnmatchcase


def is_selected(names: Collection[str], include: Collection[str], exclude: Collection[str]) -> bool:
    """For a device known by these names. The patterns are the shell's, and `exclude` wins."""

    def matches(patterns: Collection[str]) -> bool:
        return any(fnmatchcase(name, pattern) for name in names for pattern in patterns)

    return (not include or matches(include)) and not matches(exclude)
