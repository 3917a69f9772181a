from functools import partial
from pathlib import Path

import pytest

from ..harness.lab import Lab
from .guide import follow_guide
from .pods import under_emulation


@pytest.mark.usefixtures("vm_image")
def test_a_pool_boots_from_artifacts_is_rolled_out_and_leaves_nothing(
    lab: Lab, tmp_path: Path
) -> None:
    follow_guide(lab, tmp_path, partial(under_emulation, nodes=["node-1", "node-2"]))
