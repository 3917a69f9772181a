"""/healthz, /readyz, /metrics, and for `doctor`, /status: the checks of /readyz as JSON.

Any pod can reach these pages. So text that could name a tenant's object is served only with
`?key=` and the UID of the process's own pod, which takes a right in our namespace to learn.
"""

import hmac
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from dataclasses import asdict, dataclass

from aiohttp import web
from prometheus_client import Metric, generate_latest

from dra_driver.infra import metrics
from dra_driver.infra.process_config import split_address
from dra_driver.model.checks import Check
from dra_driver.model.errors import DriverError

KEY_VARIABLE = "POD_UID"
_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"


@dataclass(frozen=True)
class _Scrape:
    gauges: Iterable[Metric]

    def collect(self) -> list[Metric]:
        return [*metrics.REGISTRY.collect(), *self.gauges]


@asynccontextmanager
async def serving_probes(
    address: str,
    checks: Callable[[], list[Check]],
    gauges: Callable[[], Iterable[Metric]],
    key: str = "",
    slow_gauges: Callable[[], Awaitable[Iterable[Metric]]] | None = None,
) -> AsyncIterator[None]:
    def checks_for(request: web.Request) -> list[Check]:
        given = request.query.get("key", "")
        has_key = key and given.isascii() and hmac.compare_digest(given.encode(), key.encode())
        return [check if has_key else check.for_anyone() for check in checks()]

    async def alive(request: web.Request) -> web.Response:
        # An answer shows that the event loop turns. A restart would mend nothing else.
        return web.Response(text="ok\n")

    async def ready(request: web.Request) -> web.Response:
        found = checks_for(request)
        text = "".join(f"[{'+' if c.ok else '-'}] {c.name}: {c.detail}\n" for c in found)
        return web.Response(text=text, status=200 if all(check.ok for check in found) else 503)

    async def status(request: web.Request) -> web.Response:
        return web.json_response({"checks": [asdict(check) for check in checks_for(request)]})

    async def scraped(request: web.Request) -> web.Response:
        asked = await slow_gauges() if slow_gauges else ()
        text = generate_latest(_Scrape([*gauges(), *asked]))
        return web.Response(body=text, headers={"Content-Type": _TEXT_FORMAT})

    if not address:
        yield
        return
    app = web.Application()
    pages = {"/healthz": alive, "/readyz": ready, "/status": status, "/metrics": scraped}
    app.add_routes(web.get(path, page) for path, page in pages.items())
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, *split_address(address)).start()
        except OSError as error:
            raise DriverError(
                f"can't listen on {address} ({error.strerror}): choose another --http-address"
            ) from None
        yield
    finally:
        await runner.cleanup()
