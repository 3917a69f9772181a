"""One GET within a permit: each redirect is checked, and a registry's challenge is answered.

No error repeats what a server sent, apart from numbers: a server may echo a secret header.
"""

import asyncio
import math
import os
import re
import ssl
import string
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from email.utils import formatdate, parsedate_to_datetime
from functools import lru_cache
from http import HTTPStatus
from urllib.parse import quote, urljoin
from urllib.request import getproxies, parse_http_list, proxy_bypass

import aiohttp
import msgspec
from aiohttp.http import HttpProcessingError
from yarl import URL

from dra_driver.domains.artifacts.addresses import Address
from dra_driver.domains.artifacts.sources import Permit
from dra_driver.domains.artifacts.spec import ArtifactError, ArtifactFaultError
from dra_driver.infra import files

_MAX_REDIRECTS = 10
_MAX_HEADER, _MAX_TOKEN_ANSWER = 2**16, 2**18
_LONGEST_WAIT = 600.0
_CONNECTION_CHECK_INTERVAL = 0.1
_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE")  # by OpenSSL's version
_PHRASES = {status.value: status.phrase for status in HTTPStatus}
# Other encodings would change the bytes that the digest is of.
_HEADERS = {"User-Agent": "dra-driver", "Accept-Encoding": "identity"}


