"""The manifests are written for resource.k8s.io/v1. This rewrites them as docs/install.md says."""

from copy import deepcopy
from typing import Any

GROUP = "resource.k8s.io"
VERSIONS = ("v1", "v1beta2", "v1beta1")  # best first


def written_for(version: str, manifest: dict[str, Any]) -> dict[str, Any]:
    if manifest.get("apiVersion") != f"{GROUP}/v1":
        return manifest
    older = deepcopy(manifest) | {"apiVersion": f"{GROUP}/{version}"}
    if version != "v1beta1":
        return older
    spec = older["spec"].get("spec", older["spec"])  # a template holds a claim's spec
    if older["kind"] in ("ResourceClaim", "ResourceClaimTemplate"):
        for request in spec["devices"]["requests"]:
            request |= request.pop("exactly", {})
    elif older["kind"] == "ResourceSlice" and "devices" in spec:
        spec["devices"] = [{"name": each.pop("name"), "basic": each} for each in spec["devices"]]
    return older
