"""How findings list names, count things, and quote other programs."""

from collections.abc import Iterable

_MOST_NAMES = 5


def first_few(names: Iterable[str]) -> str:
    """Sorted and each once, and then how many more there are."""
    distinct = sorted(set(names))
    more = f" and {len(distinct) - _MOST_NAMES} more" if len(distinct) > _MOST_NAMES else ""
    return ", ".join(distinct[:_MOST_NAMES]) + more


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def excerpt(text: str, longest: int = 500) -> str:
    """Another program's words, on one line and of bounded length."""
    words = " ".join(text.split()).rstrip(".")
    return words if len(words) <= longest else f"{words[:longest]}..."
