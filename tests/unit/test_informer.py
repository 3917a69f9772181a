"""The informer, against watches that misbehave."""

import asyncio
import random
import threading
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from dra_driver.infra.signals import until
from dra_driver.infra.tasks import running
from dra_driver.kube import api as api_module
from dra_driver.kube import informer as informer_module
from dra_driver.kube.api import Api, Page
from dra_driver.kube.credentials import credential_source
from dra_driver.kube.informer import Informer
from dra_driver.kube.resources import DOMAINS
from dra_driver.kube.transport import ApiError, Transport
from dra_driver.testing.api_server import Reply
from tests.support.rig import new_namespace

LOST = {"name": "lost", "uid": "lost", "resourceVersion": "600"}


@asynccontextmanager
async def informer_on(api, namespace, tmp_path, **options):
    api.write_kubeconfig(tmp_path / "kubeconfig")
    transport = Transport(credential_source(str(tmp_path / "kubeconfig"), {}))
    informer = Informer(
        Api(transport), DOMAINS, lambda domain: domain.name, namespace=namespace, **options
    )
    try:
        async with asyncio.timeout(60), running("watch", informer.run):
            await until(lambda: informer.synced, informer.changes)
            yield informer
    finally:
        await transport.close()


async def sees(informer, *names):
    await until(lambda: sorted(informer.objects.values()) == sorted(names), informer.changes)


def first_watch_gives(server, events):
    """The first watch misses every real event. Once released, it sends these."""
    release, replies = threading.Event(), []

    def stream():
        release.wait(60)
        yield from events

    replies.append(Reply(200, stream()))
    server.intercept = lambda r: replies.pop() if replies and "watch" in r.query else None
    return release


def test_it_lists_in_pages_and_then_follows_changes(api, tmp_path):
    namespace, names = new_namespace(api), [f"d{n}" for n in range(45)]
    first, *_ = [api.create_domain(namespace, name) for name in names]
    changes = []

    async def scenario():
        options = {"on_change": lambda *change: changes.append(change)}
        async with informer_on(api, namespace, tmp_path, **options) as informer:
            assert len(informer.objects) == 45 > DOMAINS.page
            changes.clear()
            api.patch(DOMAINS, first, {"spec": {"size": 1}})
            api.delete(DOMAINS, first)
            api.create_domain(namespace, "late")
            await sees(informer, "late", *names[1:])

    asyncio.run(scenario())
    assert changes == [("d0", None), (None, "late")]


def test_a_watch_that_goes_silent_is_given_up(api, server, tmp_path):
    release = first_watch_gives(server, [])

    async def scenario():
        async with informer_on(api, "ci", tmp_path, silence=0.3) as informer:
            api.create_domain("ci", "lab")
            await sees(informer, "lab")

    asyncio.run(scenario())
    assert not release.is_set()


@pytest.mark.parametrize(
    "event",
    [
        {"type": "ERROR", "object": {"kind": "Status", "code": 410, "message": "too old"}},
        {"type": "ADDED", "object": {"metadata": None}},
    ],
)
def test_an_expired_or_garbled_watch_leads_to_a_list_that_finds_deletions(
    api, server, tmp_path, event
):
    old, release = api.create_domain("ci", "old"), first_watch_gives(server, [event])

    async def scenario():
        async with informer_on(api, "ci", tmp_path) as informer:
            api.delete(DOMAINS, old)
            api.create_domain("ci", "new")
            release.set()
            await sees(informer, "new")

    asyncio.run(scenario())
    assert lists(server) == 2


def bookmark(version):
    return {"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": version}}}


def lists(server):
    return sum("limit" in request.query for request in server.requests)


def test_a_watch_that_ends_on_time_is_resumed_from_its_bookmark(api, server, tmp_path, monkeypatch):
    monkeypatch.setattr(api_module, "_WATCH_LIFETIME", (1, 1))
    api.create_domain("elsewhere", "unrelated")
    release = first_watch_gives(server, [bookmark("0")])

    async def scenario():
        async with informer_on(api, "ci", tmp_path) as informer:
            api.create_domain("ci", "lab")
            await asyncio.sleep(1)
            release.set()
            await sees(informer, "lab")

    asyncio.run(scenario())
    versions = [r.query["resourceVersion"] for r in server.requests if "watch" in r.query]
    assert (versions[:2], lists(server)) == (["1", "0"], 1)


@pytest.mark.parametrize("end", ["clean", "reset", "silent"])
def test_a_server_that_has_gone_back_in_time_is_listed_again(api, server, tmp_path, caplog, end):
    """The first watch is far ahead of the server that takes its place."""
    finished = threading.Event()

    def lost_history():
        yield {"type": "ADDED", "object": {"metadata": LOST}}
        if end == "reset":
            raise ConnectionResetError
        if end == "silent":
            finished.wait(60)

    release = first_watch_gives(server, lost_history())

    async def scenario():
        async with informer_on(api, "ci", tmp_path, silence=1 if end == "silent" else 75) as cache:
            api.create_domain("ci", "restored")
            release.set()
            await sees(cache, "restored")

    asyncio.run(scenario())
    finished.set()
    assert "gone back from version 600 to 1" in caplog.text


def test_informers_whose_watches_break_together_list_after_different_delays(monkeypatch):
    now, delays = [0], []

    class BrokenApi:
        async def pages(self, *_):
            yield Page([], "1")

        async def watch(self, *_, silence):
            now[0] += 200
            raise ApiError("the connection was reset")

    async def sleep(delay):
        delays.append(delay)
        raise asyncio.CancelledError

    monkeypatch.setattr(informer_module, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(informer_module, "asyncio", SimpleNamespace(sleep=sleep))
    monkeypatch.setattr(informer_module, "random", random.Random(0))
    for _ in range(100):
        with pytest.raises(asyncio.CancelledError):
            asyncio.run(Informer(BrokenApi(), DOMAINS, str).run())

    assert {int(delay) for delay in delays} == set(range(10))
