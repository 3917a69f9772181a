"""Plays the cluster's other actors, against the stand-in API server or a real one."""

import json
import ssl
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from http.client import HTTPConnection, HTTPSConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from dra_driver.kube.resources import (
    CLAIMS,
    DOMAINS,
    DRA_GROUP,
    DRA_VERSIONS,
    NODES,
    SLICES,
    Resource,
)
from dra_driver.kube.transport import ApiError
from dra_driver.model.names import API_VERSION, DRIVER, Json


@dataclass(frozen=True)
class ApiClient:
    url: str
    token: str
    ca: Path | None = None

    def write_kubeconfig(self, path: Path, user: Json | None = None) -> None:
        cluster = {"server": self.url}
        if self.ca:
            cluster["certificate-authority"] = str(self.ca)
        config = {
            "current-context": "it",
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "clusters": [{"name": "it", "cluster": cluster}],
            "users": [{"name": "it", "user": user or {"token": self.token}}],
        }
        path.write_text(json.dumps({"apiVersion": "v1", "kind": "Config", **config}))

    def call(self, method: str, path: str, body: Json | None = None) -> Json:
        address = self.url.partition("://")[2]
        connection = (
            HTTPSConnection(address, timeout=30, context=self._tls)
            if self.ca
            else HTTPConnection(address, timeout=30)
        )
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": kind}
        try:
            connection.request(method, path, json.dumps(body) if body else None, headers)
            response = connection.getresponse()
            data = response.read()
        finally:
            connection.close()
        answer: Json = json.loads(data) if data.startswith(b"{") else {}
        if response.status >= 300:
            raise ApiError.from_status(answer, response.status)
        return answer

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return ssl.create_default_context(cafile=self.ca)

    @cached_property
    def dra_version(self) -> str:
        served = [entry["version"] for entry in self.call("GET", f"/apis/{DRA_GROUP}")["versions"]]
        return next(version for version in DRA_VERSIONS if version in served)

    def path(self, resource: Resource[Any], namespace: str = "", name: str = "") -> str:
        group = f"apis/{resource.group}" if resource.group else "api"
        scope = f"/namespaces/{namespace}" if namespace else ""
        version = resource.version or self.dra_version
        return f"/{group}/{version}{scope}/{resource.plural}/{name}".removesuffix("/")

    def path_of(self, resource: Resource[Any], item: Json) -> str:
        return self.path(resource, item["metadata"].get("namespace", ""), item["metadata"]["name"])

    def create(self, resource: Resource[Any], body: Json) -> Json:
        return self.call("POST", self.path(resource, body["metadata"].get("namespace", "")), body)

    def get(self, resource: Resource[Any], item: Json) -> Json:
        return self.call("GET", self.path_of(resource, item))

    def items(self, resource: Resource[Any], namespace: str = "", **query: str) -> list[Json]:
        found = self.call("GET", f"{self.path(resource, namespace)}?{urlencode(query)}")
        return list(found["items"])

    def patch(self, resource: Resource[Any], item: Json, changes: Json) -> Json:
        subresource = "/status" if "status" in changes else ""
        return self.call("PATCH", self.path_of(resource, item) + subresource, changes)

    def delete(self, resource: Resource[Any], item: Json) -> None:
        self.call("DELETE", self.path_of(resource, item) + "?gracePeriodSeconds=0")

    def slices(self, node: str, driver: str = DRIVER) -> list[Json]:
        return self.items(SLICES, fieldSelector=f"spec.nodeName={node},spec.driver={driver}")

    def create_node(self, name: str, pods: int = 110) -> Json:
        status = {"allocatable": {"pods": str(pods)}}
        return self.create(NODES, {"metadata": {"name": name}, "status": status})

    def create_domain(self, namespace: str, name: str, **spec: object) -> Json:
        body = {"metadata": {"namespace": namespace, "name": name}, "spec": spec}
        return self.create(DOMAINS, {"apiVersion": API_VERSION, "kind": "Domain", **body})

    def create_claim(
        self, metadata: Json, requests: Sequence[str], opaque: Sequence[Json] = ()
    ) -> Json:
        wanted: Json = {"deviceClassName": DRIVER}
        if self.dra_version != "v1beta1":
            wanted = {"exactly": wanted}
        named = [{"name": name} | wanted for name in requests]
        spec = {
            "devices": {
                "requests": named,
                "config": [{"opaque": parameters} for parameters in opaque],
            }
        }
        return self.create(CLAIMS, {"metadata": metadata, "spec": spec})

    def allocate(
        self,
        claim: Json,
        node: str,
        devices: Mapping[str, str | Sequence[str | Json]],
        configs: Sequence[Json] = (),
        driver: str = DRIVER,
    ) -> Json:
        """Do the scheduler's part: give each request its devices.

        A device is a name or a result's fields. A config is opaque parameters or a whole entry.
        """
        results = [
            {"request": request, "driver": driver, "pool": node}
            | ({"device": device} if isinstance(device, str) else device)
            for request, given in devices.items()
            for device in ([given] if isinstance(given, str) else given)
        ]
        entries = [
            config
            if "opaque" in config
            else {"source": "FromClaim", "opaque": {"driver": driver, "parameters": config}}
            for config in configs
        ]
        allocation = {"devices": {"results": results, "config": entries}}
        return self.patch(CLAIMS, claim, {"status": {"allocation": allocation}})
