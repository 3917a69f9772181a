"""Exclusive kinds that follow a script, to test the core apart from any hardware.

Run as a module, it is the real command with these kinds in the registry.
"""

import json
import sys
import time
from pathlib import Path

from dra_driver.cli import main
from dra_driver.infra import files
from dra_driver.infra.signals import ticks
from dra_driver.infra.tasks import waiting_for
from dra_driver.kinds import registry
from dra_driver.model.devices import ClassicCdi, ClassicResource, Device, Offer, Shared
from dra_driver.model.edits import ClassicAnswer, DeviceNode, Edits, Hook, Mount
from dra_driver.model.errors import DriverError
from dra_driver.sdk.interface import HostChangingKind, Kind
from dra_driver.sdk.settings import ExclusiveSettings

KINDS = {
    "scripted": "tests.support.scripted_kind:ScriptedKind",
    "binding": "tests.support.scripted_kind:BindingKind",
}
PROGRAM = ["env", f"PYTHONPATH={Path(__file__).parents[2]}", sys.executable, "-m", __name__]


class ScriptedKind(Kind):
    settings_schema = ExclusiveSettings

    def __init__(self, settings, node):
        self._host, self._state = node.host, node.state

    def _script(self):
        return json.loads(self._host.read("/script.json"))

    def scan(self):
        while (script := self._script()).get("scan") == "hang":
            time.sleep(0.02)
        if script.get("scan") == "fail":
            raise DriverError(script.get("reason", "the bus is on fire"))
        names = [f"card-{n}" for n in range(script["cards"])]
        shared = Shared(2) if script.get("shared") else None
        numa_node = script.get("numa_node")
        devices = tuple(Device(name, "card", shared=shared, numa_node=numa_node) for name in names)
        if "classic" not in script:
            return Offer(devices)
        ids = {name: name for name in names}
        cdi = ClassicCdi("example.com/card", "cards.json") if "cdi" in script else None
        return Offer(devices, (ClassicResource(script["classic"], "cards.sock", ids, cdi),))

    def edits(self, device, grant):
        script = self._script()
        paths = script.get("paths", {}).get(device.name, {})
        return Edits(
            nodes=tuple(DeviceNode(path) for path in paths.get("nodes", ())),
            mounts=tuple(Mount(path, path) for path in paths.get("mounts", ())),
            hooks=tuple(Hook("createContainer", path) for path in paths.get("hooks", ())),
            env={device.name.upper().replace("-", "_"): script.get("value", "1")},
        )

    def answer(self, grant, usual):
        if self._script().get("cdi") == "alone":
            return ClassicAnswer(Edits(), usual.cdi_devices)
        return usual

    async def prepare(self, grant):
        with waiting_for(lambda: "the card to warm up"):
            async for _ in ticks(every=0.02):
                if self._script().get("prepare") != "wait":
                    break
        return {}

    async def unprepare(self, claim_uid):
        if self._script().get("unprepare") == "fail":
            raise DriverError("the card is still warm")
        holds = self._state.holds.held_by(claim_uid)
        with self._host.path("/unprepared").open("a") as calls:
            print(claim_uid, *holds, file=calls)


class BindingKind(ScriptedKind, HostChangingKind):
    """Moves a card from the driver that /bus/<card> names to `guest`, by way of `none`."""

    def _bind(self, card, driver):
        files.replace(self._host.path(f"/bus/{card}"), driver.encode(), durable=True)

    def _obey(self, step):
        while self._script().get(step) == "hang":
            time.sleep(0.02)
        if self._script().get(step) == "fail":
            raise DriverError(f"the bus refuses to {step}")

    def plan_change(self, grant):
        return {card.name: self._host.read(f"/bus/{card.name}") for card in grant.devices}

    def apply_change(self, grant, change):
        for card in change:
            self._bind(card, "none")
            self._obey("apply")
            self._bind(card, "guest")

    def undo_change(self, change):
        for card, driver in change.items():
            self._bind(card, "none")
            self._obey("undo")
            self._bind(card, driver)


def register():
    registry.KINDS.update(KINDS)


if __name__ == "__main__":
    register()
    main()
