"""How an operator's command finds its cluster, and what it says when it can't."""

import json
import socket
import ssl
import sys

import pytest

from dra_driver.cli.cluster import ask_cluster
from dra_driver.kube import connection, credentials
from dra_driver.kube.resources import PODS
from dra_driver.model.errors import DriverError, InputError
from dra_driver.testing.api_server import Reply
from tests.support.rig import free_port


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    (tmp_path / ".kube").mkdir()
    return tmp_path


@pytest.fixture
def kubeconfig(home, server):
    """Writes a file with one context, whose name is also that of its namespace."""

    def write(name, *, url=None, user=None, current=True, file=None):
        context = {"cluster": name, "user": name, "namespace": name}
        config = {
            "current-context": name if current else "",
            "contexts": [{"name": name, "context": context}],
            "clusters": [{"name": name, "cluster": {"server": url or server.client.url}}],
            "users": [{"name": name, "user": user or {"token": server.token}}],
        }
        path = home / (file or name)
        path.write_text(json.dumps(config))
        return str(path)

    return write


def namespace_reached(kubeconfig=None, context=None):
    async def question(cluster):
        assert await cluster.api.get(PODS, cluster.namespace, "absent") is None
        return cluster.namespace

    return ask_cluster(kubeconfig, context, question)


def refusal(kind, *arguments):
    with pytest.raises(kind) as raised:
        namespace_reached(*arguments)
    assert isinstance(raised.value, InputError) == issubclass(kind, InputError)  # the exit status
    [line] = str(raised.value).splitlines()
    return line


def plugin(program):
    command = {"command": sys.executable, "args": ["-c", program]}
    return {"exec": {"apiVersion": "client.authentication.k8s.io/v1", **command}}


def test_a_named_file_beats_the_one_at_home(kubeconfig):
    kubeconfig("home", file=".kube/config")

    assert namespace_reached() == "home"
    assert namespace_reached(kubeconfig("named")) == "named"


def test_a_list_is_merged_as_kubectl_merges_it(kubeconfig, home):
    (home / "empty").touch()
    files = [f"{home}/absent", f"{home}/empty", "", kubeconfig("idle", current=False)]
    files += [kubeconfig("first"), kubeconfig("second")]

    assert namespace_reached(":".join(files)) == "first"
    assert namespace_reached(":".join(files), "second") == "second"


def test_a_named_file_that_is_missing_never_leads_to_another_cluster(kubeconfig, home):
    kubeconfig("home", file=".kube/config")

    assert "absent can't be used: no such file" in refusal(InputError, f"{home}/absent")


def test_a_pod_uses_its_service_account(server, home, monkeypatch):
    (home / "token").write_text(server.token)
    (home / "namespace").write_text("own\n")
    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT", home)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", server.client.url.rpartition(":")[2])
    plain_http = credentials.Credentials(
        server.client.url, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), f"Bearer {server.token}"
    )
    monkeypatch.setattr(credentials, "_in_cluster", lambda address: plain_http)
    monkeypatch.delenv("POD_NAMESPACE", raising=False)

    assert namespace_reached() == "own"
    monkeypatch.setenv("POD_NAMESPACE", "named")
    assert namespace_reached() == "named"


def test_with_nothing_to_go_by_it_names_the_ways_to_a_cluster():
    assert "pass --kubeconfig, set KUBECONFIG" in refusal(connection.NoClusterError)


def test_an_unknown_context_lists_the_known_ones(kubeconfig):
    line = refusal(InputError, kubeconfig("lab"), "prod")

    assert line.endswith('no context "prod": pass --context with one of ["lab"]')


@pytest.mark.parametrize(
    "content", [b"{", b"[1]", b"# nothing", b"contexts: 3", b"hello", b"\xff\x00"]
)
def test_a_file_that_is_no_kubeconfig_is_bad_configuration(home, content):
    (home / "junk").write_bytes(content)

    line = refusal(InputError, f"{home}/junk")

    assert "junk can't be used" in line
    assert not any(word in line for word in ("TypeError", "Unicode")), line


def test_a_credential_plugin_is_run_once(kubeconfig, server, home):
    answer = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential"}
    answer["status"] = {"token": server.token}
    user = plugin(f"open('{home}/runs', 'a').write('x'); print({json.dumps(answer)!r})")

    assert namespace_reached(kubeconfig("lab", user=user)) == "lab"
    assert (home / "runs").read_text() == "x"


def test_a_credential_plugin_that_fails_is_quoted(kubeconfig, monkeypatch):
    monkeypatch.setattr("os.isatty", lambda _: False)  # at a terminal, it writes there itself
    user = plugin("import sys; sys.exit('the session\\nhas expired')")

    line = refusal(DriverError, kubeconfig("lab", user=user))

    assert line.startswith('the credential plugin of context "lab" failed')
    assert line.endswith("the session has expired")


def test_stale_credentials_ask_for_a_login(kubeconfig):
    assert "log in again" in refusal(DriverError, kubeconfig("lab", user={"token": "stale"}))


def test_a_cluster_that_is_down_is_named(kubeconfig):
    url = f"http://127.0.0.1:{free_port()}"

    line = refusal(DriverError, kubeconfig("a", url=url))

    assert line == f"no answer from the API server {url}: it refused the connection"


def test_a_cluster_that_hangs_is_given_up(kubeconfig, monkeypatch):
    monkeypatch.setattr(connection, "_FIRST_ANSWER", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"

        assert f"{url} within 0.1 s" in refusal(DriverError, kubeconfig("lab", url=url))


def test_a_missing_permission_is_one_line_that_a_terminal_will_not_obey(kubeconfig, server):
    server.intercept = lambda _: Reply(403, {"message": 'User "\x1b[2J\n" cannot get "pods"'})

    assert refusal(DriverError, kubeconfig("lab")) == (
        'User "\\x1b[2J\\n" cannot get "pods" (HTTP 403): '
        "ask the cluster's admin for that permission"
    )
