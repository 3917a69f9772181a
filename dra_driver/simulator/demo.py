"""The real agent, over real sockets, against the stand-in kubelet and API server."""

import json
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from dra_driver.infra.cluster.resources import CLAIMS, DOMAINS
from dra_driver.kinds.hypervisor.description import HYPERLIGHT
from dra_driver.kinds.hypervisor.probe import judge
from dra_driver.model.host import Host
from dra_driver.model.names import API_VERSION, Json
from dra_driver.simulator.api_client import ApiClient
from dra_driver.simulator.demo_setup import Say, running_agent, show, start_stand_ins, whole_pool
from dra_driver.simulator.node import SimulatedNode, wait_for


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
        devices = [
            device for resource_slice in slices for device in resource_slice["spec"]["devices"]
        ]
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
