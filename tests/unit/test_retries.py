"""The backoff policy, by the waits that it asks for."""

import asyncio

import pytest
from tenacity import Retrying, stop_after_attempt

from dra_driver.infra.tasks import backoff, keep_trying
from dra_driver.kube.transport import ApiError


def waits_after(retry_after):
    def refuse():
        raise ApiError.from_status({}, 429, retry_after)

    waits = []
    stop, give_up = stop_after_attempt(20), lambda _: None
    Retrying(waits.append, stop, backoff(2), retry_error_callback=give_up)(refuse)
    return waits


def test_a_server_that_asks_for_a_rest_gets_it_within_reason():
    assert all(0 < wait <= 2 for wait in waits_after(""))
    assert all(7 < wait <= 9 for wait in waits_after("7"))
    assert all(60 < wait <= 62 for wait in waits_after("86400"))


def test_an_action_is_repeated_until_it_succeeds_and_each_new_failure_is_logged(caplog):
    outcomes = [OSError("full"), OSError("full"), OSError("gone"), "done", "spare"]

    async def action():
        if isinstance(outcome := outcomes.pop(0), Exception):
            raise outcome
        return outcome

    assert asyncio.run(keep_trying("write", action, longest=0.05)) == "done"
    assert [record.levelname for record in caplog.records].count("WARNING") == 2


def test_a_cancelled_action_is_not_repeated():
    outcomes = [asyncio.CancelledError()]

    async def action():
        if outcomes:
            raise outcomes.pop()

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(keep_trying("write", action))
