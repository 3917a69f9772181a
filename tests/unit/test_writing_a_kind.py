"""The package in docs/dev/writing-a-kind.md, and what releases have promised to such ones."""

from pathlib import Path

import pytest
import yaml

from dra_driver import sdk, testing
from dra_driver.model.errors import ClaimError
from dra_driver.testing.node import wait_for
from tests.support.commands import report
from tests.support.guide import FILES, files_on, install_example
from tests.support.installed_kind import run_python
from tests.support.rig import ALONE

SOURCE = "/sys/class/misc/hw_random/rng_current"
# The guide of a release. It never changes.
RELEASED = files_on(Path(__file__).parent / "stored/writing-a-kind-7ba0ab7.md")
RELEASED_NAMES = """
HOST_DEV HOST_ROOT HOST_SYS READ_ONLY WRITABLE Change Claim ClaimError ClaimOnlySettings
ClassicAnswer ClassicCdi ClassicResource Device DeviceNode DeviceType DriverError Edits
EntrySettings ExclusiveSettings Grant Hook Host HostChangingKind HostPath Kind KindDescription
KindSettings Mount Node Offer Resource Roster Schema Seen Shared Slots State Version WhenSet
slot_names
"""


each_guide = pytest.mark.parametrize("files", [FILES, RELEASED], ids=["today", "7ba0ab7"])


@each_guide
def test_its_own_test_passes(files, tmp_path):
    environ = install_example(tmp_path / "site", files)
    (tmp_path / "test_rng_kind.py").write_text(files["test_rng_kind.py"])

    done = run_python(environ, "-m", "pytest", f"--rootdir={tmp_path}", tmp_path)

    assert "1 passed" in done.stdout, done.stdout


@each_guide
def test_its_chart_values_are_those_on_the_page(files, tmp_path):
    environ = install_example(tmp_path, files)

    printed = run_python(environ, "-m", "dra_driver", "chart-values", "rng").stdout

    assert yaml.safe_load(printed) == yaml.safe_load(files["rng-values.yaml"])


def test_every_released_name_is_still_exported():
    assert set(RELEASED_NAMES.split()) <= {*sdk.__all__} & {*dir(sdk)}
    assert {"Container", "KindHarness", "SimulatedHost"} <= {*testing.__all__} & {*dir(testing)}


def test_doctor_runs_its_check(rig, tmp_path):
    parts = FILES["rng_kind.py"], FILES["Also in rng_kind.py"]
    source = "\n".join([*parts, "RngKind.diagnostics = RngDiagnostics()"])
    environ = install_example(tmp_path / "site", FILES | {"rng_kind.py": source})
    rig.host.write("/sys/class/misc/hw_random/rng_quality", "0\n")
    rig.configure(kinds=ALONE | {"rng": {}})

    checks = report(rig, "doctor", environ=environ, apart=True)["checks"]

    assert [(one["status"], one["fix"]) for one in checks if one["check"] == "rng"] == [
        ("warning", "choose another")
    ]


@each_guide
def test_the_agent_serves_it_and_reports_ill_health(rig, files, tmp_path):
    environ = install_example(tmp_path / "site", files)
    rig.host.add_node("/dev/hwrng")
    rig.host.write(SOURCE, "tpm-rng-0\n")

    rig.run(environ=environ, kinds=ALONE | {"rng": {"readers": 2}})

    rig.wait_for_devices(["rng-0", "rng-1"])
    assert list(rig.run_claim(rig.claim({"rng": "rng-0"})).nodes) == ["/dev/hwrng"]
    classic = rig.classic("example.com/rng")
    rig.host.write(SOURCE, "none\n")
    wait_for("unhealthy ids", lambda: not classic.healthy)
    with pytest.raises(ClaimError, match="it has no source"):
        rig.prepare(rig.claim({"rng": "rng-1"}))
