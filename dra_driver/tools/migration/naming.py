"""The names that a migration makes up, for pools, host devices and claims."""

from collections.abc import Container
from itertools import count

MAX_STEM_LENGTH = 40  # leaves room in a DNS label for what is put around it


def unused_name(stem: str, taken: Container[str]) -> str:
    """The first of stem, stem-2, stem-3 and so on that is not taken."""
    names = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
    return next(name for name in names if name not in taken)
