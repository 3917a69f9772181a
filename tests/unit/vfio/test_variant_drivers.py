"""A variant of vfio-pci counts as VFIO, and `bind` picks the one that the kernel lists."""

import pytest

from dra_driver.kinds.vfio import functions
from dra_driver.model.errors import ClaimError
from tests.support.pci import BUS, Bus

A, NAME = "0000:3b:00.0", "vfio-0000-3b-00-0"
GRACE, GRACE_IDS = "nvgrace_gpu_vfio_pci", "10de:2342"
ALIASES = {
    "v000010DEd*sv*sd*bc03sc*i*": "wider_vfio_pci",
    "v000010DEd00002342sv*sd*bc*sc*i*": GRACE,
    "v00008086d0000E211sv*sd*bc*sc*i*": "xe_vfio_pci",
}


@pytest.fixture
def bus(harness, monkeypatch):
    bus = Bus(harness.host).create()
    monkeypatch.setattr(functions, "write_attribute", bus.write)
    return bus


def start(harness, *, bind=True):
    entry = {"name": "gpu", "addresses": [A], "bind": bind}
    return harness.start("vfio", {"serve": "dra", "devices": [entry]})


@pytest.mark.parametrize("bind", [False, True])
@pytest.mark.parametrize("driver", [GRACE, "vfio-pci"])
def test_a_function_on_a_vfio_driver_is_offered_and_left_on_it(bus, harness, driver, bind):
    bus.add(A, 7, driver, ids=GRACE_IDS, driver_override=driver)
    bus.add_variants(ALIASES)
    bus.host.write(f"{BUS}/drivers/{driver}/refuses-{A}", "")  # so that any move would fail
    start(harness, bind=bind)
    claim = harness.claim(NAME)

    assert "/dev/vfio/7" in harness.prepare(claim).nodes
    assert bus.state(A) == (driver, driver)
    harness.unprepare(claim)
    assert bus.state(A) == (driver, driver)


def test_a_driver_of_any_name_counts_if_it_has_made_a_vfio_device(bus, harness):
    bus.add(A, 7, "vendors_own")
    assert not start(harness, bind=False)

    bus.add_child(A, "vfio-dev", "vfio-dev/vfio0", dev="511:0")

    assert NAME in harness.scan()


@pytest.mark.parametrize("modules", ["/lib/modules", "/proc/1/root/lib/modules"])
@pytest.mark.parametrize(
    ("ids", "driver"),
    [(GRACE_IDS, GRACE), ("8086:e211", "xe-vfio-pci"), ("8086:10d3", "vfio-pci")],
)
def test_bind_picks_the_narrowest_match_and_undoes_that(bus, harness, modules, ids, driver):
    bus.add(A, 7, "its_own", ids=ids)
    bus.add_variants(ALIASES, modules)
    bus.load(driver)
    start(harness)
    claim = harness.claim(NAME)

    assert "/dev/vfio/7" in harness.prepare(claim).nodes
    assert bus.state(A) == (driver, driver)
    harness.unprepare(claim)
    assert bus.state(A) == ("its_own", "(null)")


def test_a_function_is_withheld_until_its_variant_is_installed_and_loaded(bus, harness):
    bus.add(A, 7, "nvidia", ids=GRACE_IDS)
    bus.add_variants({})
    assert NAME in start(harness)

    bus.add_variants(ALIASES)

    assert not harness.scan()
    assert f"no {GRACE} driver, which {A} needs: load" in harness.offer.withheld[NAME]
    bus.load(GRACE)
    assert NAME in harness.scan()


def test_a_function_goes_back_if_its_variant_refuses_it(bus, harness):
    bus.add(A, 7, "nvidia", ids=GRACE_IDS)
    bus.add_variants(ALIASES)
    bus.host.write(f"{BUS}/drivers/{GRACE}/refuses-{A}", "")
    start(harness)

    with pytest.raises(ClaimError, match=f"{GRACE} did not take {A}"):
        harness.prepare(harness.claim(NAME))

    assert bus.state(A) == ("nvidia", "(null)")
