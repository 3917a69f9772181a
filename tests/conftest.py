import pytest

pytest.register_assert_rewrite("tests.support")


def pytest_configure(config):
    config.addinivalue_line("markers", "apart: the test's agents and controllers are processes")
