"""The nvidiaGpu kind in the test's own process, for what needs no agent around it."""

import yaml

from dra_driver.agent.classic.answers import ClassicAnswers
from dra_driver.agent.host_paths import HostPathCheck
from dra_driver.agent.inventory.catalog import ServedResource
from dra_driver.infra.schema import validate
from dra_driver.infra.state import DriverState
from dra_driver.kinds.nvidia.gpu.config import NvidiaGpuSettings
from dra_driver.kinds.nvidia.gpu.kind import NvidiaGpuKind
from dra_driver.model.claims import Claim, ObjectRef
from dra_driver.model.edits import Edits, merged
from dra_driver.sdk.interface import Grant, Node
from dra_driver.testing.host import SimulatedHost
from tests.support.nvml.driver import FakeDriver

GPU = "nvidia.com/gpu"


def sharing(way="timeSlicing", replicas=2, name=GPU, **keys):
    return {way: {"resources": [{"name": name, "replicas": replicas}], **keys}}


class Bench:
    def __init__(self, directory):
        self.directory = directory
        self.host = SimulatedHost(directory / "host")
        self.host.create()
        self.file, self.cdi_dir = directory / "nvidia.yaml", directory / "cdi"

    def install(self, *gpus, **keys):
        self.driver = FakeDriver(self.host, gpus, **keys)
        return self.driver

    def write(self, file):
        self.file.write_text(file if isinstance(file, str) else yaml.dump(file))

    def start(self, file=None, environ=None, **options):
        if file is not None:
            self.write(file)
            options["configFile"] = str(self.file)
        node = Node(
            name="node",
            host=self.host,
            environ=environ or {},
            state=DriverState(self.directory / "kubelet"),
            classic_dir=self.directory / "kubelet/device-plugins",
            domains=None,
            api=None,
            own=None,
            rescan=lambda: None,
            classic_ids_held=lambda resource: set(),
        )
        self.kind = NvidiaGpuKind(validate(NvidiaGpuSettings, options), node)
        return self.scan()

    def scan(self):
        self.offer = self.kind.scan()
        return self.offer

    @property
    def ids(self):
        return {resource.name: list(resource.ids) for resource in self.offer.classic}

    def entry(self, name=GPU):
        [resource] = (one for one in self.offer.classic if one.name == name)
        devices = {one.name: one for one in self.offer.devices}
        return ServedResource("nvidiaGpu", self.kind, resource, devices)

    def allocate(self, *ids, resource=GPU):
        answers = ClassicAnswers(self.cdi_dir, HostPathCheck(self.host, self.directory / "kubelet"))
        answers.write_specs(self.entry(resource))
        return answers.allocate(self.entry(resource), list(ids))

    def prefer(self, available, size, required=()):
        return list(self.kind.prefer(self.entry().resource, available, required, size))

    def claim_edits(self, uuid):
        [device] = (one for one in self.offer.devices if one.attributes["uuid"] == uuid)
        grant = Grant((device,), Claim(ObjectRef("ci", "claim", "1"), ()))
        return merged([self.kind.edits(device, grant), Edits(env=self.kind.variables(grant))])
