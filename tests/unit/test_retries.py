"""The backoff policy, by the waits that it asks for."""

from tenacity import Retrying, stop_after_attempt

from dra_driver.cluster.transport import ApiError
from dra_driver.concurrency.retries import backoff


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
