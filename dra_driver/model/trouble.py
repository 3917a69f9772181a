"""Why a kind or a classic name serves less than it should, though the agent may be ready."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Trouble:
    cause: Literal["absent", "unhealthy", "withheld", "displaced"]
    message: str
