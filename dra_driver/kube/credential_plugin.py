"""A kubeconfig's `exec` plugin, run as kubectl runs it.

The `kubernetes` package ignores `interactiveMode`, changes the working directory, leaves a CA file
out of the cluster's description, and drops a certificate that comes with a token.
"""

import json
import os
import subprocess
from base64 import b64encode
from pathlib import Path
from tempfile import TemporaryFile

from dra_driver.kube.kubeconfig_files import Context
from dra_driver.model.errors import DriverError, quoted
from dra_driver.model.names import Json

_STDIN, _STDERR = 0, 2
_CONFIG_EXTENSION = "client.authentication.k8s.io/exec"
_CLUSTER_FIELDS = (
    "server",
    "tls-server-name",
    "insecure-skip-tls-verify",
    "certificate-authority-data",
    "proxy-url",
    "disable-compression",
)


class LoginError(DriverError):
    """The kubeconfig is sound, but what it names gave no credentials."""


def has_terminal() -> bool:
    """Whether someone may be there to answer a plugin's prompt, or to follow its link."""
    return os.isatty(_STDIN) or os.isatty(_STDERR)


def run_credential_plugin(context: Context) -> Json:
    """What the plugin gives, as the fields of a kubeconfig's user."""
    plugin = context.user.fields["exec"]
    if missing := [key for key in ("command", "apiVersion") if not plugin.get(key)]:
        raise DriverError(f"the user of context {quoted(context.name)} needs exec.{missing[0]}")
    try:
        return _parse_answer(_run(plugin, context), plugin["apiVersion"])
    except DriverError as error:
        reason = " ".join(str(error).split())
        message = f"the credential plugin of context {quoted(context.name)} failed: {reason}"
        raise LoginError(message) from None


def _run(plugin: Json, context: Context) -> bytes:
    mode = plugin.get("interactiveMode")
    interactive = mode != "Never" and os.isatty(_STDIN)
    if mode == "Always" and not interactive:
        raise DriverError("its interactiveMode is Always, and standard input is not a terminal")
    spec: Json = {"interactive": interactive}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = _describe_cluster(context.cluster.fields)
    request = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}
    variables = {item["name"]: _text(item.get("value")) for item in plugin.get("env") or []}
    variables["KUBERNETES_EXEC_INFO"] = json.dumps(request, default=str)
    command = plugin["command"]
    if os.sep in command:
        command = context.user.locate(command)
    # With a pipe for its errors, we would wait for any browser or daemon that the plugin starts.
    with TemporaryFile("w+", errors="replace") as errors:
        try:
            done = subprocess.run(
                [command, *map(_text, plugin.get("args") or [])],
                env=os.environ | variables,
                stdin=None if interactive else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=None if has_terminal() else errors,
            )
        except OSError as error:
            hint = plugin.get("installHint") or "Install it, or correct exec.command."
            raise DriverError(f"can't run {quoted(command)}: {error.strerror}. {hint}") from None
        if done.returncode:
            errors.seek(0)
            raise DriverError(f"it exited with status {done.returncode}. {errors.read()}")
    return done.stdout


def _text(value: object) -> str:
    return "" if value is None else str(value)


def _describe_cluster(cluster: Json) -> Json:
    described = {key: cluster[key] for key in _CLUSTER_FIELDS if key in cluster}
    if file := cluster.get("certificate-authority"):
        described["certificate-authority-data"] = b64encode(Path(file).read_bytes()).decode()
    extensions = {item["name"]: item.get("extension") for item in cluster.get("extensions", [])}
    return described | {"config": extensions.get(_CONFIG_EXTENSION)}


def _parse_answer(output: bytes, api_version: str) -> Json:
    """No error quotes the output, which may hold a secret."""
    try:
        answer = json.loads(output)
        status, answered_version = answer["status"], answer.get("apiVersion")
        user = {
            "token": status.get("token"),
            "client-certificate-data": _base64(status.get("clientCertificateData")),
            "client-key-data": _base64(status.get("clientKeyData")),
        }
    except (ValueError, KeyError, TypeError, AttributeError):
        raise DriverError("its output is not the JSON of an ExecCredential") from None
    if answered_version != api_version:
        raise DriverError(f"it answers in {quoted(answered_version)}: set exec.apiVersion to that")
    if not (user["token"] or (user["client-certificate-data"] and user["client-key-data"])):
        raise DriverError("it gave neither a token nor a certificate with its key")
    return {key: value for key, value in user.items() if value}


def _base64(text: str | None) -> str:
    return b64encode((text or "").encode()).decode()
