"""An exclusive kind that follows a script, to test the core apart from any hardware.

Run as a module, it is the real command with this kind in the registry.
"""

import json
import time

from dra_driver.cli import main
from dra_driver.concurrency.signals import ticks
from dra_driver.concurrency.tasks import waiting_for
from dra_driver.kinds.interface import Kind
from dra_driver.kinds.registry import KINDS
from dra_driver.kinds.settings import ExclusiveSettings
from dra_driver.model.devices import ClassicCdi, ClassicResource, Device, Offer, Shared
from dra_driver.model.edits import ClassicAnswer, DeviceNode, Edits, Hook, Mount
from dra_driver.model.errors import DriverError


class ScriptedKind(Kind):
    settings_schema = ExclusiveSettings

    def __init__(self, settings, node):
        self._host = node.host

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


if __name__ == "__main__":
    KINDS["scripted"] = "tests.support.scripted_kind:ScriptedKind"
    main()
