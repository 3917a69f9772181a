"""A kind that was written for release 0.1.0 runs unchanged."""

import sys
from importlib import import_module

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
KINDS["rng"] = "dra_driver.kinds.rng:RngKind"
main()
"""


RELEASED_NAMES = {
    "kinds.interface": "P State Node Grant Kind",
    "kinds.settings": "Serve Slots ClassicCount KindSettings ExclusiveSettings ClaimOnlySettings "
    "EntrySettings",
    "kinds.registry": "KINDS ON_BY_DEFAULT SWITCHES KindConfig load_kind",
    "kinds.roster": "Seen S classic_ids Roster",
    "model.claims": "ObjectRef Result OpaqueConfig Claim",
    "model.devices": "MOST_SLOTS LONGEST_SHARED_NAME Route Version Attribute Shared Device "
    "slot_names device_of_slot ClassicCdi CdiSpec ClassicResource Offer",
    "model.edits": "READ_ONLY WRITABLE DeviceNode Mount Hook Edits merged ClassicAnswer",
    "model.errors": "DriverError InputError ClaimError quoted describe",
    "model.host": "Host",
}


@pytest.mark.parametrize(("module", "names"), RELEASED_NAMES.items(), ids=RELEASED_NAMES)
def test_a_released_module_has_its_names(module, names):
    imported = import_module(f"dra_driver.{module}")

    assert [name for name in names.split() if not hasattr(imported, name)] == []


def test_the_kind_from_that_releases_guide_serves_both_routes_and_reports_ill_health(rig, tmp_path):
    module = (REPOSITORY / "tests/unit/stored/rng-0.1.0.py.txt").read_text()
    (tmp_path / "rng.py").write_text(module)
    rig.program = [sys.executable, "-c", LAUNCHER.format(directory=str(tmp_path))]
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