class TransientError(ArtifactFaultError):
    """Another attempt may succeed, and can go on from what has arrived."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class NoTlsError(ArtifactFaultError):
    pass


class _Token(msgspec.Struct):
    token: str = ""
    access_token: str = ""


class Client:
    def __init__(
        self, session: aiohttp.ClientSession, permit: Permit, stall_timeout: float
    ) -> None:
        self._session, self.permit, self._stall_timeout = session, permit, stall_timeout
        self._authorization: dict[str, str] = {}

    @classmethod
    @asynccontextmanager
    async def open(cls, permit: Permit, stall_timeout: float) -> AsyncIterator["Client"]:
        async with aiohttp.ClientSession(
            timeout=aiohttp.ClientTimeout(),
            auto_decompress=False,
            cookie_jar=aiohttp.DummyCookieJar(),
            max_field_size=_MAX_HEADER,
        ) as session:
            yield cls(session, permit, stall_timeout)

    async def get(
        self, address: Address, headers: Mapping[str, str]
    ) -> tuple[aiohttp.ClientResponse, bool]:
        """Return the final response, which the caller closes, and whether a redirect led to it."""
        has_logged_in = False
        for redirects in range(_MAX_REDIRECTS + 1):
            response = await self._send(address, headers)
            is_challenge = response.status == 401 and self.permit.is_registry(address)
            if is_challenge and not has_logged_in:
                has_logged_in = True
                response.close()
                await self._log_in(address, response)
                response = await self._send(address, headers)
            location = response.headers.get("Location")
            if not (
                300 <= response.status < 400 and response.status not in (304, 305) and location
            ):
                return response, redirects > 0
            response.close()
            address = _target(address, location, "redirects it to")
            await asyncio.sleep(retry_after(response) or 0)
        raise ArtifactFaultError(
            f"the server redirects it more than {_MAX_REDIRECTS} times: check the server"
        )

    async def read(self, response: aiohttp.ClientResponse) -> bytes:
        """Return what has arrived of the body, or nothing at its end."""
        with self._network_errors():
            # aiohttp drops the connection at a bad chunk, but does not tell whoever is reading.
            checks = math.ceil(self._stall_timeout / _CONNECTION_CHECK_INTERVAL)
            for _ in range(checks):
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._stall_timeout / checks):
                        return await response.content.readany()
                if response.connection and response.connection.closed:
                    raise aiohttp.ClientPayloadError
            raise TimeoutError

    def refusal(self, response: aiohttp.ClientResponse, who: str = "the server") -> ArtifactError:
        """Return the error for a status, if it is not the url that is wrong."""
        status, permit, wait = response.status, self.permit, retry_after(response)
        answer = self.answer(response, who)
        is_rate_limit = wait is not None and status in (403, 413)
        if status >= 500 or status in (202, 408, 421, 425, 429) or is_rate_limit:
            return TransientError(f"{answer}: check the server", wait)
        if status in (401, 403):  # Registries and object stores also say so of a missing file.
            key = "dockerConfigFile" if permit.address.is_registry else "headersFile"
            return ArtifactFaultError(
                f"{answer}: check the url, and have {permit.setting(key)} checked"
            )
        if status == 400:  # as to a bad header, or to plain HTTP on a port for TLS
            return ArtifactFaultError(f"{answer}: check the url, and its source's settings")
        if status == 407:
            return ArtifactFaultError(f"{answer}: have the proxy variables checked")
        return ArtifactFaultError(f"{answer}: check the server")

    def answer(self, response: aiohttp.ClientResponse, who: str = "the server") -> str:
        status = f"{response.status} {_PHRASES.get(response.status, '')}".rstrip()
        return f"{who} answers {self.permit.address} with {status}"

    async def _send(
        self, address: Address, headers: Mapping[str, str], form: Mapping[str, str] | None = None
    ) -> aiohttp.ClientResponse:
        own = self._authorization if self.permit.is_registry(address) else {}
        layers = (_HEADERS, self.permit.headers_for(address), own, headers)
        url = URL(address.requested, encoded=True)
        proxy = _proxy_for(url)
        has_tls = "https" in (url.scheme, proxy and proxy.scheme)
        with self._network_errors():
            async with asyncio.timeout(self._stall_timeout):
                return await self._session.request(
                    "POST" if form else "GET",
                    url,
                    data=form,
                    headers={name.title(): one[name] for one in layers for name in one},
                    allow_redirects=False,
                    proxy=proxy,
                    ssl=self._tls() if has_tls else True,
                )

    def _tls(self) -> ssl.SSLContext:
        ca_file = self.permit.source.ca_file
        try:
            return _context(ca_file, ca_file and files.version_of(ca_file))
        except OSError as error:
            raise ArtifactFaultError(
                f"can't use {self.permit.setting('caFile')} {ca_file} ({error.strerror}): "
                "have it replaced by certificates in PEM"
            ) from None

    async def _log_in(self, address: Address, challenge: aiohttp.ClientResponse) -> None:
        """As the OCI distribution's token protocol has it, or with a plain password."""
        login, self._authorization = self.permit.login(), {}
        if (given := _challenges(challenge).get("bearer")) is None:
            self._authorization = login.header
            return
        realm = _target(address, given.get("realm", ""), "names as its token service")
        if not self.permit.is_registry(realm):
            self.permit.check_elsewhere(realm, "the registry has its token service at")
        # The challenge's own scope is not used, so the token opens no other repository.
        asked = {"scope": f"repository:{self.permit.address.repository}:pull"}
        asked |= {"service": given["service"]} if "service" in given else {}
        if login.identity_token:
            grant = {"grant_type": "refresh_token", "refresh_token": login.identity_token}
            response = await self._send(realm, {}, asked | grant | {"client_id": "dra-driver"})
        else:
            with_query = URL(realm.requested, encoded=True).update_query(asked)
            response = await self._send(Address.parse(str(with_query)), login.header)
        async with response:
            if response.status != 200:
                raise self.refusal(response, "the token service")
            answer = b""
            with self._network_errors():
                async with asyncio.timeout(self._stall_timeout):
                    while len(answer) < _MAX_TOKEN_ANSWER and not response.content.at_eof():
                        answer += await response.content.readany()
        with suppress(ValueError):
            tokens = msgspec.json.decode(answer, type=_Token)
            if re.fullmatch("[!-~]+", token := tokens.token or tokens.access_token):
                self._authorization = {"Authorization": f"Bearer {token}"}
                return
        raise ArtifactFaultError("the registry's token service gave no token: check that service")

    @contextmanager
    def _network_errors(self) -> Iterator[None]:
        address = self.permit.address
        try:
            yield
        except aiohttp.ClientConnectorCertificateError as error:
            cause = getattr(error.certificate_error, "verify_message", "")
            raise ArtifactFaultError(
                f"the certificate for {address} is not trusted ({cause}): "
                f"have {self.permit.setting('caFile')} set"
            ) from None
        except (OSError, UnicodeError, aiohttp.ClientError, HttpProcessingError) as error:
            if getattr(error.__cause__, "reason", None) in _NOT_TLS:
                fix = f"have {self.permit.setting('plainHttp')} set"
                raise NoTlsError(
                    f"the server of {address} does not speak TLS: "
                    f"{fix if address.is_registry else 'check its port, or use http://'}"
                ) from None
            what = "the answer broke off, or is not HTTP"
            if isinstance(error, TimeoutError):
                what = f"nothing came for {self._stall_timeout:g} s"
            elif isinstance(error, aiohttp.ClientHttpProxyError):
                what = f"the proxy answers {error.status}"
            elif isinstance(error, aiohttp.ClientSSLError):
                what = "the TLS handshake failed"
            elif isinstance(error, OSError) and error.errno:
                what = os.strerror(error.errno) if error.errno > 0 else str(error.strerror)
            raise TransientError(
                f"can't download {address} ({what}): check the server, and the way to it"
            ) from None


