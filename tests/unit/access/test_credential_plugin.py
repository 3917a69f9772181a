"""An `exec` plugin is run as kubectl runs it."""

import json
import os
import pty
import sys
from base64 import b64decode
from datetime import date

import pytest

from dra_driver.model.errors import DriverError

API_VERSION = "client.authentication.k8s.io/v1"
PLUGIN = """#!{python}
import json, os, sys
seen = dict(arguments=sys.argv[1:], environ=dict(os.environ), cwd=os.getcwd(), tty=os.isatty(0))
json.dump(seen, open({record!r}, "w"))
print({output!r})
"""


@pytest.fixture
def plugin(kubeconfig, tmp_path):
    """Writes a plugin beside the kubeconfig, and gives the user that names it."""
    record = tmp_path / "record.json"

    def write(status=None, *, output=None, **fields):
        answer = {"apiVersion": API_VERSION, "kind": "ExecCredential"}
        output = output or json.dumps(answer | {"status": status or {"token": "issued"}})
        script = kubeconfig.directory / "log in"
        script.write_text(PLUGIN.format(python=sys.executable, record=str(record), output=output))
        script.chmod(0o755)
        usual = {"apiVersion": API_VERSION, "command": "./log in", "interactiveMode": "Never"}
        return {"exec": usual | fields}

    write.seen = lambda: json.loads(record.read_text())
    write.request = lambda: json.loads(write.seen()["environ"]["KUBERNETES_EXEC_INFO"])
    return write


@pytest.fixture
def standard_input():
    """Makes it a terminal, or not."""
    saved, (controller, terminal), null = os.dup(0), pty.openpty(), os.open(os.devnull, os.O_RDONLY)
    yield lambda is_terminal: os.dup2(terminal if is_terminal else null, 0)
    os.dup2(saved, 0)
    for descriptor in (saved, controller, terminal, null):
        os.close(descriptor)


def test_it_gets_its_arguments_and_variables_in_our_directory(
    reach, kubeconfig, plugin, tls_server
):
    variables = [{"name": "PROFILE", "value": "a b"}, {"name": "EMPTY", "value": ""}]

    reach(kubeconfig(user=plugin(args=["--role", "$HOME", "", date(2024, 1, 2)], env=variables)))

    seen = plugin.seen()
    assert (seen["arguments"], seen["cwd"]) == (["--role", "$HOME", "", "2024-01-02"], os.getcwd())
    assert [seen["environ"][name] for name in ("PROFILE", "EMPTY")] == ["a b", ""]
    assert seen["environ"]["HOME"] == os.environ["HOME"]
    assert plugin.request()["spec"] == {"interactive": False}
    assert tls_server.received[-1].headers["Authorization"] == "Bearer issued"


@pytest.mark.parametrize(("token", "authorization"), [("", None), ("too", "Bearer too")])
def test_its_certificate_is_used_with_or_without_a_token(
    reach, kubeconfig, plugin, tls_server, certificates, token, authorization
):
    status = {"token": token, "clientKeyData": (certificates / "alice.key").read_text()}
    status["clientCertificateData"] = (certificates / "alice.crt").read_text()

    reach(kubeconfig(user=plugin(status)))

    request = tls_server.received[-1]
    assert (request.certificate, request.headers["Authorization"]) == ("alice", authorization)


def test_it_is_told_of_the_cluster_on_request(reach, kubeconfig, plugin, tls_server, certificates):
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "lab"}}
    cluster = {"tls-server-name": "api.test", "extensions": [extension]}

    reach(kubeconfig(cluster, plugin(provideClusterInfo=True)))

    told = plugin.request()["spec"]["cluster"]
    assert (
        b64decode(told.pop("certificate-authority-data")) == (certificates / "ca.crt").read_bytes()
    )
    assert told == {
        "server": f"https://{tls_server.address}",
        "tls-server-name": "api.test",
        "config": {"audience": "lab"},
    }


@pytest.mark.parametrize(
    ("mode", "is_terminal", "interactive"),
    [
        ("Never", True, False),
        ("IfAvailable", True, True),
        ("IfAvailable", False, False),
        ("Always", True, True),
    ],
)
def test_it_gets_the_terminal_as_its_mode_says(
    reach, kubeconfig, plugin, standard_input, mode, is_terminal, interactive
):
    standard_input(is_terminal)

    reach(kubeconfig(user=plugin(interactiveMode=mode)))

    assert (plugin.request()["spec"]["interactive"], plugin.seen()["tty"]) == (interactive,) * 2


@pytest.mark.parametrize(
    "login",
    [
        {"token": "written"},
        {"username": "alice", "password": "secret"},
        {"client-certificate": "alice.crt", "client-key": "alice.key"},
    ],
)
def test_it_is_not_run_beside_another_login(reach, kubeconfig, plugin, tls_server, login):
    reach(kubeconfig(user=plugin(output="broken") | login))

    assert tls_server.received


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"interactiveMode": "Always"}, "standard input is not a terminal"),
        ({"command": "no-such-plugin", "installHint": "Ask the help desk."}, "Ask the help desk"),
        ({"apiVersion": f"{API_VERSION}beta1"}, API_VERSION),
        ({"status": {"clientKeyData": "alone"}}, "certificate"),
        ({"output": "Welcome!"}, "(?i)json"),
    ],
)
def test_its_failure_is_named(reach, kubeconfig, plugin, standard_input, tls_server, fields, words):
    standard_input(False)

    with pytest.raises(DriverError, match=words):
        reach(kubeconfig(user=plugin(**fields)))

    assert not tls_server.received
