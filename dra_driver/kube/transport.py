"""HTTP to the API server: raw JSON, a timeout on everything, and no retries of its own."""

import asyncio
from asyncio.sslproto import SSLProtocol
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Self

import aiohttp
from cachetools import TTLCache
from yarl import URL

from dra_driver.infra import metrics
from dra_driver.infra.json_text import parse_json
from dra_driver.infra.tasks import is_background
from dra_driver.infra.threads import may_hang
from dra_driver.kube.credentials import Credentials, CredentialSource
from dra_driver.model.errors import DriverError, describe, quoted

# A list or a watch with this query is asked for as a table.
TABLE_WITHOUT_OBJECTS = {"includeObject": "None"}

_TABLE = "application/json;as=Table;v=v1;g=meta.k8s.io, application/json"
_TIMEOUT = aiohttp.ClientTimeout(total=10)
_CREDENTIALS_LAST = 60.0
_MAX_REQUESTS = 16  # at once, watches aside: a burst of claims reuses connections
# etcd stores 1.5 MiB of an object, and escapes can make its JSON six times that.
MAX_RESPONSE_BYTES = 16 * 1024 * 1024
_LARGE_RESPONSE_BYTES, _MAX_LARGE_RESPONSES = 256 * 1024, 2
_MAX_MESSAGE_LENGTH = 4096  # A refusal may quote all that was sent.

# asyncio gives each TLS connection a 256 KiB buffer, and each watch is a connection. One TLS record
# is 16 KiB. In a paired run this saves 26 MiB of private memory with 110 watches, and 120 MiB with
# 512. An idle agent has 53 MiB.
SSLProtocol.max_size = 16 * 1024


class ApiError(DriverError):
    """The API server refused (`status`), or gave no usable answer (`status` 0)."""

    def __init__(
        self, message: str, status: int = 0, *, about: str = "", retry_after: float = 0
    ) -> None:
        super().__init__(message)
        self.status = status
        self.about = about  # the name of the object that the refusal is about
        self.retry_after = retry_after

    @property
    def transient(self) -> bool:
        return self.status in (0, 401, 408, 429) or self.status >= 500

    @classmethod
    def from_status(cls, body: object, code: int, retry_after: str = "") -> "ApiError":
        status = body if isinstance(body, dict) else {}
        message, details = status.get("message"), status.get("details")
        if not (message and isinstance(message, str)):
            message = "the API server gave no reason"
        return cls(
            f"{message[:_MAX_MESSAGE_LENGTH]} (HTTP {code})",
            code,
            about=details.get("name", "") if isinstance(details, dict) else "",
            retry_after=float(retry_after) if retry_after.isdecimal() else 0,
        )


class TooLargeError(ApiError):
    def __init__(self, max_bytes: int) -> None:
        super().__init__(f"the API server's answer is over {max_bytes} bytes")


