"""Where the API server is, and how to prove who we are."""

import os
import ssl
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from cachetools import LRUCache
from yarl import URL

from dra_driver.model.errors import InputError

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


@dataclass(frozen=True)
class Credentials:
    server: str
    tls: ssl.SSLContext
    authorization: str | None = field(default=None, repr=False)
    headers: tuple[tuple[str, str], ...] = ()  # for impersonation and compression
    proxy: URL | None = field(default=None, repr=False)

    @property
    def description(self) -> str:
        """The server and the way to it, for a message."""
        if not self.proxy:
            return self.server
        return f"{self.server} through the proxy {self.proxy.with_user(None)}"


# Called again and again, because tokens and certificates rotate.
CredentialSource = Callable[[], Credentials]


def credential_source(
    kubeconfig: str | None, environ: Mapping[str, str]
) -> CredentialSource | None:
    """The named kubeconfig, else the pod's service account, else None. Never ~/.kube/config."""
    if kubeconfig:
        return lambda: from_kubeconfig(kubeconfig, None, environ)[0]
    host, port = environ.get("KUBERNETES_SERVICE_HOST"), environ.get("KUBERNETES_SERVICE_PORT")
    if host and port and (SERVICE_ACCOUNT / "token").exists():
        return partial(_in_cluster, f"[{host}]:{port}" if ":" in host else f"{host}:{port}")
    return None


def own_namespace() -> str:
    try:
        return (SERVICE_ACCOUNT / "namespace").read_text().strip()
    except OSError:
        return "default"


def _in_cluster(address: str) -> Credentials:
    token = (SERVICE_ACCOUNT / "token").read_text().strip()
    return Credentials(
        f"https://{address}", tls_context(str(SERVICE_ACCOUNT / "ca.crt")), f"Bearer {token}"
    )


def from_kubeconfig(
    kubeconfig: str, context: str | None, environ: Mapping[str, str]
) -> tuple[Credentials, str]:
    """The context's credentials and namespace. `kubeconfig` is a file, or a list with colons."""
    names = [kubeconfig] if os.path.exists(kubeconfig) else kubeconfig.split(os.pathsep)
    files = [file for file in map(os.path.expanduser, names) if has_content(file)]
    if not files:
        raise InputError([f"kubeconfig {kubeconfig} can't be used: no such file, or it is empty"])
    # Imported here: an agent in a pod has no use for it.
    from dra_driver.kube.kubeconfig import load_context

    return load_context(files, context, environ)


def has_content(file: str) -> bool:
    """A pipe, as in `--kubeconfig <(...)`, has no size."""
    return os.path.getsize(file) > 0 if os.path.isfile(file) else os.path.exists(file)


def has_terminal() -> bool:
    """Whether someone may be there to answer a credential plugin, or to follow its link."""
    return os.isatty(0) or os.isatty(2)


class _TlsContext(ssl.SSLContext):
    """It holds `tls-server-name` itself, since the SOCKS connector ignores a request's own."""

    server_name: str | None = None

    def wrap_bio(self, *arguments: Any, **options: Any) -> ssl.SSLObject:
        if self.server_name:
            options["server_hostname"] = self.server_name
        return super().wrap_bio(*arguments, **options)


_latest_context: LRUCache[object, _TlsContext] = LRUCache(1)


def tls_context(
    ca: str | None,
    certificate: str | None = None,
    key: str | None = None,
    *,
    server_name: str | None = None,
    verify: bool = True,
) -> ssl.SSLContext:
    """The same context until a file's content changes, so that connections are kept and reused."""
    contents = (path and Path(path).read_bytes() for path in (ca, certificate, key))
    inputs = (*contents, server_name, verify)
    if known := _latest_context.get(inputs):
        return known
    # Not the default context: from Python 3.13 it rejects the CA of some older managed clusters.
    context = _TlsContext(ssl.PROTOCOL_TLS_CLIENT)
    context.server_name = server_name
    # As in Go, an intermediate or the server's own certificate may stand for the authority.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if not verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif ca:
        context.load_verify_locations(ca)
    else:
        context.load_default_certs()
    if certificate:
        context.load_cert_chain(certificate, key, password="")  # OpenSSL would prompt for one
    _latest_context[inputs] = context
    return context
