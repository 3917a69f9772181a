"""How messages list names, count things, and quote other programs."""

from collections.abc import Iterable


def first_few(names: Iterable[str], most: int = 5) -> str:
    """Sorted and each once, and then how many more there are."""
    distinct = sorted(set(names))
    more = f" and {len(distinct) - most} more" if len(distinct) > most else ""
    return ", ".join(distinct[:most]) + more


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def excerpt(text: str, longest: int = 500) -> str:
    """Another program's words, on one line and of bounded length."""
    words = " ".join(text.split()).rstrip(".")
    return words if len(words) <= longest else f"{words[:longest]}..."
