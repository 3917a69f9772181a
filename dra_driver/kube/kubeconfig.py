"""The credentials that kubectl would take from a kubeconfig.

The `kubernetes` package only asks an `auth-provider` for its token, and renews that. Importing it
takes a short command 1.6 times the CPU time, and in the rest it differs from kubectl. It takes the
last file's current context, prefers a token to a token file, and can't impersonate. It ignores a
plugin's `interactiveMode`, drops a certificate that comes with a token, and only logs a plugin's
failure. kubectl itself can't do the job, because `dra-driver` must work without it.
"""

import errno
import json
import os
import ssl
import subprocess
from base64 import b64decode, b64encode
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import TypeVar
from urllib.parse import quote

import msgspec
import yaml
from msgspec import Struct, field
from yarl import URL

from dra_driver.infra.files import rewrite
from dra_driver.kube.credentials import Credentials, has_terminal, tls_context
from dra_driver.kube.proxies import choose_proxy, is_loopback, parse_url
from dra_driver.model.errors import DriverError, InputError, describe, quoted
from dra_driver.model.names import Json

T = TypeVar("T")

_YAML_HINT = "if the line looks right, check it for tabs and no-break spaces"
_PATH_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_PLUGIN_EXTENSION = "client.authentication.k8s.io/exec"


class _LoginError(DriverError):
    """The kubeconfig is sound, but what it names gave no credentials."""


class _Cluster(Struct, rename="kebab", omit_defaults=True):
    server: str
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: list[Json] = field(default_factory=list)


class _Plugin(Struct, rename="camel"):
    command: str | None = None
    api_version: str | None = None
    args: list[object] | None = None  # PyYAML makes a date of what is text to kubectl.
    env: list[Json] | None = None
    interactive_mode: str | None = None
    provide_cluster_info: bool | None = None
    install_hint: str | None = None


class _User(Struct, rename="kebab"):
    token: str = ""
    token_file: str = field(name="tokenFile", default="")
    username: str = ""
    password: str = ""
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    auth_provider: Json | None = None
    exec: _Plugin | None = None
    as_user: str = field(name="as", default="")
    as_uid: str = ""
    as_groups: list[str] = field(default_factory=list)
    as_user_extra: dict[str, list[str] | None] = field(default_factory=dict)


@dataclass(frozen=True)
class Entry:
    """A cluster, context or user, with the file that it came from."""

    stored: Json  # a part of `document`
    document: Json
    file: Path

    def read_as(self, struct: type[T]) -> T:
        """Paths become absolute. To kubectl an empty field is an absent one."""
        fields = {key: value for key, value in self.stored.items() if value}
        paths = {key: self.locate(fields[key]) for key in _PATH_FIELDS if key in fields}
        return msgspec.convert(fields | paths, struct)

    def locate(self, path: str) -> str:
        return os.path.abspath(self.file.parent / path)

    def save(self) -> None:
        """Write `stored` back, unless the file is a pipe or is read-only."""
        if not os.access(self.file, os.W_OK):
            return
        content = yaml.safe_dump(self.document, sort_keys=False).encode()
        try:
            rewrite(self.file, content)
        except OSError as error:
            # A file that is mounted by itself, or is in a closed directory, can't be replaced.
            if error.errno in (errno.EBUSY, errno.EROFS, errno.EACCES, errno.EPERM):
                with suppress(OSError):
                    self.file.write_bytes(content)


@dataclass(frozen=True)
class _Context:
    name: str
    namespace: str
    cluster: _Cluster
    user: _User
    user_entry: Entry


def load_context(
    files: Sequence[str], name: str | None, environ: Mapping[str, str]
) -> tuple[Credentials, str]:
    """The context's credentials and namespace. It runs the credential plugin, if there is one."""
    try:
        context = _find_context(files, name)
        return _credentials(context, environ), context.namespace
    except (_LoginError, InputError):
        raise
    except (TypeError, AttributeError, KeyError):
        reason = "it is not YAML that lists clusters, contexts and users"
    except ssl.SSLError as error:
        reason = f"a certificate or key is not unencrypted PEM, or they are no pair: {error}"
    except msgspec.ValidationError as error:
        reason = f"a field of its cluster or user has the wrong type: {error}"
    except (DriverError, OSError, ValueError, RecursionError) as error:
        reason = describe(error).splitlines()[0]
    raise InputError([f"kubeconfig {os.pathsep.join(files)} can't be used: {reason}"])


