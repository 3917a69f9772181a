"""The example in docs/writing-a-kind.md, as it stands on the page."""

import re
import sys

import pytest

from dra_driver.model.errors import ClaimError
from dra_driver.simulator.node import wait_for
from tests.support.fixtures import REPOSITORY

SOURCE = "/sys/class/misc/hw_random/rng_current"
LAUNCHER = """
from dra_driver import kinds
from dra_driver.cli import main
from dra_driver.kinds.registry import KINDS

kinds.__path__.append({directory!r})
KINDS.update({{{line}}})
main()
"""


def test_the_example_kind_serves_both_routes_and_reports_ill_health(rig, tmp_path):
    page = (REPOSITORY / "docs/writing-a-kind.md").read_text()
    module, line = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    (tmp_path / "rng.py").write_text(module)
    rig.program = [sys.executable, "-c", LAUNCHER.format(directory=str(tmp_path), line=line)]
    rig.host.add_node("/dev/hwrng")
    rig.host.write(SOURCE, "tpm-rng-0\n")
    off = {"enabled": False}

    rig.run(kinds={"rng": {"readers": 2}, "hypervisor": off, "domain": off})

    published = rig.wait_for_devices(["rng-0", "rng-1"])
    assert published["rng-0"]["attributes"]["source"] == {"string": "tpm-rng-0"}
    container = rig.run_claim(rig.claim({"random": "rng-0"}))
    assert container.nodes["/dev/hwrng"]["permissions"] == "r"
    assert container.env == {"RNG_SOURCE": "tpm-rng-0"}
    classic = rig.classic("example.com/rng")
    assert classic.allocate(["rng-1"])[0].devices[0].host_path == "/dev/hwrng"

    rig.host.write(SOURCE, "none\n")

    wait_for("unhealthy ids", lambda: not classic.healthy)
    with pytest.raises(ClaimError, match="it has no source"):
        rig.prepare(rig.claim({"random": "rng-1"}))
