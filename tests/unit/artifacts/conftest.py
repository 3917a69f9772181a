import pytest

from tests.support.file_server import file_server


@pytest.fixture
def images():
    with file_server() as server:
        yield server