def retry_after(response: aiohttp.ClientResponse) -> float | None:
    """A date is measured from the server's own, since the node's clock may be wrong."""
    given = response.headers.get("Retry-After", "").strip()
    if re.fullmatch("[0-9]{1,12}", given):
        return min(int(given), _LONGEST_WAIT)
    with suppress(ValueError, OverflowError):
        dates = map(parsedate_to_datetime, (given, response.headers.get("Date", formatdate())))
        until, now = (date.replace(tzinfo=None) for date in dates)  # HTTP's are all in GMT.
        return min(max((until - now).total_seconds(), 0), _LONGEST_WAIT)
    return None


def _challenges(response: aiohttp.ClientResponse) -> dict[str, dict[str, str]]:
    """Return each scheme's parameters. One header may have several, with the same commas."""
    schemes: dict[str, dict[str, str]] = {}
    parameters: dict[str, str] = {}
    for item in parse_http_list(",".join(response.headers.getall("WWW-Authenticate", []))):
        before, _, value = item.partition("=")
        *scheme, name = before.lower().split() or [""]
        if scheme:
            parameters = schemes.setdefault(scheme[0], {})
        parameters[name] = value.strip().strip('"')
    return schemes


def _target(base: Address, reference: str, what: str) -> Address:
    """Servers put spaces and bare UTF-8 into addresses, which clients are expected to encode."""
    try:
        url = urljoin(
            base.requested, quote(reference, string.punctuation, errors="surrogateescape")
        )
    except ValueError:
        url = ""
    try:
        if not (address := Address.parse(url)).is_registry:
            return address
        raise ValueError("should start with https:// or http://")
    except ValueError as rule:
        raise ArtifactFaultError(f"the server {what} an address that {rule}") from None


def _proxy_for(url: URL) -> URL | None:
    """aiohttp's own `trust_env` would also send what `~/.netrc` has."""
    if not (given := getproxies().get(url.scheme)) or proxy_bypass(url.raw_authority):
        return None
    with suppress(ValueError):
        proxy = URL(given if "://" in given else f"http://{given}")
        if proxy.scheme in ("http", "https") and proxy.host:
            return proxy
    raise ArtifactFaultError(
        f"{url.scheme.upper()}_PROXY is not like http://HOST:PORT: have that variable corrected"
    )


@lru_cache(maxsize=4)  # Each has the system's certificates, which take a megabyte.
def _context(ca_file: str | None, version: object) -> ssl.SSLContext:
    context = ssl.create_default_context()
    if ca_file:
        context.load_verify_locations(ca_file)
    return context
