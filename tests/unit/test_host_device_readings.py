"""Only a sysfs reading that a host device can't be served without removes it."""

import errno
import os
from pathlib import Path

import pytest

from dra_driver.testing.host import SerialAdapter, add_pci_function

BY_PATH = {"name": "serial", "paths": ["/dev/ttyUSB*"]}
BY_VENDOR = {"name": "serial", "usb": [{"vendor": "0403"}]}
ERRORS = [errno.EIO, errno.ENODEV, errno.EACCES, errno.EINVAL, errno.ENXIO, errno.EINTR]


@pytest.fixture
def harness(harness):
    SerialAdapter(harness.host, 0, port=1, serial="A1").plug()
    add_pci_function(harness.host, "0000:00:14.0", "pci0000:00", numa_node=1)
    return harness


def fail(monkeypatch, name, code):
    """No ordinary file fails as a sysfs attribute can, so the read itself is made to."""
    read_text = Path.read_text

    def read(path, **options):
        if path.name == name:
            raise OSError(code, os.strerror(code))
        return read_text(path, **options)

    monkeypatch.setattr(Path, "read_text", read)


@pytest.mark.parametrize("code", ERRORS)
@pytest.mark.parametrize(
    ("entry", "name", "attribute"),
    [
        (BY_PATH, "serial", "usbSerial"),
        (BY_PATH, "idVendor", "usbVendor"),
        (BY_PATH, "idProduct", "usbProduct"),
        (BY_PATH, "numa_node", "numaNode"),
        (BY_PATH, "wwid", None),
        (BY_PATH, "partition", None),
        (BY_VENDOR, "serial", "usbSerial"),
        (BY_VENDOR, "idProduct", "usbProduct"),
    ],
)
def test_a_failed_optional_reading_is_logged_once_and_costs_only_its_attribute(
    harness, monkeypatch, caplog, entry, name, attribute, code
):
    [before] = harness.start("hostDevices", [entry]).values()

    with monkeypatch.context() as patch:
        fail(patch, name, code)
        harness.scan()
        logged = list(caplog.messages)
        [during] = harness.scan().values()

    assert (during.name, during.problem) == (before.name, None)
    assert before.attributes.keys() - during.attributes.keys() == {attribute} - {None}
    assert any(f"/{name}: {os.strerror(code)}" in message for message in logged)
    assert caplog.messages == logged
    assert harness.scan() == {before.name: before}


def test_a_device_keeps_its_name_while_its_sysfs_link_cannot_be_followed(harness, caplog):
    [name] = harness.start("hostDevices", [BY_PATH])
    [link] = harness.host.path("/sys/dev/char").iterdir()
    link.unlink()
    link.symlink_to(link.name)

    harness.scan()

    assert {name: d.attributes for name, d in harness.scan().items()} == {
        name: {"path": "/dev/ttyUSB0"}
    }
    assert len(caplog.messages) == 1


@pytest.mark.parametrize(
    ("entry", "name"),
    [
        (BY_VENDOR, "idVendor"),
        (BY_VENDOR, "busnum"),
        (BY_VENDOR, "devnum"),
        (BY_VENDOR | {"usb": [{"vendor": "0403", "serial": "A1"}]}, "serial"),
        (BY_PATH | {"exclude": ["CONSOLE*"]}, "serial"),
    ],
)
def test_a_reading_that_finds_or_excludes_the_device_is_essential(
    harness, monkeypatch, caplog, entry, name
):
    assert harness.start("hostDevices", [entry])

    fail(monkeypatch, name, errno.EIO)

    assert harness.scan() == {}
    assert f"/{name}: " in caplog.text
