"""Finds what the cluster has of ours for one node."""

import re
from contextlib import suppress
from pathlib import Path

from dra_driver.cluster.api import Api, NoDraError
from dra_driver.cluster.resources import NODES, SLICES
from dra_driver.kinds.footprints import DRIVERS, LABELS
from dra_driver.model.names import DRIVER, Json
from dra_driver.storage import files
from dra_driver.storage.state import DriverState


async def slices(api: Api, node: str) -> list[Json]:
    query = {"fieldSelector": f"spec.nodeName={node}"}
    with suppress(NoDraError):
        return [one async for one in api.items(SLICES, query=query) if _is_ours(one)]
    return []


def _is_ours(slice_: Json) -> bool:
    """Under another driver's name, its own plugin has names generated and we number ours."""
    driver, metadata = slice_["spec"]["driver"], slice_["metadata"]
    numbered = re.search(rf"-{re.escape(driver)}-[0-9]+$", metadata["name"])
    return driver == DRIVER or bool(
        driver in DRIVERS and numbered and not metadata.get("generateName")
    )


def marked_labels(kubelet_dir: Path) -> dict[str, str]:
    """The labels that an agent set and never removed, as far as the node's own files tell."""
    marks = {
        label.key: files.read_regular(
            DriverState(kubelet_dir, label.driver).root / label.marker, 64
        )
        for label in LABELS
    }
    return {key: value.decode(errors="replace") for key, value in marks.items() if value}


async def label_removal(api: Api, node: str, marked: dict[str, str]) -> Json | None:
    """The patch that removes those of them which nobody has changed since, if there are any."""
    found = await api.get(NODES, "", node) if marked else None
    if found is None:
        return None
    metadata = found["metadata"]
    ours = dict.fromkeys(key for key, _ in marked.items() & (metadata.get("labels") or {}).items())
    return {"resourceVersion": metadata["resourceVersion"], "labels": ours} if ours else None
