import asyncio

import pytest
from tenacity import AsyncRetrying, retry_if_exception_type

from dra_driver.concurrency.retries import retried


def run(*outcomes):
    """The result, the failures that the policy was asked to wait after, and the outcomes left."""
    left, waited_after = list(outcomes), []

    async def action():
        if isinstance(outcome := left.pop(0), Exception):
            raise outcome
        return outcome

    def wait(state):
        waited_after.append(state.outcome.exception())
        return 0

    def policy():
        return AsyncRetrying(retry=retry_if_exception_type(OSError), wait=wait, reraise=True)

    return asyncio.run(retried(action, policy)), waited_after, left


def test_the_policy_waits_after_the_first_failure_as_after_any_other():
    first, second = OSError("first"), OSError("second")
    assert run(first, second, "done", "spare") == ("done", [first, second], ["spare"])


def test_a_first_failure_that_the_policy_refuses_is_not_tried_again():
    with pytest.raises(ValueError, match="for good"):
        run(ValueError("for good"), "done")
