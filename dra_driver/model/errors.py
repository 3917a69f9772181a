"""Errors that people read. Each names the value, the rule it broke and the fix."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_MAX_QUOTE_LENGTH = 300
_PASSWORD = re.compile(r"(://[^/:@]*:)[^/]*@")


class DriverError(Exception):
    """A failure whose message is fit to show as it is, with no traceback."""


class InputError(DriverError):
    """A file, flag or parameter is wrong. Carries every fault, not just the first."""

    def __init__(self, faults: Iterable[str]) -> None:
        self.faults = tuple(faults)
        super().__init__("; ".join(self.faults))


class ClaimError(DriverError):
    """One claim, or one classic request, can't be served. Shown by `kubectl describe pod`.

    Unless it is of one of the next two classes, it is a fault of the node, and can raise an alert.
    """


class TenantError(ClaimError):
    """What a tenant wrote or did is wrong, and that tenant can put it right."""


class WaitError(ClaimError):
    """Nothing is wrong: the same request will be served once something else has ended."""


@contextmanager
def caused_by(kind: str) -> Iterator[None]:
    """Put any failure in this block, even a missed deadline, down to the kind with this key."""
    try:
        yield
    except BaseException as error:
        vars(error).setdefault("caused_by", kind)
        raise


def kind_that_caused(error: BaseException | None) -> str | None:
    """What `caused_by` said of this error, or of the one that it was raised in place of."""
    while error and "caused_by" not in vars(error):
        error = error.__context__
    return vars(error)["caused_by"] if error else None


def quoted(value: object) -> str:
    """Someone else's value, on one line, of bounded length, and without any URL's password."""
    text = ""
    # Piece by piece, because the whole may be too deep or too large to write.
    for piece in json.JSONEncoder(default=str).iterencode(value):
        text += _PASSWORD.sub(r"\1***@", piece)
        if len(text) > _MAX_QUOTE_LENGTH:
            return f"{text[:_MAX_QUOTE_LENGTH]}..."
    return text


def describe(error: BaseException) -> str:
    """One line about any error, even one that has no message."""
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(describe(inner) for inner in error.exceptions)
    if isinstance(error, DriverError | OSError) and str(error):
        return str(error)
    return f"{type(error).__name__}: {error}".removesuffix(": ")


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
