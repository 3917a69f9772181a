"""One kind on a simulated host, in this process: no agent, and no kubelet."""

from dra_driver.agent.config.loading import load_config
from dra_driver.infra.storage.files import as_json
from dra_driver.infra.storage.state import DriverState
from dra_driver.model.edits import Edits, merged
from dra_driver.sdk.interface import Grant, Node
from dra_driver.simulator.host import SimulatedHost

ALONE = {"hypervisor": {"enabled": False}, "domain": {"enabled": False}}


class Bench:
    def __init__(self, root):
        self.root = root
        self.host = SimulatedHost(root / "host")
        self.host.create()
        self.state = DriverState(root / "kubelet")
        self.held_ids = set()  # by classic pods
        self.environ = {}

    def load(self, **kinds):
        file = self.root / "config.yaml"
        file.write_bytes(as_json({"kinds": ALONE | kinds}))
        return load_config(file, {}, self.environ).kinds

    def start(self, **kinds):
        """A new instance of the one kind that is named, as after a restart."""
        [config] = self.load(**kinds).values()
        node = Node(
            name="node",
            host=self.host,
            environ=self.environ,
            state=self.state,
            domains=None,
            api=None,
            own=None,
            rescan=lambda: None,
            classic_ids_held=lambda resource: self.held_ids,
        )
        self.kind = config.kind(config.settings, node)
        return self.scan()

    def scan(self):
        """The devices, by name."""
        self.offer = self.kind.scan()
        return {device.name: device for device in self.offer.devices}

    def edits(self, *ids):
        """What a classic container gets for these ids of the first resource."""
        resource, devices = self.offer.classic[0], {one.name: one for one in self.offer.devices}
        names = dict.fromkeys(resource.ids[one] for one in ids)
        grant = Grant(tuple(devices[name] for name in names), resource=resource.name, ids=ids)
        each = [self.kind.edits(device, grant) for device in grant.devices]
        return merged([*each, Edits(env=self.kind.variables(grant))])
