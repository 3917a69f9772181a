"""An API client that keeps its connections, since a benchmark makes thousands of objects."""

import json
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import urllib3

from dra_driver.kube.credentials import Credentials
from dra_driver.kube.transport import ApiError
from dra_driver.model.names import Json
from dra_driver.testing.api_client import ApiClient

T = TypeVar("T")
R = TypeVar("R")

_CONNECTIONS = 4


class Client(ApiClient):
    def __init__(self, credentials: Credentials) -> None:
        super().__init__(credentials.server, (credentials.authorization or "").split(" ")[-1])
        self._pool = urllib3.PoolManager(
            maxsize=_CONNECTIONS,
            retries=False,
            timeout=60,
            ssl_context=credentials.tls,
            cert_reqs=credentials.tls.verify_mode,
        )

    def call(self, method: str, path: str, body: Json | None = None) -> Json:
        response = self.open(method, path, body)
        answer: Json = json.loads(response.data) if response.data.startswith(b"{") else {}
        if response.status >= 300:
            raise ApiError.from_status(answer, response.status)
        return answer

    def open(self, method: str, path: str, body: Json | None = None) -> urllib3.BaseHTTPResponse:
        """The response with its body unread, as a watch needs it."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Content-Type": kind}
        if self.token:
            headers["Authorization"] = f"Bearer {self.token}"
        try:
            return self._pool.request(
                method, self.url + path, json=body, headers=headers, preload_content=False
            )
        except urllib3.exceptions.HTTPError as error:
            raise ApiError(f"no answer from the API server {self.url}: {error}") from None


def in_parallel(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    with ThreadPoolExecutor(_CONNECTIONS) as pool:
        return list(pool.map(work, items))
