"""What a check can say."""

from dataclasses import dataclass
from enum import StrEnum

from dra_driver.model.errors import DriverError


class Status(StrEnum):
    OK = "ok"
    NOTE = "note"  # worth knowing, and nothing is wrong
    SKIPPED = "skipped"  # it can't be checked from here
    WARNING = "warning"  # something may fail
    BROKEN = "broken"


@dataclass(frozen=True)
class Verdict:
    """Verdicts that differ only in their node are shown as one, so a message names none."""

    status: Status
    message: str
    fix: str | None = None
    node: str | None = None


class CannotTellError(DriverError):
    def __init__(self, reason: str, fix: str | None = None) -> None:
        super().__init__(reason)
        self.verdict = Verdict(Status.SKIPPED, reason, fix)


def ok(message: str) -> Verdict:
    return Verdict(Status.OK, message)


def warning(message: str, fix: str, node: str | None = None) -> Verdict:
    return Verdict(Status.WARNING, message, fix, node)


def broken(message: str, fix: str, node: str | None = None) -> Verdict:
    return Verdict(Status.BROKEN, message, fix, node)
