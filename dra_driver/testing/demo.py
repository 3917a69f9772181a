"""The real agent, over real sockets, against the stand-in kubelet and API server."""

import json
import textwrap
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml

from dra_driver.kinds.hypervisor import HYPERLIGHT, judge
from dra_driver.kube.resources import CLAIMS, DOMAINS
from dra_driver.model.errors import DriverError
from dra_driver.model.host import Host
from dra_driver.model.names import API_VERSION, Json
from dra_driver.testing.api_client import ApiClient
from dra_driver.testing.api_server import ApiServer
from dra_driver.testing.node import Process, SimulatedNode, wait_for

Say = Callable[[str], None]


def start_stand_ins(stack: ExitStack, say: Say) -> tuple[SimulatedNode, ApiClient]:
    server = stack.enter_context(ApiServer())
    node = stack.enter_context(closing(SimulatedNode("demo-node", server.client)))
    server.client.create_node(node.name)
    node.kubelet.start()
    say(f"The agent is real. The kubelet and the API server are stand-ins, in {node.root}.")
    return node, server.client


@contextmanager
def running_agent(node: SimulatedNode, say: Say, *flags: str) -> Iterator[Process]:
    """A failure within comes with the agent's log."""
    agent = node.start_agent(*flags)
    try:
        yield agent
    except DriverError as error:
        raise DriverError(f"{error}. The agent's log:\n{agent.log}") from None
    say(f"\nThe agent stopped with status {agent.stop()}. Nothing is left on this machine.")


def show(say: Say, title: str, *details: object) -> None:
    say(f"\n== {title}")
    for detail in details:
        text = detail if isinstance(detail, str) else yaml.safe_dump(detail, sort_keys=False)
        say(textwrap.indent(text.rstrip(), "   "))


def devices_of(slices: list[Json]) -> list[Json]:
    return [device for resource_slice in slices for device in resource_slice["spec"]["devices"]]


def whole_pool(api: ApiClient, node: str) -> list[Json]:
    """The node's slices, or none while some are still to be published."""
    found = api.slices(node)
    whole = found and len(found) == found[0]["spec"]["pool"]["resourceSliceCount"]
    return found if whole else []


def run_demo(say: Say) -> None:
    with ExitStack() as stack:
        node, api = start_stand_ins(stack, say)
        with running_agent(node, say, f"--host-root={_choose_host(node, say)}"):
            Demo(node, api, say).play()


def _choose_host(node: SimulatedNode, say: Say) -> Path:
    machine = Host(Path("/"))
    present = [name for name in ("mshv", "kvm") if machine.exists(f"/dev/{name}")]
    if present and not judge(machine, present[0]).problem:
        say(f"Using this machine's /dev/{present[0]}. No guest is run.")
        node.runtime_host = machine
        return machine.root
    say("This machine has no working hypervisor, so /dev/kvm is simulated.")
    node.host.add_hypervisor()
    return node.host.root


@dataclass(frozen=True)
class Demo:
    node: SimulatedNode
    api: ApiClient
    say: Say

    def play(self) -> None:
        hypervisor = self._publish()
        domain = self.api.create_domain(
            "ci", "lab", settings={"snapshot": "v7"}, files={"vmm.toml": "vcpus = 2\n"}
        )
        claim, directory = self._prepare(hypervisor)
        self._edit(domain, directory)
        self._allocate_classic()
        self._clean_up(claim, domain)

    def _publish(self) -> str:
        slices = wait_for("the slices", lambda: whole_pool(self.api, self.node.name))
        devices = devices_of(slices)
        kinds = Counter(device["attributes"]["kind"]["string"] for device in devices)
        counts = " and ".join(f"{count} {kind} slots" for kind, count in kinds.items())
        show(
            self.say,
            "The agent registers with the kubelet and publishes its ResourceSlices",
            f"{len(slices)} slices hold {counts}. The first device:",
            devices[0],
        )
        return str(devices[0]["name"])

    def _prepare(self, hypervisor: str) -> tuple[Json, Path]:
        devices = {"hypervisor": hypervisor, "domain": "domain-0"}
        config = {"apiVersion": API_VERSION, "kind": "DomainConfig", "domain": "lab"}
        claim = self.api.create_claim({"namespace": "ci", "name": "sandbox"}, list(devices))
        self.api.allocate(claim, self.node.name, devices, [config])
        ids = self.node.prepare(claim)
        show(self.say, 'A claim for the hypervisor and the Domain "lab" is prepared', *ids)
        spec = next(self.node.cdi_dir.glob(f"*{claim['metadata']['uid']}*"))
        show(self.say, f"Its CDI spec, {spec.name}", json.loads(spec.read_text()))
        directory = self.node.container(ids).mounted("/run/domains/lab")
        names = ("settings.json", "files/vmm.toml", "identity.json", "peers.json")
        show(
            self.say,
            "Its config directory, which the pod sees at /run/domains/lab",
            *(f"{name}: {_one_line(directory / name)}" for name in names),
        )
        return claim, directory

    def _edit(self, domain: Json, directory: Path) -> None:
        settings = directory / "settings.json"
        before = settings.read_text()
        self.api.patch(DOMAINS, domain, {"spec": {"settings": {"snapshot": "v8"}}})
        wait_for("the edit", lambda: settings.read_text() != before)
        show(
            self.say,
            "An edit to the Domain reaches the pod",
            f"settings.json: {_one_line(settings)}",
        )

    def _allocate_classic(self) -> None:
        plugin = self.node.classic(HYPERLIGHT)
        [reply] = plugin.allocate(plugin.healthy[:1])
        show(
            self.say,
            f"A classic pod asks for {HYPERLIGHT}: 1, of {len(plugin.healthy)}",
            {
                "devices": [device.container_path for device in reply.devices],
                "cdi": [device.name for device in reply.cdi_devices],
                "env": dict(sorted(reply.envs.items())),
            },
        )

    def _clean_up(self, claim: Json, domain: Json) -> None:
        def traces() -> set[str]:
            return {*self.node.traces(claim), *self.node.traces(domain)}

        before = len(traces())
        self.api.delete(CLAIMS, claim)
        self.api.delete(DOMAINS, domain)
        wait_for("the cleanup", lambda: not traces())
        show(
            self.say,
            "The claim and the Domain are deleted, and the kubelet never unprepares",
            f"The cleanup confirms that both are gone. Paths left: {len(traces())} of {before}.",
        )


def _one_line(path: Path) -> str:
    return " ".join(path.read_text().split())
