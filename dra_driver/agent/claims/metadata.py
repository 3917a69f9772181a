"""Kubernetes' device metadata files (KEP-5304), in which a container finds its claim's devices."""

import json
from collections.abc import Mapping
from pathlib import Path

from dra_driver.infra import files
from dra_driver.model.claims import Claim
from dra_driver.model.devices import NUMA_NODE, Device, typed_attribute
from dra_driver.model.edits import Mount
from dra_driver.model.names import Json

_CONTAINER_DIRECTORY = "/var/run/kubernetes.io/dra-device-attributes"
_VERSIONS = ("v1beta1", "v1alpha1")  # newest first: a reader takes the first that it knows


def write_metadata(
    claim_directory: Path, driver: str, claim: Claim, devices: Mapping[int, Device]
) -> dict[int, Mount]:
    """Write a file for each request. The devices and the mounts go by position in the results."""
    positions: dict[str, list[int]] = {}
    for position in sorted(devices):
        positions.setdefault(claim.results[position].main_request, []).append(position)
    folder = f"resourceclaims/{claim.ref.name}"
    if claim.pod_claim_name:
        folder = f"resourceclaimtemplates/{claim.pod_claim_name}"
    mounts: dict[int, Mount] = {}
    for request, own in positions.items():
        # No Domain's folder can have this name, since a Domain's has no underscore.
        path = claim_directory / "_metadata" / f"{request}.json"
        files.replace(path, _render(driver, claim, {each: devices[each] for each in own}))
        target = f"{_CONTAINER_DIRECTORY}/{folder}/{request}/{driver}-metadata.json"
        mounts |= dict.fromkeys(own, Mount(str(path), target))
    return mounts


def _render(driver: str, claim: Claim, devices: Mapping[int, Device]) -> bytes:
    ref, results = claim.ref, [claim.results[position] for position in devices]
    listed = [
        {"driver": driver, "pool": result.pool, "name": result.device, "attributes": attributes}
        for result, attributes in zip(results, map(_attributes, devices.values()), strict=True)
    ]
    body = {
        "kind": "DeviceMetadata",
        "metadata": {"name": ref.name, "namespace": ref.namespace, "uid": ref.uid, "generation": 1},
        **({"podClaimName": claim.pod_claim_name} if claim.pod_claim_name else {}),
        "requests": [{"name": results[0].request, "devices": listed}],
    }
    documents = ({"apiVersion": f"metadata.resource.k8s.io/{each}", **body} for each in _VERSIONS)
    return "".join(f"{json.dumps(document, indent=2)}\n" for document in documents).encode()


def _attributes(device: Device) -> Json:
    numa_node = {} if device.numa_node is None else {NUMA_NODE: device.numa_node}
    attributes = {"kind": device.kind, **device.attributes, **numa_node}
    return {name: typed_attribute(value) for name, value in attributes.items()}
