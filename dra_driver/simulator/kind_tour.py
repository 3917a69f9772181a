"""`demo --kind`: one kind on simulated hardware, on the classic route and then through DRA."""

from contextlib import ExitStack
from dataclasses import dataclass

from dra_driver.infra.parsing.schema import suggestion
from dra_driver.model.errors import InputError, quoted
from dra_driver.simulator.api_client import ApiClient
from dra_driver.simulator.demo_setup import Say, running_agent, show, start_stand_ins, whole_pool
from dra_driver.simulator.kind_demos import KIND_DEMOS, KindDemo
from dra_driver.simulator.node import Process, SimulatedNode, wait_for


def run_tour(key: str, say: Say) -> None:
    if key not in KIND_DEMOS:
        raise InputError([f"--kind: {quoted(key)} has no demo: {suggestion(key, KIND_DEMOS)}"])
    with ExitStack() as stack:
        node, api = start_stand_ins(stack, say)
        tour = Tour(key, KIND_DEMOS[key], node, api, say)
        say(f"The hardware is simulated: {tour.demo.hardware}.")
        tour.demo.build(node.host, stack)
        tour.configure("classic")
        with running_agent(node, say) as agent:
            tour.play(agent)


@dataclass(frozen=True)
class Tour:
    key: str
    demo: KindDemo
    node: SimulatedNode
    api: ApiClient
    say: Say

    def configure(self, route: str) -> None:
        off = {"enabled": False}
        kinds = {"hypervisor": off, "domain": off, self.key: self.demo.settings(route)}
        self.node.configure(kinds=kinds)

    def play(self, agent: Process) -> None:
        self._allocate_classic()
        self._change_route(agent)
        self._prepare()

    def _allocate_classic(self) -> None:
        resource, amount = self.demo.resource, self.demo.amount
        plugin = self.node.classic(resource)
        healthy = wait_for("healthy ids", lambda: plugin.healthy)
        prefers = plugin.request.options.get_preferred_allocation_available
        ids = plugin.prefer(healthy, amount) if prefers else healthy[:amount]
        [reply] = plugin.allocate(ids)
        self.node.kubelet.admit("classic", resource, ids)
        nodes = [device.container_path for device in reply.devices]
        show(
            self.say,
            f"A classic pod asks for {resource}: {amount}, of {len(healthy)}",
            {"ids": ids, "devices": nodes, "env": dict(sorted(reply.envs.items()))},
        )

    def _change_route(self, agent: Process) -> None:
        def withheld() -> list[str]:
            lines = agent.log.splitlines()
            return [line.split(maxsplit=2)[2] for line in lines if "withheld" in line]

        self.configure("dra")
        agent.reload()
        wait_for("the new route", lambda: withheld() or whole_pool(self.api, self.node.name))
        outcome = withheld() or ["Its devices can be shared, so nothing has to wait."]
        show(self.say, "The kind is changed to `serve: dra` while that pod runs", outcome[-1])
        self.node.kubelet.end("classic")

    def _prepare(self) -> None:
        slices = wait_for("the slices", lambda: whole_pool(self.api, self.node.name))
        devices = [
            device for resource_slice in slices for device in resource_slice["spec"]["devices"]
        ]
        title = f"The pod has ended, and {len(devices)} devices are published. The first"
        show(self.say, title, devices[0])
        # One request for each kind of device, which gets the first of them.
        requests = {
            device["attributes"]["kind"]["string"]: device["name"] for device in reversed(devices)
        }
        claim = self.api.create_claim({"namespace": "ci", "name": "demo"}, list(requests))
        self.api.allocate(claim, self.node.name, requests)
        container = self.node.container(self.node.prepare(claim))
        show(
            self.say,
            f"A claim for {', '.join(sorted(requests.values()))} is prepared. Its container gets",
            {"devices": sorted(container.nodes), "env": container.env},
        )
        self.node.unprepare(claim)
