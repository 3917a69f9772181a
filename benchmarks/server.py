"""A real API server that gives out service accounts, and can tell what each one asked of it."""

import json
import ssl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.client import Client
from dra_driver.kube.credentials import Credentials
from dra_driver.kube.resources import Resource
from tests.contract.real_server import RealServer

ACCOUNTS = Resource("", "serviceaccounts", "v1")
BINDINGS = Resource("rbac.authorization.k8s.io", "clusterrolebindings", "v1")

# The audit log slows a request, so it takes only the accounts of one namespace.
_AUDITED, _UNAUDITED = "kube-public", "default"
_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["ResponseStarted", "ResponseComplete"],
    "rules": [{"level": "Metadata", "userGroups": [f"system:serviceaccounts:{_AUDITED}"]}],
}


@dataclass(frozen=True)
class Request:
    verb: str
    resource: str  # as in RBAC, such as "domains/status"

    @property
    def writes(self) -> bool:
        return self.verb not in ("get", "list", "watch")


class Server:
    def __init__(self, real: RealServer, directory: Path) -> None:
        admin, self._directory = real.client, directory
        self.port = int(admin.url.rpartition(":")[2])
        self._ca, self.write_kubeconfig = admin.ca, admin.write_kubeconfig
        self.admin = admin  # slower than `api`, but it can write a kubeconfig
        self.api = Client(
            Credentials(admin.url, ssl.create_default_context(cafile=admin.ca), admin.token)
        )
        group = {"kind": "Group", "name": "system:serviceaccounts"}
        role = {"kind": "ClusterRole", "name": "cluster-admin"}
        self.api.create(
            BINDINGS, {"metadata": {"name": "benchmarks"}, "subjects": [group], "roleRef": role}
        )

    def account(self, name: str, *, audited: bool) -> Path:
        """A new service account, as a pod has it mounted. Unlike the admin, it is rate limited."""
        namespace = _AUDITED if audited else _UNAUDITED
        made = self.api.create(ACCOUNTS, {"metadata": {"namespace": namespace, "name": name}})
        issued = self.api.call("POST", f"{self.api.path_of(ACCOUNTS, made)}/token", {"spec": {}})
        directory = self._directory / name
        directory.mkdir()
        (directory / "token").write_text(issued["status"]["token"])
        (directory / "ca.crt").symlink_to(self._ca)
        return directory

    def requests(self, account: str) -> list[Request]:
        """All that an audited account has asked so far."""
        *lines, _unfinished = (self._directory / "audit.log").read_text().split("\n")
        user = f'"system:serviceaccount:{_AUDITED}:{account}"'
        return [_request(json.loads(line)) for line in lines if user in line]


def _request(event: dict) -> Request:
    about = event.get("objectRef", {})
    parts = about.get("resource"), about.get("subresource")
    return Request(event["verb"], "/".join(filter(None, parts)))


@contextmanager
def running_server() -> Iterator[Server]:
    with tempfile.TemporaryDirectory(prefix="dra-bench-") as name:
        directory = Path(name)
        (directory / "audit.json").write_text(json.dumps(_POLICY))
        flags = "--audit-policy-file=audit.json", "--audit-log-path=audit.log"
        with RealServer(directory, *flags) as real:
            yield Server(real, directory)
