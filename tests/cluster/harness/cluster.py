"""A cluster, as kubectl and helm see it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from .commands import run

Object = dict[str, Any]

DRIVER = "dra.hypervisor"
CLASSIC_RESOURCE = "hyperlight.dev/hypervisor"


@dataclass(frozen=True)
class Cluster:
    kubeconfig: Path
    env: Mapping[str, str]
    # Put before kubectl and helm, where they must run in another network.
    prefix: Sequence[str | Path] = ()

    def kubectl(self, *args: str, stdin: str = "") -> str:
        command = [*self.prefix, "kubectl", f"--kubeconfig={self.kubeconfig}", *args]
        return run(command, self.env, stdin)

    def helm(self, *args: str, stdin: str = "") -> str:
        command = [*self.prefix, "helm", f"--kubeconfig={self.kubeconfig}", *args]
        return run(command, self.env, stdin)

    def get(self, *args: str) -> Object:
        found: Object = json.loads(self.kubectl("get", *args, "--output=json"))
        return found

    def items(self, *args: str) -> list[Object]:
        return list(self.get(*args)["items"])

    def send(self, verb: str, body: Object, *args: str) -> str:
        return self.kubectl(verb, "--filename=-", *args, stdin=json.dumps(body))

    def with_token(self, token: str, kubeconfig: Path) -> "Cluster":
        """The same cluster for the bearer of `token` alone, through a new file `kubeconfig`."""
        config = json.loads(self.kubectl("config", "view", "--minify", "--flatten", "-o=json"))
        config["users"][0]["user"] = {"token": token}
        kubeconfig.touch(0o600)
        kubeconfig.write_text(json.dumps(config))
        return replace(self, kubeconfig=kubeconfig)

    @cached_property
    def has_dra(self) -> bool:
        """Whether it serves resource.k8s.io/v1, which the shipped manifests are written in."""
        return "resource.k8s.io/v1" in self.kubectl("api-versions").split()

    def slices(self, node: str) -> list[Object]:
        selector = f"--field-selector=spec.driver={DRIVER},spec.nodeName={node}"
        return self.items("resourceslices", selector)

    def devices(self, node: str, kind: str) -> dict[str, Object]:
        """The attributes of each untainted device of `kind` that `node` publishes, by name."""
        found = {
            device["name"]: {
                name: next(iter(typed.values())) for name, typed in device["attributes"].items()
            }
            for slice_ in self.slices(node)
            for device in slice_["spec"].get("devices") or []
            if not device.get("taints")
        }
        return {name: values for name, values in found.items() if values["kind"] == kind}

    def allocatable(self, node: str, resource: str = CLASSIC_RESOURCE) -> int:
        amount: str = self.get("node", node)["status"]["allocatable"].get(resource, "0")
        return int(amount.replace("k", "000"))
