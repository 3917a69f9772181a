"""Lets this process see the kinds that a program of its own would, for a moment."""

import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from dra_driver.kinds import registry
from dra_driver.tools.diagnosis import known_kinds
from tests.support import scripted_kind


@contextmanager
def kinds_of(program, environ):
    """Those are the scripted program's kinds, and the packages in the directory PYTHONPATH."""
    scripted = scripted_kind.KINDS if program == scripted_kind.PROGRAM else {}
    site = Path(environ["PYTHONPATH"]) if "PYTHONPATH" in environ else None
    if not (scripted or site):
        yield
        return
    path = [str(site), *sys.path] if site else sys.path
    _forget_kinds()
    try:
        with mock.patch.dict(registry.KINDS, scripted), mock.patch.object(sys, "path", path):
            yield
    finally:
        _forget_kinds()
        for module in site.glob("*.py") if site else ():
            sys.modules.pop(module.stem, None)


def _forget_kinds():
    for value in (*vars(registry).values(), *vars(known_kinds).values()):
        if hasattr(value, "cache_clear"):
            value.cache_clear()
