"""A kind in a package of its own, laid out as pip installs one."""

import os
import subprocess
import sys

SOURCE = '''
from dra_driver.sdk import (
    HOST_DEV, ClassicResource, Device, DeviceType, Edits, HostPath, Kind, KindDescription,
    KindSettings, Offer, Resource, Schema, Slots, WhenSet,
)
from dra_driver.sdk.diagnosis import Advice, Check, Diagnostics, Leftover, ok


class Board(Schema):
    name: str
    """What it is called."""
    classic_name: str | None = None
    """Its extended resource."""
    reset: bool = False
    """Reset it between pods."""


class FpgaSettings(KindSettings):
    regions: Slots = 1
    """How many it has."""
    boards: tuple[Board, ...] = ()
    """Boards with names of their own."""


async def check_regions(node):
    return [ok(f"{node.settings.regions} regions are programmed")]


class FpgaDiagnostics(Diagnostics):
    checks = (Check("bitstreams", on_node=check_regions),)
    causes = {"no-bitstream": "The board has no bitstream."}

    def not_started(self, container, error, settings):
        if "no bitstream" in error:
            return Advice("load one", f"{container.name} has no bitstream", "no-bitstream")

    def leftovers(self, state):
        return [Leftover("bitstream", "the bitstream", "/opt/fpga/default.bit")]


class FpgaKind(Kind):
    settings_schema = FpgaSettings
    diagnostics = FpgaDiagnostics()
    rights = ((Resource("example.com", "bitstreams", "v1"), "get"),)
    description = KindDescription(
        device_types=[
            DeviceType({"kind": "fpga"}, device_class="fpga.example.com", classic_name="a.io/fpga")
        ],
        when_set=[
            WhenSet(
                "boards.reset", host_paths=[HostPath("sys", "/sys", writable=True)], privileged=True
            ),
            WhenSet(
                "boards.classicName",
                device_types=[
                    DeviceType({"kind": "fpga", "name": "{name}"}, classic_name="{classicName}")
                ],
            ),
        ],
        host_paths=[HOST_DEV],
        classic_sockets=["fpga.sock"],
    )

    def __init__(self, settings, node):
        self._names = [f"fpga-{number}" for number in range(settings.regions)]

    def scan(self):
        devices = tuple(Device(name, "fpga", {}) for name in self._names)
        ids = {name: name for name in self._names}
        return Offer(devices, (ClassicResource("a.io/fpga", "fpga.sock", ids),))

    def edits(self, device, grant):
        return Edits(env={"FPGA": device.name})
'''


def install(site, package="acme", source=SOURCE, entries="fpga = {package}:FpgaKind"):
    """Put a package in the directory `site`, and return the variable that makes Python find it."""
    info = site / f"{package}-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
    listed = entries.format(package=package)
    (info / "entry_points.txt").write_text(f"[dra_driver.kinds]\n{listed}\n")
    (site / f"{package}.py").write_text(source)
    return {"PYTHONPATH": str(site)}


def run_python(environ, *arguments):
    environ = {"PATH": os.environ["PATH"], **environ}
    done = subprocess.run([sys.executable, *arguments], env=environ, text=True, capture_output=True)
    assert "Traceback" not in done.stderr, done.stderr
    return done
