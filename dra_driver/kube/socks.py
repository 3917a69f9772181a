"""The way to an API server through a SOCKS5 proxy."""

from typing import Any

import aiohttp_socks
from aiohttp.connector import Connection
from yarl import URL

_SOCKS_PORT = 1080


class SocksConnector(aiohttp_socks.ProxyConnector):
    """Connects through a SOCKS5 proxy, such as the one that `ssh -D` opens.

    The proxy resolves the server's name, as it does for kubectl. Errors are aiohttp's own.
    """

    def __init__(self, proxy: URL) -> None:
        super().__init__(
            host=proxy.raw_host or "",
            port=proxy.port or _SOCKS_PORT,
            username=proxy.user,
            password=proxy.password,
            rdns=True,
            limit=0,
        )

    async def connect(self, *arguments: Any, **options: Any) -> Connection:
        try:
            return await super().connect(*arguments, **options)
        except (
            aiohttp_socks.ProxyError,
            aiohttp_socks.ProxyConnectionError,
            aiohttp_socks.ProxyTimeoutError,
        ) as error:
            raise ConnectionError(str(error)) from None
