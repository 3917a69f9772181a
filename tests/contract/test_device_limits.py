"""A Device accepts what the real API server does, so that none can spoil a slice."""

from unittest import mock

import pytest

from dra_driver.agent.dra.slices import SliceFeatures, device_lists
from dra_driver.kube.resources import SLICES
from dra_driver.model.errors import DriverError
from dra_driver.model.names import DRIVER
from dra_driver.sdk import Device, Version

NAMES = [
    *("serial", "_1", "1st", "serial-number", "serial.number", "", "é", "a" * 32, "a" * 33),
    *("a.io/b", "A.io/b", "a_b.io/c", "a.io/", "/b", "a.io/b-c", "a" * 63 + "/b", "a" * 64 + "/b"),
]
VALUES = [
    *("", "é" * 32, "é" * 33, True, -(2**63), 2**63 - 1, 2**63, -(2**63) - 1),
    *(Version(0), Version(-1), Version(*[2**63 - 1] * 3)),
]
FIELDS = [
    *({"name": name} for name in ("a" * 63, "a" * 64, "Card", "card_0", "card.0", "0")),
    *({"attributes": {name: 1}} for name in NAMES),
    *({"capacity": {name: 1}} for name in NAMES),
    *({"attributes": {"value": value}} for value in VALUES),
    {"attributes": {f"a{n}": n for n in range(30)}, "numa_node": 0},
    {"attributes": {f"a{n}": n for n in range(16)}, "capacity": {f"c{n}": n for n in range(16)}},
]


def is_accepted(attempt):
    try:
        attempt()
    except DriverError:
        return False
    return True


@pytest.mark.parametrize("fields", FIELDS, ids=lambda fields: ascii(fields)[:60])
def test_a_device_is_refused_exactly_if_its_slice_would_be(api, fields):
    fields = {"name": "card", "kind": "card"} | fields
    with mock.patch.object(Device, "__post_init__"):
        [devices] = device_lists([Device(**fields)], SliceFeatures())
    pool = {"name": "node", "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": DRIVER, "nodeName": "node", "pool": pool, "devices": devices}
    body = {"metadata": {"name": "limits"}, "spec": spec}

    by_server = is_accepted(lambda: api.call("POST", f"{api.path(SLICES, '')}?dryRun=All", body))

    assert is_accepted(lambda: Device(**fields)) == by_server
