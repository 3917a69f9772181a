"""The credentials that kubectl would take from a kubeconfig.

The `kubernetes` package's loader reads tokens and certificates, and renews an OIDC token. It is
given only the fields that kubectl would use, because it ranks them in another order.
"""

import os
import ssl
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

from kubernetes.client import Configuration
from kubernetes.config.kube_config import KubeConfigLoader
from yarl import URL

from dra_driver.kube.credential_plugin import LoginError, run_credential_plugin
from dra_driver.kube.credentials import Credentials, tls_context
from dra_driver.kube.kubeconfig_files import Context, find_context
from dra_driver.kube.proxies import choose_proxy, is_loopback
from dra_driver.model.errors import DriverError, InputError, describe, quoted
from dra_driver.model.names import Json

_OIDC_TOKENS = ("id-token", "refresh-token")


def load_context(
    files: Sequence[str], name: str | None, environ: Mapping[str, str]
) -> tuple[Credentials, str]:
    """The context's credentials and namespace. It runs the credential plugin, if there is one."""
    try:
        context = find_context(files, name)
        return _load_credentials(context, environ), context.namespace
    except (LoginError, InputError):
        raise
    except (TypeError, AttributeError, KeyError):
        reason = "it is not YAML that lists clusters, contexts and users"
    except ssl.SSLError as error:
        reason = f"a certificate or key is not unencrypted PEM, or they are no pair: {error}"
    except Exception as error:  # the loader lets through whatever a malformed file provokes
        reason = describe(error).splitlines()[0]
    raise InputError([f"kubeconfig {os.pathsep.join(files)} can't be used: {reason}"])


def _load_credentials(context: Context, environ: Mapping[str, str]) -> Credentials:
    cluster = context.cluster.fields
    server = _parse_server(cluster["server"])
    proxy = choose_proxy(server, cluster.get("proxy-url"), environ)
    headers = _impersonation_headers(context.user.fields)
    if _is_true(cluster.get("disable-compression")):
        headers += (("Accept-Encoding", "identity"),)
    # kubectl sends no credentials in the clear. On loopback, the simulator's server needs them.
    user = _choose_login(context) if server.scheme == "https" or is_loopback(server) else {}
    if server.user:
        user = {"username": server.user, "password": server.password or ""} | user
    address = str(server.with_user(None)).rstrip("/")
    with TemporaryDirectory() as directory:  # where the loader puts embedded keys
        loaded = _run_loader(context, cluster | {"server": address}, user, directory)
        tls = tls_context(
            loaded.ssl_ca_cert,
            loaded.cert_file,
            loaded.key_file,
            server_name=cluster.get("tls-server-name"),
            verify=not _is_true(cluster.get("insecure-skip-tls-verify")),
        )
    authorization = loaded.api_key.get("BearerToken", "").strip()
    if not authorization.isprintable():
        raise DriverError("its token has a line break or a control character: remove that")
    return Credentials(address, tls, authorization or None, headers, proxy)


def _is_true(value: object) -> bool:
    return str(value).lower() == "true"


def _parse_server(text: str) -> URL:
    """To kubectl a server with no scheme is plain HTTP, even beside a certificate authority."""
    with suppress(ValueError):
        server = URL(text if "://" in text else f"http://{text}")
        if server.scheme in ("http", "https") and server.host:
            return server.with_query(None).with_fragment(None)
    without_password = text.rpartition("@")[2]
    raise DriverError(f"server {quoted(without_password)} should be like https://HOST:PORT")


def _choose_login(context: Context) -> Json:
    """A token file beats a token, and anything that is written down beats a plugin."""
    user = context.user.fields
    plugin, provider = user.pop("exec", None), user.pop("auth-provider", None)
    if "tokenFile" in user and "token" in user:
        with suppress(OSError):
            user["token"] = Path(user["tokenFile"]).read_text().strip() or user["token"]
    if "username" in user or "password" in user:
        for key in ("username", "password"):  # the loader encodes Latin-1, and kubectl UTF-8
            user[key] = str(user.get(key, "")).encode().decode("latin-1")
    if user.keys() & {"token", "tokenFile", "username"}:
        return user
    if provider:
        return user | {"auth-provider": _with_oidc_defaults(provider)}
    if plugin and not user.keys() & {"client-certificate", "client-certificate-data"}:
        return run_credential_plugin(context)
    return user


def _with_oidc_defaults(provider: Json) -> Json:
    """Given no certificate authority, the loader would trust any issuer with the refresh token."""
    system = ssl.get_default_verify_paths()
    authority = system.cafile or system.openssl_cafile
    defaults = {"idp-certificate-authority": authority, "client-secret": ""}
    given = {key: value for key, value in (provider.get("config") or {}).items() if value}
    return provider | {"config": defaults | given}


def _run_loader(context: Context, cluster: Json, user: Json, directory: str) -> Configuration:
    document = {
        "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
        "clusters": [{"name": "only", "cluster": cluster}],
        "users": [{"name": "only", "user": user}],
    }
    loaded = Configuration()
    loader = KubeConfigLoader(document, "only", temp_file_path=directory)
    if not (provider := user.get("auth-provider")):
        loader.load_and_set(loaded)
        return loaded
    reason = "only oidc with an id-token is supported"
    try:
        loader.load_and_set(loaded)
    except Exception as error:  # whatever the provider's own library raises
        reason = describe(error).splitlines()[0]
    _save_renewed_tokens(context, provider["config"])
    if "BearerToken" not in loaded.api_key:
        raise LoginError(
            f"auth-provider {quoted(provider.get('name'))} gave no token ({reason}): "
            "log in again with kubectl, or use an exec plugin"
        )
    return loaded


def _save_renewed_tokens(context: Context, renewed: Json) -> None:
    """An issuer may take each refresh token only once, so kubectl will need the new one."""
    stored = context.user.stored["auth-provider"].get("config") or {}
    if renewed.get("id-token") not in (None, stored.get("id-token")):
        stored.update({key: renewed[key] for key in _OIDC_TOKENS})
        context.user.save()


def _impersonation_headers(user: Json) -> tuple[tuple[str, str], ...]:
    if "as" not in user:
        if others := sorted(user.keys() & {"as-uid", "as-groups", "as-user-extra"}):
            raise DriverError(f"its user has {others[0]} without `as`: name whom to impersonate")
        return ()
    headers = [("Impersonate-User", user["as"])]
    headers += [("Impersonate-Uid", user["as-uid"])] if "as-uid" in user else []
    headers += [("Impersonate-Group", group) for group in _listed(user.get("as-groups"))]
    for key, values in user.get("as-user-extra", {}).items():
        name = f"Impersonate-Extra-{quote(key, safe='')}"
        headers += [(name, value) for value in _listed(values)]
    if odd := [value for _, value in headers if not str(value).isprintable()]:
        raise DriverError(f"can't impersonate {quoted(odd[0])}: remove its control character")
    return tuple((name, str(value)) for name, value in headers)


def _listed(values: list[str] | str | None) -> list[str]:
    return [values] if isinstance(values, str) else values or []
