"""What a migration has to say besides its result."""

from dataclasses import dataclass, field
from typing import Literal

# error: the result does not do what the input did. warning: it may not. note: it does.
Level = Literal["error", "warning", "note"]


@dataclass(frozen=True)
class Note:
    level: Level
    about: str
    message: str


@dataclass(frozen=True)
class Notes:
    """Collects notes about one subject, each once, into a log that other subjects share."""

    subject: str = ""
    log: dict[Note, None] = field(default_factory=dict)

    def about(self, subject: str) -> "Notes":
        return Notes(subject, self.log)

    def error(self, message: str) -> None:
        self.log[Note("error", self.subject, message)] = None

    def warn(self, message: str) -> None:
        self.log[Note("warning", self.subject, message)] = None

    def note(self, message: str) -> None:
        self.log[Note("note", self.subject, message)] = None

    def errors_first(self) -> list[Note]:
        return sorted(self.log, key=lambda note: ("error", "warning", "note").index(note.level))
