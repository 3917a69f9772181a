"""Finds what the cluster has of ours for one node."""

import re
from contextlib import suppress
from pathlib import Path

from dra_driver.infra import files
from dra_driver.infra.state import DriverState
from dra_driver.kube.api import Api, NoDraError
from dra_driver.kube.untyped import NODES, SLICES
from dra_driver.model.names import DRIVER, Json
from dra_driver.tools.clear_node.footprints import footprint

_MAX_LABEL_VALUE_LENGTH = 63


async def slices(api: Api, node: str) -> list[Json]:
    query = {"fieldSelector": f"spec.nodeName={node}"}
    with suppress(NoDraError):
        return [
            resource_slice
            async for resource_slice in api.items(SLICES, query=query)
            if _is_ours(resource_slice)
        ]
    return []


def _is_ours(slice_: Json) -> bool:
    """Under another driver's name, we number our slices and its own plugin uses generateName."""
    driver, metadata = slice_["spec"]["driver"], slice_["metadata"]
    if driver == DRIVER:
        return True
    numbered = re.search(rf"-{re.escape(driver)}-[0-9]+$", metadata["name"]) is not None
    return driver in footprint().drivers and numbered and not metadata.get("generateName")


def marked_labels(kubelet_dir: Path) -> dict[str, str]:
    """The labels that an agent set and never removed, as far as the node's own files tell."""
    marked = {}
    for label, driver in footprint().node_labels.items():
        marker = DriverState(kubelet_dir, driver).root / label.marker_file
        if value := files.read_regular(marker, _MAX_LABEL_VALUE_LENGTH + 1):
            marked[label.key] = value.decode(errors="replace")
    return marked


async def label_removal(api: Api, node: str, marked: dict[str, str]) -> Json | None:
    """The metadata patch that removes each marked label that still has our value, if any has."""
    found = await api.get(NODES, "", node) if marked else None
    if found is None:
        return None
    metadata = found["metadata"]
    labels = metadata.get("labels") or {}
    removed = {key: None for key, value in marked.items() if labels.get(key) == value}
    return {"resourceVersion": metadata["resourceVersion"], "labels": removed} if removed else None
