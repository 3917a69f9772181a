"""A Prepare's work does not grow with the number of virtual functions."""

import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from dra_driver.kinds.vfio import functions
from dra_driver.kinds.vfio.kind import VfioKind
from dra_driver.testing.harness import KindHarness
from dra_driver.testing.node import wait_for
from tests.support.pci import NIC, Bus
from tests.unit.vfio.test_agent import NAME, ON_VFIO, A, kinds


def add_functions(bus, count):
    """Return their devices' names. Each is a NIC with an idle interface."""
    addresses = [f"0000:3b:{number // 8:02x}.{number % 8}" for number in range(count)]
    for number, address in enumerate(addresses):
        bus.add(address, number, "iavf", kind=NIC)
        bus.add_child(address, "net", f"net/spare{number}", flags="0x1002")
    return [f"vfio-{address.replace(':', '-').replace('.', '-')}" for address in addresses]


def count_calls(patch, owner, *names):
    calls = Counter()

    def counting(name, real):
        def call(*arguments, **options):
            calls[name] += 1
            return real(*arguments, **options)

        return call

    for name in names:
        patch.setattr(owner, name, counting(name, getattr(owner, name)))
    return calls


def test_a_claim_looks_at_as_many_files_among_256_functions_as_among_16():
    def looks(count):
        with KindHarness() as harness, pytest.MonkeyPatch.context() as patch:
            bus = Bus(harness.host).create()
            patch.setattr(functions, "write_attribute", bus.write)
            first, second, *_ = add_functions(bus, count)
            harness.start("vfio", kinds(bind=True)["vfio"])
            harness.prepare(harness.claim(first))  # whatever happens only once
            claim = harness.claim(second)
            reads = count_calls(patch, functions.Function, "_read")
            calls = count_calls(patch, os, "stat", "lstat", "readlink", "listdir", "scandir")
            harness.prepare(claim)
            harness.unprepare(claim)
            return reads + calls

    few = looks(16)

    assert few["_read"] > 0
    assert looks(256) == few


def test_a_burst_of_claims_causes_no_scan(bus, rig, monkeypatch):
    names = add_functions(bus, 256)
    rig.run(kinds=kinds(bind=True), rescanInterval="1h")
    rig.wait_for_devices(names)
    rig.wait_until_ready()
    claims = [rig.claim({"nic": name}) for name in names[:32]]
    scans = count_calls(monkeypatch, VfioKind, "scan")

    with ThreadPoolExecutor(len(claims)) as pool:
        list(pool.map(rig.prepare, claims))
        assert bus.state(A) == ON_VFIO
        list(pool.map(rig.unprepare, claims))

    assert (bus.state(A), scans["scan"]) == (("iavf", "(null)"), 0)


def test_a_scan_that_met_a_function_halfway_back_is_made_again(bus, rig, monkeypatch):
    add_functions(bus, 1)
    rig.run(kinds=kinds(bind=True), rescanInterval="1h")
    rig.prepare(claim := rig.claim({"nic": NAME}))

    def write(path, text):
        bus.write(path, text)
        if path.name == "bind":  # the driver has the function, and has yet to make its interface
            bus.host.remove("/sys/class/net/spare0")
            rig.reload(kinds=kinds(bind=True), rescanInterval="1h")
            rig.agent.wait_for_log("has no interface")
            bus.add_child(A, "net", "net/spare0", flags="0x1002")

    monkeypatch.setattr(functions, "write_attribute", write)
    rig.unprepare(claim)

    wait_for("a second scan", lambda: rig.agent.log.count("1 of 1 devices healthy") == 2)
