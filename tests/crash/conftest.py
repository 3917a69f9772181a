import pytest

from tests.unit.conftest import api, cards, make_rig, rig, server  # noqa: F401

pytest.register_assert_rewrite("tests.crash.ledger")


def pytest_terminal_summary(terminalreporter):
    """How many kills and operations each series had."""
    for report in terminalreporter.getreports("passed"):
        for what, counts in report.user_properties:
            terminalreporter.write_line(f"{what}: {counts}")
