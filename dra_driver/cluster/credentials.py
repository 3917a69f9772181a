"""Where the API server is, and how to prove who we are."""

import os
import ssl
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from dra_driver.model.errors import InputError, describe

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


@dataclass(frozen=True)
class Credentials:
    server: str
    tls: ssl.SSLContext
    authorization: str | None = field(default=None, repr=False)
    server_name: str | None = None
    proxy: str | None = None


# Called again and again, because tokens and certificates rotate.
CredentialSource = Callable[[], Credentials]


def credential_source(
    kubeconfig: str | None, environ: Mapping[str, str]
) -> CredentialSource | None:
    """The named kubeconfig, else the pod's service account, else None. Never ~/.kube/config."""
    if kubeconfig:
        return partial(_from_kubeconfig, kubeconfig)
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
        f"https://{address}", _tls(str(SERVICE_ACCOUNT / "ca.crt")), f"Bearer {token}"
    )


def _from_kubeconfig(path: str) -> Credentials:
    # Imported here: it costs memory that an agent in a pod has no use for.
    from kubernetes import client, config

    found = client.Configuration()
    try:
        config.load_kube_config(path, client_configuration=found, persist_config=False)
        return credentials_of(found)
    except Exception as error:  # the loader lets through whatever a malformed file provokes
        reason = describe(error).splitlines()[0] if os.path.exists(path) else "no such file"
        raise InputError([f"kubeconfig {path} can't be used: {reason}"]) from None


def credentials_of(found: Any) -> Credentials:
    """What the `kubernetes` client's loader put in its Configuration."""
    tls = _tls(found.ssl_ca_cert, found.cert_file, found.key_file, verify=found.verify_ssl)
    token = found.api_key.get("BearerToken")
    return Credentials(
        found.host.rstrip("/"), tls, token and token.strip(), found.tls_server_name, found.proxy
    )


def _tls(
    ca: str | None, certificate: str | None = None, key: str | None = None, *, verify: bool = True
) -> ssl.SSLContext:
    """The same context until a file changes, so that connections are kept and reused."""
    stamps = tuple(os.stat(path).st_mtime_ns for path in (ca, certificate, key) if path)
    return _context(ca, certificate, key, verify, stamps)


@lru_cache(maxsize=1)
def _context(
    ca: str | None, certificate: str | None, key: str | None, verify: bool, _stamps: object
) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=ca)
    # Python 3.13 turns this on, and it rejects the CA of some older managed clusters.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if not verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    if certificate:
        context.load_cert_chain(certificate, key)
    return context
