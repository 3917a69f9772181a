"""Waiting, blocking and keeping state inside the agent, without delaying its other kinds.

A release may change this module, and its changelog then says how.
"""

from dra_driver.infra import files
from dra_driver.infra.holds import Holds
from dra_driver.infra.hook_program import HookProgram, is_noexec_on_host
from dra_driver.infra.locks import Locks
from dra_driver.infra.metrics import collecting
from dra_driver.infra.signals import Signal, ticks, until
from dra_driver.infra.state import DriverState, Notes
from dra_driver.infra.tasks import (
    KeyedSemaphore,
    Tasks,
    backoff,
    in_background,
    keep_trying,
    running,
    waiting_for,
)
from dra_driver.infra.threads import may_hang, on_disk
from dra_driver.model.errors import describe

__all__ = [
    "DriverState",
    "Holds",
    "HookProgram",
    "KeyedSemaphore",
    "Locks",
    "Notes",
    "Signal",
    "Tasks",
    "backoff",
    "collecting",
    "describe",
    "files",
    "in_background",
    "is_noexec_on_host",
    "keep_trying",
    "may_hang",
    "on_disk",
    "running",
    "ticks",
    "until",
    "waiting_for",
]
