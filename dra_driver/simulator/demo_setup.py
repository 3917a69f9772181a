"""What the demos share: the stand-ins, the agent's run, and the form of their output."""

import textwrap
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager

import yaml

from dra_driver.model.errors import DriverError
from dra_driver.model.names import Json
from dra_driver.simulator.api_client import ApiClient
from dra_driver.simulator.api_server import ApiServer
from dra_driver.simulator.node import Process, SimulatedNode

Say = Callable[[str], None]


def start_stand_ins(stack: ExitStack, say: Say) -> tuple[SimulatedNode, ApiClient]:
    server = ApiServer()
    server.start()
    stack.callback(server.stop)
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


def whole_pool(api: ApiClient, node: str) -> list[Json]:
    """The node's slices, or none while some are still to be published."""
    found = api.slices(node)
    whole = found and len(found) == found[0]["spec"]["pool"]["resourceSliceCount"]
    return found if whole else []