def _find_context(files: Sequence[str], name: str | None) -> _Context:
    """The named context, or else the current one. The first file to set anything wins."""
    documents = {Path(file): _read(file) for file in files}
    contexts, clusters, users = (_merge(documents, kind) for kind in ("context", "cluster", "user"))
    current = (document.get("current-context") for document in documents.values())
    name = name or str(next(filter(None, current), ""))
    if name not in contexts:
        fault = f"it has no context {quoted(name)}" if name else "it has no current context"
        raise DriverError(f"{fault}: pass --context with one of {quoted(list(contexts))}")
    cluster_name, user_name, namespace = (
        str(contexts[name].stored.get(key) or "") for key in ("cluster", "user", "namespace")
    )
    cluster = clusters.get(cluster_name)
    if not (cluster and cluster.stored.get("server")):
        raise DriverError(
            f"it has no server for cluster {quoted(cluster_name)}, which context {quoted(name)} "
            "names: set one with `kubectl config set-cluster`"
        )
    user = users.get(user_name) or Entry({}, {}, cluster.file)
    return _Context(
        name, namespace or "default", cluster.read_as(_Cluster), user.read_as(_User), user
    )


def _read(file: str) -> Json:
    try:
        # Unlike PyYAML's own parser, libyaml takes JSON that is indented with tabs.
        return yaml.load(Path(file).read_bytes(), yaml.CSafeLoader) or {}
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise DriverError(f"{file}{line}: {error.problem}: {_YAML_HINT}") from None
    except yaml.YAMLError:
        raise DriverError(f"{file} is not text: save it as UTF-8") from None


def _merge(documents: dict[Path, Json], kind: str) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    for file, document in documents.items():
        for item in document.get(f"{kind}s") or []:
            name = str(item.get("name") or "")
            entries.setdefault(name, Entry(item.get(kind) or {}, document, file))
    return entries


def _credentials(context: _Context, environ: Mapping[str, str]) -> Credentials:
    cluster = context.cluster
    # To kubectl a server with no scheme is plain HTTP, even beside a certificate authority.
    if not (server := parse_url(cluster.server, ("http", "https"))):
        without_password = cluster.server.rpartition("@")[2]
        raise DriverError(f"server {quoted(without_password)} should be like https://HOST:PORT")
    proxy = choose_proxy(server, cluster.proxy_url, environ)
    headers = _impersonation(context.user)
    if cluster.disable_compression:
        headers.append(("Accept-Encoding", "identity"))
    # kubectl sends no credentials in the clear. On loopback, the fake API server needs them.
    user = _log_in(context) if server.scheme == "https" or is_loopback(server) else _User()
    address = str(server.with_user(None).with_query(None).with_fragment(None)).rstrip("/")
    tls = _tls(cluster, user) if server.scheme == "https" else tls_context(None)
    return Credentials(address, tls, _authorization(user, server), tuple(headers), proxy)


def _impersonation(user: _User) -> list[tuple[str, str]]:
    others = {
        "as-groups": user.as_groups,
        "as-uid": user.as_uid,
        "as-user-extra": user.as_user_extra,
    }
    if not user.as_user and (stray := [key for key, value in others.items() if value]):
        raise DriverError(f"its user has {stray[0]} without `as`: name whom to impersonate")
    named = {"Impersonate-User": user.as_user, "Impersonate-Uid": user.as_uid}
    headers = [(name, value) for name, value in named.items() if value]
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values or []]
    if odd := [value for _, value in headers if not value.isprintable()]:
        raise DriverError(f"can't impersonate {quoted(odd[0])}: remove its control character")
    return headers


def _log_in(context: _Context) -> _User:
    """A token file beats a token, and anything that is written down beats a plugin."""
    user = context.user
    if user.token_file:
        try:
            user.token = Path(user.token_file).read_text().strip() or user.token
        except OSError:
            if not user.token:
                raise
    if user.token or user.token_file or user.username or user.password:
        return user
    if user.auth_provider:
        user.token = _ask_auth_provider(user.auth_provider, context.user_entry)
    elif user.exec and not (user.client_certificate or user.client_certificate_data):
        return _ask_plugin(user.exec, context)
    return user


def _authorization(user: _User, server: URL) -> str | None:
    if token := user.token.strip():
        if not token.isprintable():
            raise DriverError("its token has a line break or a control character: remove that")
        return f"Bearer {token}"
    for name, password in ((user.username, user.password), (server.user, server.password)):
        if name or password:
            return "Basic " + _base64(f"{name or ''}:{password or ''}")
    return None


def _tls(cluster: _Cluster, user: _User) -> ssl.SSLContext:
    with TemporaryDirectory() as directory:  # Python reads a key only from a file.

        def as_file(name: str, data: str, path: str) -> str:
            if not data:
                return path
            Path(directory, name).write_bytes(b64decode(data))
            return os.path.join(directory, name)

        return tls_context(
            as_file("ca", cluster.certificate_authority_data, cluster.certificate_authority),
            as_file("certificate", user.client_certificate_data, user.client_certificate),
            as_file("key", user.client_key_data, user.client_key) or None,
            server_name=cluster.tls_server_name,
            verify=not cluster.insecure_skip_tls_verify,
        )


