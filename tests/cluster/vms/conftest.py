from collections.abc import Iterator

import pytest

from ..harness.lab import Lab, Node
from ..harness.release import Release
from .pods import vm_pools, wait_for_slots


@pytest.fixture(scope="package", autouse=True)
def vm_kinds(dra: None, kvm: None, lab: Lab, release: Release) -> Iterator[None]:
    with release.upgraded(vm_pools(release)):
        release.wait_until_rolled_out()
        for name in ("node-1", "node-2"):
            wait_for_slots(lab.cluster, name, "tap")
        yield


@pytest.fixture(scope="package")
def vm_image(lab: Lab) -> None:
    for name in ("node-1", "node-2"):
        lab.nodes[name].sh(f"ctr -n k8s.io images import {lab.archive('vm-image')}")


@pytest.fixture(scope="module")
def emulated(lab: Lab) -> Iterator[Node]:
    with lab.emulated_node("node-8", "base-image", "vm-image", "hyperlight-image") as node:
        wait_for_slots(lab.cluster, node.name, "hypervisor", "tap", seconds=600)
        yield node
