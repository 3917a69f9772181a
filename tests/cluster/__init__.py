import pytest

# The harness waits by retrying assertions, and their last failure should show its values.
pytest.register_assert_rewrite(f"{__name__}.harness")
