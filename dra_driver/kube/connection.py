"""The API server that the flags and the environment lead to."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from dra_driver.kube.api import Api
from dra_driver.kube.credentials import credential_source
from dra_driver.kube.transport import Transport


@asynccontextmanager
async def connect(kubeconfig: str | None, environ: Mapping[str, str]) -> AsyncIterator[Api | None]:
    """None with no kubeconfig and no service account. The server itself need not be up."""
    source = credential_source(kubeconfig, environ)
    if source is None:
        yield None
        return
    source()  # a kubeconfig that can't be used is bad configuration
    transport = Transport(source)
    try:
        yield Api(transport)
    finally:
        await transport.close()
