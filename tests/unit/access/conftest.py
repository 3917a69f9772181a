"""With KUBECTL set to a kubectl binary, each test that takes `reach` also runs against it."""

import os
import shutil
import subprocess

import pytest
import yaml

from dra_driver.cli.cluster import ask_cluster
from dra_driver.model.errors import DriverError
from tests.support.gateways import issue_certificate, recording_server

KUBECTL = os.environ.get("KUBECTL")


@pytest.fixture(autouse=True)
def _own_environment(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.upper().endswith("_PROXY")]:
        monkeypatch.delenv(name)
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl, to issue certificates")
    directory = tmp_path_factory.mktemp("certificates")
    issue_certificate(directory, "ca")
    issue_certificate(directory, "server", issuer="ca", names="IP:127.0.0.1,DNS:api.test")
    issue_certificate(directory, "alice", issuer="ca")
    issue_certificate(directory, "other-ca")
    # From Python 3.13, the library that renews an OIDC token wants certificates to state their use.
    issue_certificate(directory, "oidc-ca", usage="keyCertSign")
    usage = "digitalSignature,keyCertSign"
    issue_certificate(directory, "oidc", issuer="oidc-ca", names="IP:127.0.0.1", usage=usage)
    return directory


@pytest.fixture
def tls_server(certificates):
    with recording_server(certificates / "server.crt") as server:
        yield server


@pytest.fixture
def kubeconfig(tmp_path, certificates, tls_server):
    """Writes a file for `tls_server`, beside copies of the certificates."""
    directory = shutil.copytree(certificates, tmp_path / "kube")

    def write(cluster=None, user=None):
        usual = {"server": f"https://{tls_server.address}", "certificate-authority": "ca.crt"}
        config = {
            "current-context": "lab",
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
            "clusters": [{"name": "lab", "cluster": usual | (cluster or {})}],
            "users": [{"name": "lab", "user": user or {"token": "secret"}}],
        }
        (directory / "config").write_text(yaml.safe_dump(config))
        return directory / "config"

    write.directory = directory
    return write


@pytest.fixture
def visit():
    async def version(cluster):
        return cluster.version

    return lambda kubeconfig: ask_cluster(str(kubeconfig), None, version)


@pytest.fixture(params=["dra-driver", "kubectl"] if KUBECTL else ["dra-driver"])
def reach(request, visit):
    """Asks the kubeconfig's cluster for its version, or raises a DriverError."""

    def with_kubectl(kubeconfig):
        environ = os.environ | {"KUBECONFIG": str(kubeconfig)}
        command = [KUBECTL, "version"]
        done = subprocess.run(command, env=environ, text=True, capture_output=True)
        if done.returncode:
            raise DriverError(done.stderr)

    return with_kubectl if request.param == "kubectl" else visit
