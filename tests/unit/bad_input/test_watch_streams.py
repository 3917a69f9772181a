"""Whatever a list or a watch brings, the informer ends up with the truth, and meets no bug."""

import asyncio
import itertools
import json
import logging

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dra_driver.controller.views import DOMAINS, DomainView
from dra_driver.infra import tasks
from dra_driver.infra.json_text import parse_json
from dra_driver.infra.signals import until
from dra_driver.infra.tasks import running
from dra_driver.kube.api import Api
from dra_driver.kube.credentials import credential_source
from dra_driver.kube.informer import Informer
from dra_driver.kube.transport import ApiError, Transport
from dra_driver.testing.api_server import Reply
from tests.unit.bad_input.strategies import damaged

METADATA = {"name": "ghost", "uid": "u", "resourceVersion": "1", "generation": 1}
GHOST = {"metadata": METADATA | {"creationTimestamp": "now"}, "spec": {"size": 1}}
EXPIRED = {"type": "ERROR", "object": {"code": 410, "message": "old", "details": {"name": "x"}}}
EVENTS = [
    {"type": "ADDED", "object": GHOST},
    {"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "1"}}},
    EXPIRED,
]
PAGE = {"metadata": {"resourceVersion": "1", "continue": ""}, "items": [GHOST]}


def view_of(domain):
    return DomainView.of(domain, lambda devices, network: None, None)


def in_chunks(data):
    return [chunk for chunk in (data[:7], data[7:], b"\n") if chunk]


@pytest.fixture
def recovers(api, server, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(tasks, "_FIRST_WAIT", 0.001)
    api.write_kubeconfig(tmp_path / "kubeconfig")
    credentials = credential_source(str(tmp_path / "kubeconfig"), {})()
    # One for each example, whose last request can reach the server after the next has begun.
    namespaces = (f"example-{number}" for number in itertools.count())

    async def follow(namespace, staged):
        transport = Transport(lambda: credentials)
        informer = Informer(
            Api(transport), DOMAINS, view_of, namespace=namespace, max_relist_delay=0
        )

        def has_the_truth():
            return not staged and [one.ref.name for one in informer.objects.values()] == ["real"]

        try:
            async with asyncio.timeout(30), running("watch", informer.run):
                await until(has_the_truth, informer.changes)
        finally:
            await transport.close()

    def recovers(asked_with, reply):
        """The first such request gets the reply. The next watch has expired, as all do in time."""
        namespace = next(namespaces)
        api.create_domain(namespace, "real")
        staged = [("watch", Reply(200, [EXPIRED])), (asked_with, reply)]

        def intercept(request):
            is_next = staged and f"/{namespace}/" in request.path and staged[-1][0] in request.query
            return staged.pop()[1] if is_next else None

        server.intercept = intercept
        caplog.clear()
        with caplog.at_level(logging.WARNING):
            asyncio.run(follow(namespace, staged))
        assert "Traceback" not in caplog.text

    return recovers


sharing_a_server = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@sharing_a_server
@given(line=st.sampled_from(EVENTS).flatmap(damaged))
def test_a_watch_event(recovers, line):
    recovers("watch", Reply(200, in_chunks(line)))


@sharing_a_server
@given(page=damaged(PAGE))
def test_a_page_of_a_list(recovers, page):
    recovers("limit", Reply(200, in_chunks(page)))


@sharing_a_server
@given(status=damaged(EXPIRED["object"]), code=st.sampled_from([302, 404, 410, 500]))
def test_a_refusal(recovers, status, code):
    recovers("limit", Reply(code, in_chunks(status)))


def test_an_answer_without_items_is_no_proof_that_there_are_none(api, server, tmp_path):
    api.write_kubeconfig(tmp_path / "kubeconfig")
    credentials = credential_source(str(tmp_path / "kubeconfig"), {})

    async def listed(answer):
        server.intercept = lambda request: Reply(200, answer)
        async with Transport(credentials) as transport:
            return [one async for one in Api(transport).items(DOMAINS)]

    assert asyncio.run(listed(PAGE | {"items": None})) == []
    with pytest.raises(ApiError, match="in place of a list"):
        asyncio.run(listed(GHOST))


@given(st.text('[]{}"\\a', max_size=6), st.sampled_from([("[", "]"), ('{"]":', "}")]))
def test_what_stands_beside_a_value_that_is_too_deep_is_read_as_it_is(text, brackets):
    deep = brackets[0] * 10_000 + json.dumps(text) + brackets[1] * 10_000
    before, _, after = parse_json(f"[{json.dumps(text)}, {deep}, {json.dumps([text])}]".encode())

    assert (before, after) == (text, [text])
