import os

import pytest


def lacks(reason):
    """Skip the test. CI is meant to have everything, so there it fails."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)
