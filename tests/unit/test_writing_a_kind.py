"""The package in docs/dev/writing-a-kind.md."""

import pytest
import yaml

from dra_driver.model.errors import ClaimError
from dra_driver.testing.node import wait_for
from tests.support.guide import FILES, install_example
from tests.support.installed_kind import run_python
from tests.support.rig import ALONE

SOURCE = "/sys/class/misc/hw_random/rng_current"


@pytest.fixture
def environ(tmp_path):
    return install_example(tmp_path / "site")


def test_its_own_test_passes(environ, tmp_path):
    (tmp_path / "test_rng_kind.py").write_text(FILES["test_rng_kind.py"])

    done = run_python(environ, "-m", "pytest", f"--rootdir={tmp_path}", tmp_path)

    assert "1 passed" in done.stdout, done.stdout


def test_its_chart_values_are_those_on_the_page(environ):
    printed = run_python(environ, "-m", "dra_driver", "chart-values", "rng").stdout

    assert yaml.safe_load(printed) == yaml.safe_load(FILES["rng-values.yaml"])


def test_the_agent_serves_it_and_reports_ill_health(rig, environ):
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