def _ask_auth_provider(provider: Json, user: Entry) -> str:
    """The provider's token. If it had to be renewed, the kubeconfig gets the new one."""
    from kubernetes.client import Configuration
    from kubernetes.config.kube_config import KubeConfigLoader

    stored = provider.get("config") or {}
    # Given no certificate authority, the loader would trust any issuer with the refresh token.
    system = ssl.get_default_verify_paths()
    config = {"idp-certificate-authority": system.cafile or system.openssl_cafile}
    config |= {"client-secret": ""} | {key: value for key, value in stored.items() if value}
    document = {
        "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
        "clusters": [{"name": "only", "cluster": {}}],
        "users": [{"name": "only", "user": {"auth-provider": provider | {"config": config}}}],
    }
    loaded, reason = Configuration(), "only oidc with an id-token is supported"
    try:
        KubeConfigLoader(document, "only").load_and_set(loaded)
    except Exception as error:  # whatever the provider's own library raises
        reason = describe(error).splitlines()[0]
    # An issuer may take each refresh token only once, so kubectl will need the new one.
    if config.get("id-token") not in (None, stored.get("id-token")):
        tokens = {key: config[key] for key in ("id-token", "refresh-token")}
        user.stored["auth-provider"]["config"].update(tokens)
        user.save()
    if "BearerToken" not in loaded.api_key:
        raise _LoginError(
            f"auth-provider {quoted(provider.get('name'))} gave no token ({reason}): "
            "log in again with kubectl, or use an exec plugin"
        )
    return str(loaded.api_key["BearerToken"]).removeprefix("Bearer ")


def _ask_plugin(plugin: _Plugin, context: _Context) -> _User:
    if not (plugin.command and plugin.api_version):
        missing = "apiVersion" if plugin.command else "command"
        raise DriverError(f"the user of context {quoted(context.name)} needs exec.{missing}")
    command = plugin.command
    if os.sep in command:
        command = context.user_entry.locate(command)
    try:
        return _parse_answer(_run_plugin(command, plugin, context.cluster), plugin.api_version)
    except DriverError as error:
        reason = " ".join(str(error).split())
        message = f"the credential plugin of context {quoted(context.name)} failed: {reason}"
        raise _LoginError(message) from None


def _run_plugin(command: str, plugin: _Plugin, cluster: _Cluster) -> bytes:
    interactive = plugin.interactive_mode != "Never" and os.isatty(0)
    if plugin.interactive_mode == "Always" and not interactive:
        raise DriverError("its interactiveMode is Always, and standard input is not a terminal")
    spec: Json = {"interactive": interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = _cluster_info(cluster)
    request = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    variables = {item["name"]: _text(item.get("value")) for item in plugin.env or []}
    variables["KUBERNETES_EXEC_INFO"] = json.dumps(request, default=str)
    # With a pipe for its errors, we would wait for any browser or daemon that the plugin starts.
    with TemporaryFile("w+", errors="replace") as errors:
        try:
            done = subprocess.run(
                [command, *map(_text, plugin.args or [])],
                env=os.environ | variables,
                stdin=None if interactive else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=None if has_terminal() else errors,
            )
        except OSError as error:
            hint = plugin.install_hint or "Install it, or correct exec.command."
            raise DriverError(f"can't run {quoted(command)}: {error.strerror}. {hint}") from None
        if done.returncode:
            errors.seek(0)
            raise DriverError(f"it exited with status {done.returncode}. {errors.read()}")
    return done.stdout


def _cluster_info(cluster: _Cluster) -> Json:
    info: Json = msgspec.to_builtins(cluster)
    if file := info.pop("certificate-authority", None):
        info["certificate-authority-data"] = b64encode(Path(file).read_bytes()).decode()
    extensions = {item["name"]: item.get("extension") for item in info.pop("extensions", [])}
    return info | {"config": extensions.get(_PLUGIN_EXTENSION)}


def _parse_answer(output: bytes, api_version: str) -> _User:
    """No error quotes the output, which may hold a secret."""
    try:
        answer = json.loads(output)
        token, certificate, key = (
            (answer["status"].get(name) or "").strip()
            for name in ("token", "clientCertificateData", "clientKeyData")
        )
    except (ValueError, KeyError, TypeError, AttributeError):
        raise DriverError("its output is not the JSON of an ExecCredential") from None
    if (answered := answer.get("apiVersion")) != api_version:
        raise DriverError(f"it answers in {quoted(answered)}: set exec.apiVersion to that")
    if not (token or (certificate and key)):
        raise DriverError("it gave neither a token nor a certificate with its key")
    return _User(token, client_certificate_data=_base64(certificate), client_key_data=_base64(key))


def _text(value: object) -> str:
    return "" if value is None else str(value)


def _base64(text: str) -> str:
    return b64encode(text.encode()).decode()
