import hashlib
from functools import partial
from pathlib import Path

import pytest
import yaml

from ..harness.commands import REPOSITORY
from ..harness.lab import Lab
from ..harness.namespace import Namespace, create_namespace
from ..harness.waiting import eventually
from ..test_explain import assert_named, claiming
from ..test_fixes import assert_run, domain
from .guide import SERVER, follow_guide, web_server
from .pods import under_emulation, wait_for_log


@pytest.mark.usefixtures("vm_image")
def test_a_pool_boots_from_artifacts_is_rolled_out_and_leaves_nothing(
    lab: Lab, tmp_path: Path
) -> None:
    follow_guide(lab, tmp_path, partial(under_emulation, nodes=["node-1", "node-2"]))


@pytest.mark.usefixtures("vm_image")
def test_the_readmes_pod_boots_a_guest_with_an_address(namespace: Namespace) -> None:
    manifest = (REPOSITORY / "README.md").read_text().split("```yaml\n")[1].split("```")[0]

    namespace.create(*under_emulation(list(yaml.safe_load_all(manifest)), ["node-1", "node-2"]))

    wait_for_log(namespace, "vm", "inet 203.0.113.2/", "guest: exit 0")


@pytest.mark.slow
def test_explain_says_why_an_artifact_cannot_be_had(lab: Lab, tmp_path: Path) -> None:
    (tmp_path / "pool").mkdir()
    digest = hashlib.sha256(b"disk").hexdigest()
    disk = {"name": "disk", "url": f"http://{SERVER}/pool/disk", "sha256": digest, "size": 4}
    namespace = Namespace(lab.cluster, "pool")  # the only one that the admin's source allows
    create_namespace(lab.cluster, namespace.name, "restricted")
    try:
        with web_server(lab, tmp_path):
            namespace.create(domain("images", artifacts=[disk]))
            for attempt in eventually():  # the namespace's service account comes a moment later
                with attempt:
                    namespace.create(claiming("it", "node-1", "images"))
            assert_named(namespace, {"it": ("artifact-failed", "404")})

            (tmp_path / "pool/disk").write_bytes(b"disk")
            assert_run(namespace, "it")
    finally:
        lab.cluster.kubectl("delete", "namespace", namespace.name)
