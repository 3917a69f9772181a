import pytest

from tests.unit.conftest import api, cards, make_rig, rig, server  # noqa: F401

pytest.register_assert_rewrite("tests.crash.ledger")
