"""A real etcd and kube-apiserver on loopback, with their own credentials and directories."""

import secrets
import shutil
import subprocess

import yaml

from dra_driver.kube.resources import DOMAINS, Resource
from dra_driver.kube.transport import ApiError
from dra_driver.testing.api_client import ApiClient
from dra_driver.testing.node import wait_for
from tests.support.fixtures import REPOSITORY
from tests.support.needs import lacks
from tests.support.rig import free_port

CRDS = Resource("apiextensions.k8s.io", "customresourcedefinitions", "v1")


def succeeds(call):
    try:
        call()
    except (ApiError, OSError):
        return False
    return True


def loose_crd(resource, kind):
    """Another project's resource, with its names and none of its schema."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": resource.version, "served": True, "storage": True, "schema": schema}
    spec = {
        "group": resource.group,
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": resource.plural},
        "versions": [version | {"subresources": {"status": {}}}],
    }
    return {"metadata": {"name": str(resource)}, "spec": spec}


def install_crd(api, crd, resource):
    api.create(CRDS, crd)
    wait_for(f"{resource} to be served", lambda: succeeds(lambda: api.items(resource)))


class RealServer:
    def __init__(self, directory, *flags):
        missing = [name for name in ("etcd", "kube-apiserver", "openssl") if not shutil.which(name)]
        if missing:
            lacks(f"{', '.join(missing)} not on PATH: run `make contract-test`")
        self._directory, self._flags = directory, flags
        self.etcd_url, self._port = f"http://127.0.0.1:{free_port()}", free_port()
        self.client = ApiClient(
            f"https://127.0.0.1:{self._port}", secrets.token_hex(16), directory / "tls.crt"
        )
        self._processes = {}

    def __enter__(self):
        (self._directory / "tokens.csv").write_text(f"{self.client.token},admin,1,system:masters\n")
        certificate = (
            "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout tls.key -out tls.crt"
        )
        command = ["openssl", *certificate.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
        subprocess.run(command, cwd=self._directory, check=True, capture_output=True)
        try:
            self._start_etcd()
            self.start()
            crd = (REPOSITORY / "helm/dra-driver/files/domains.yaml").read_text()
            install_crd(self.client, yaml.safe_load(crd), DOMAINS)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for process in self._processes.values():
            process.kill()
            process.wait()

    def _start_etcd(self):
        self.spawn(
            "etcd",
            "--data-dir=etcd",
            "--unsafe-no-fsync",
            f"--listen-client-urls={self.etcd_url}",
            f"--advertise-client-urls={self.etcd_url}",
            f"--listen-peer-urls=http://127.0.0.1:{free_port()}",
        )

    def back_up(self):
        self._copy_data("etcd", "backup")

    def restore(self):
        """As with a snapshot that is restored with no revision bump, versions go back."""
        self._copy_data("backup", "etcd")

    def _copy_data(self, source, target):
        self.stop()
        self._processes["etcd"].terminate()
        self._processes["etcd"].wait()
        shutil.rmtree(self._directory / target, ignore_errors=True)
        shutil.copytree(self._directory / source, self._directory / target)
        self._start_etcd()
        self.start()

    def start(self, *more_flags):
        self.spawn(
            "kube-apiserver",
            f"--etcd-servers={self.etcd_url}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={self._port}",
            "--service-cluster-ip-range=198.51.100.0/24",
            "--cert-dir=.",
            "--tls-cert-file=tls.crt",
            "--tls-private-key-file=tls.key",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--disable-admission-plugins=ServiceAccount",
            "--service-account-issuer=test",
            "--service-account-key-file=tls.crt",
            "--service-account-signing-key-file=tls.key",
            *self._flags,
            *more_flags,
        )
        wait_for(
            "kube-apiserver", lambda: succeeds(lambda: self.client.call("GET", "/readyz")), 120
        )

    def stop(self):
        self._processes["kube-apiserver"].kill()
        self._processes["kube-apiserver"].wait()

    def pid(self, program):
        return self._processes[program].pid

    def spawn(self, program, *flags):
        """It runs in the server's directory, and ends with the server."""
        with (self._directory / f"{program}.log").open("ab") as log:
            self._processes[program] = subprocess.Popen(
                [program, *flags], cwd=self._directory, stdout=log, stderr=log
            )
