"""A lab node's kubelet: further settings, and when it did what."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import yaml

from .cluster import Object
from .lab import Node
from .release import Release
from .waiting import eventually

FOLLOWS_HEALTH = {"featureGates": {"ResourceHealthStatus": True}}
DRA_REGISTRATION = "the kubelet registered dra.hypervisor"


def _file(node: Node, name: str) -> Path:
    return node.var_lib.parent / name


def started_at(node: Node) -> float:
    return _file(node, "kubelet.pid").stat().st_mtime


def restart(release: Release, node: Node) -> None:
    """A pod that came before the plugin's return would wait for the kubelet's retry."""
    before = release.logs(node.name).count(DRA_REGISTRATION)
    node.restart_kubelet()
    for attempt in eventually():
        with attempt:
            assert release.logs(node.name).count(DRA_REGISTRATION) > before


@contextmanager
def configured(release: Release, node: Node, settings: Object) -> Iterator[None]:
    """With more keys in its config file, across reboots too."""
    extra = _file(node, "kubelet-extra.yaml")
    extra.write_text(yaml.safe_dump(settings))
    try:
        restart(release, node)
        yield
    finally:
        extra.unlink()
        restart(release, node)


def wait_until_health_is_stored(node: Node) -> None:
    for attempt in eventually():
        with attempt:
            assert re.search(r"\bHealthy", node.sh(f"cat {node.kubelet_dir}/dra_health_state"))