class Transport:
    def __init__(self, source: CredentialSource) -> None:
        self._source = source
        self._credentials: TTLCache[None, Credentials] = TTLCache(1, _CREDENTIALS_LAST)
        self._loading = asyncio.Lock()
        # Background work has its own turns and connections, so that a Prepare never waits for it.
        self._all_turns = {key: asyncio.Semaphore(_MAX_REQUESTS) for key in (False, True)}
        self._large_turns = {key: asyncio.Semaphore(_MAX_LARGE_RESPONSES) for key in (False, True)}
        self._sessions: dict[tuple[URL | None, bool], aiohttp.ClientSession] = {
            (None, False): _new_session(None)
        }

    @property
    def _turns(self) -> asyncio.Semaphore:
        return self._all_turns[is_background()]

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        for session in self._sessions.values():
            await session.close()

    async def request(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None = None,
        body: object = None,
        max_bytes: int = MAX_RESPONSE_BYTES,
    ) -> bytes:
        """A body of bytes is JSON text.

        Tenants decide how large most answers are. Large ones are read only a few at a time, while
        the others wait in their sockets.
        """
        async with self._turns, self._open(method, path, query, body, _TIMEOUT) as response:
            return await _body(response, max_bytes, self._large_turns[is_background()])

    async def text(self, path: str, query: Mapping[str, str]) -> str:
        async with self._turns, self._open("GET", path, query, None, _TIMEOUT) as response:
            return (await _body(response)).decode(errors="replace")

    async def stream(
        self, path: str, query: Mapping[str, str], *, silence: float
    ) -> AsyncIterator[bytes]:
        """Yield each line. Ends when the server ends it, or says nothing for `silence`."""
        timeout = aiohttp.ClientTimeout(connect=_TIMEOUT.total, sock_read=silence)
        async with self._open("GET", path, query, None, timeout) as response:
            line = bytearray()
            try:
                async for chunk in response.content.iter_any():
                    *ends, start = chunk.split(b"\n")
                    for end in ends:
                        line += end
                        if line and not line.isspace():
                            yield bytes(line)
                        line.clear()
                    line += start
                    if len(line) > MAX_RESPONSE_BYTES:
                        raise ApiError(f"a watch event is over {MAX_RESPONSE_BYTES} bytes")
            except aiohttp.SocketTimeoutError:
                return

    @asynccontextmanager
    async def _open(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None,
        body: object,
        limits: aiohttp.ClientTimeout,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        credentials = await self._current_credentials()
        as_table = query and query.items() >= TABLE_WITHOUT_OBJECTS.items()
        headers = [("Accept", _TABLE if as_table else "application/json"), *credentials.headers]
        if credentials.authorization:
            headers.append(("Authorization", credentials.authorization))
        if method == "PATCH":
            patch_type = "json-patch" if isinstance(body, list) else "merge-patch"
            headers.append(("Content-Type", f"application/{patch_type}+json"))
        elif isinstance(body, bytes):
            headers.append(("Content-Type", "application/json"))
        if (pool := (credentials.proxy, is_background())) not in self._sessions:
            self._sessions[pool] = _new_session(credentials.proxy)
        try:
            async with self._sessions[pool].request(
                method,
                credentials.server + path,
                params=query,
                data=body if isinstance(body, bytes) else None,
                json=None if isinstance(body, bytes) else body,
                headers=headers,
                timeout=limits,
                ssl=credentials.tls,
                allow_redirects=False,
            ) as response:
                if response.status == 401:
                    self._credentials.clear()
                if response.status >= 300:
                    if response.status != 404:  # an answer, more often than not
                        metrics.count_api_error(response.status, method, path)
                    raise await _refusal(response)
                yield response
        except (aiohttp.ClientError, OSError) as error:
            metrics.count_api_error(0, method, path)
            raise ApiError(
                f"no answer from the API server {credentials.description}: {_why(error)}"
            ) from None

    async def _current_credentials(self) -> Credentials:
        async with self._loading:
            if known := self._credentials.get(None):
                return known
            try:
                fresh = self._credentials[None] = await may_hang(self._source)
            except (DriverError, OSError) as error:
                raise ApiError(f"no credentials for the API server: {error}") from None
            return fresh


def _new_session(proxy: URL | None) -> aiohttp.ClientSession:
    headers = {"User-Agent": "dra-driver"}
    if proxy and proxy.scheme.startswith("socks"):
        # Imported here: few have a use for it.
        from dra_driver.kube.socks import SocksConnector

        return aiohttp.ClientSession(connector=SocksConnector(proxy), headers=headers)
    connector = aiohttp.TCPConnector(limit=0)
    return aiohttp.ClientSession(connector=connector, headers=headers, proxy=proxy)


def _why(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered {error.status} {error.message}"
    who = "the proxy" if isinstance(error, aiohttp.ClientProxyConnectionError) else "it"
    if isinstance(error, aiohttp.ClientConnectorError):
        error = error.os_error  # aiohttp's own words hold the address of an SSLContext object
    if isinstance(error, ConnectionRefusedError):
        return f"{who} refused the connection"
    return "it timed out" if isinstance(error, TimeoutError) else describe(error)


async def _body(
    response: aiohttp.ClientResponse,
    max_bytes: int = MAX_RESPONSE_BYTES,
    large_turns: asyncio.Semaphore | None = None,
) -> bytes:
    data = bytearray()
    async with AsyncExitStack() as turn:
        async for chunk in response.content.iter_any():
            data += chunk
            if len(data) > max_bytes:
                raise TooLargeError(max_bytes)
            if large_turns and len(data) > _LARGE_RESPONSE_BYTES:
                await turn.enter_async_context(large_turns)
                large_turns = None
    return bytes(data)


async def _refusal(response: aiohttp.ClientResponse) -> ApiError:
    if response.status < 400 and (location := response.headers.get("Location")):
        message = f"the server redirects to {quoted(location)}: name that server in the kubeconfig"
        return ApiError.from_status({"message": message}, response.status)
    data = await _body(response)
    body = None
    with suppress(ValueError):
        body = parse_json(data)
    if not isinstance(body, dict):  # such as a gateway's own page
        body = {"message": data[:200].decode(errors="replace").strip()}
    return ApiError.from_status(body, response.status, response.headers.get("Retry-After", ""))
