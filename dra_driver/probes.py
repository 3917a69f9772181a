"""/healthz and /readyz."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

from aiohttp import web

from dra_driver.config.schema import split_address
from dra_driver.model.errors import DriverError


@dataclass(frozen=True)
class Check:
    name: str
    detail: str
    ok: bool = True


@asynccontextmanager
async def serving_probes(address: str, checks: Callable[[], list[Check]]) -> AsyncIterator[None]:
    async def alive(request: web.Request) -> web.Response:
        # An answer shows that the event loop turns. A restart would mend nothing else.
        return web.Response(text="ok\n")

    async def ready(request: web.Request) -> web.Response:
        found = checks()
        text = "".join(f"[{'+' if c.ok else '-'}] {c.name}: {c.detail}\n" for c in found)
        return web.Response(text=text, status=200 if all(check.ok for check in found) else 503)

    if not address:
        yield
        return
    app = web.Application()
    app.add_routes([web.get("/healthz", alive), web.get("/readyz", ready)])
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
