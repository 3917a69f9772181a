"""The two ways to an API server.

The agent and the controller `connect`. They read their credentials again as these rotate, and
outlast a server that is down. An operator's command makes one short visit with `connect_as_user`,
to the cluster that kubectl would reach, and gives up on one that does not answer.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass

from dra_driver.infra.threads import may_hang
from dra_driver.kube.api import Api
from dra_driver.kube.credentials import (
    Credentials,
    credential_source,
    from_kubeconfig,
    has_content,
    has_terminal,
    own_namespace,
)
from dra_driver.kube.transport import ApiError, Transport
from dra_driver.model.errors import DriverError, InputError, quoted

_FIRST_ANSWER = 5
_UNATTENDED_LOGIN = 20  # at a terminal, a credential plugin may be waiting for its user


class NoClusterError(InputError):
    def __init__(self) -> None:
        super().__init__(
            ["no cluster to ask: pass --kubeconfig, set KUBECONFIG, or create ~/.kube/config"]
        )


@dataclass(frozen=True)
class Cluster:
    api: Api
    server: str
    namespace: str  # the context's, or the pod's own
    version: str | None  # such as v1.34.3; None if the server won't say


@asynccontextmanager
async def connect(kubeconfig: str | None, environ: Mapping[str, str]) -> AsyncIterator[Api | None]:
    """None with no kubeconfig and no service account. The server itself need not be up."""
    source = credential_source(kubeconfig, environ)
    if source is None:
        yield None
        return
    source()  # a kubeconfig that can't be used is bad configuration
    async with Transport(source) as transport:
        yield Api(transport)


@asynccontextmanager
async def connect_as_user(
    kubeconfig: str | None, context: str | None, environ: Mapping[str, str]
) -> AsyncIterator[Cluster]:
    """A cluster that has answered, and knows the credentials. Otherwise a DriverError."""
    try:
        async with asyncio.timeout(None if has_terminal() else _UNATTENDED_LOGIN):
            credentials, namespace = await may_hang(lambda: _log_in(kubeconfig, context, environ))
    except TimeoutError:
        raise DriverError(
            f"the kubeconfig gave no credentials within {_UNATTENDED_LOGIN} s: "
            "if its credential plugin asks for a login, run kubectl at a terminal first"
        ) from None
    async with Transport(lambda: credentials) as transport:
        api = Api(transport)
        version = await _greet(api, credentials.description)
        yield Cluster(api, credentials.server, namespace, version)


def _log_in(
    kubeconfig: str | None, context: str | None, environ: Mapping[str, str]
) -> tuple[Credentials, str]:
    at_home = os.path.join(environ["HOME"], ".kube", "config") if environ.get("HOME") else ""
    if kubeconfig or has_content(at_home):
        return from_kubeconfig(kubeconfig or at_home, context, environ)
    if context:
        raise InputError([f"no kubeconfig has context {quoted(context)}: pass --kubeconfig"])
    if in_cluster := credential_source(None, environ):
        return in_cluster(), environ.get("POD_NAMESPACE") or own_namespace()
    raise NoClusterError


async def _greet(api: Api, server: str) -> str | None:
    try:
        async with asyncio.timeout(_FIRST_ANSWER):
            return (await api.read("/version")).get("gitVersion")
    except TimeoutError:
        raise ApiError(f"no answer from the API server {server} within {_FIRST_ANSWER} s") from None
    except ApiError as error:
        if error.status == 401:
            message = f"the API server {server} refused the credentials: log in again (HTTP 401)"
            raise ApiError(message, 401) from None
        if error.status in (403, 404):
            return None
        raise
