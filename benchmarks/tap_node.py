"""The real hook and helper, on network namespaces that stand for pods and their guests.

The kernel passes a guest's frames to its tap, since a VMM's own cost would hide the tap's.
"""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.node import ALLOCATOR
from benchmarks.sizes import Sizes
from benchmarks.table import Line
from benchmarks.usage import private_bytes, with_descendants
from dra_driver.model.names import Json
from dra_driver.testing.api_client import ApiClient
from dra_driver.testing.runtime import Container
from tests.network import wireguard_go
from tests.network.hosts import RESOLVER, Namespace, Pod, attach
from tests.network.node import SEARCH, TapNode, build_hook
from tests.support.rig import parameters

GATEWAY, GUEST, MTU = "203.0.113.1", "203.0.113.2", 1280
_PROGRAMS = "cc", "coredns", "nft", "tc", "wg", "wireguard-go"
_RESCAN_INTERVAL = "30s"  # the default. At each rescan the agent calls the helper.
_MEMORY, _MEMORY_FOR_A_TAP = 80 * 2**20, 1.5 * 2**20


@dataclass(frozen=True)
class Vm:
    claim: Json
    pod: Pod
    guest: Namespace
    container: Container


class WiredNode(TapNode):
    def __init__(self, api: ApiClient, hook: Path) -> None:
        variables = (f"{name}={value}" for name, value in ALLOCATOR.items())
        super().__init__(api, hook, ["/usr/bin/env", *variables, *wireguard_go.program()])

    def bundle(self, resolver: str = RESOLVER) -> Path:
        """Like a pod's, its resolv.conf names one server."""
        bundle = super().bundle(resolver)
        (bundle / "resolv.conf").write_text(f"search {SEARCH}\nnameserver {resolver}\n")
        return bundle

    def wired_vm(self, domain: Json) -> Vm:
        """Its rules are the Domain's, since a claim's config can't hold more than 10 KiB."""
        config = parameters("DomainConfig", domain=domain["metadata"]["name"])
        claim = self.rig.claim({"net": "tap-0", "slot": "domain-0"}, config)
        pod, container = self.pod(), self.rig.run_claim(claim)
        self.start_container(pod, container)
        return Vm(claim, pod, self.wire(pod, container), container)

    def wire(self, pod: Pod, container: Container) -> Namespace:
        """Return a new guest behind the pod's tap."""
        guest, env = self._own(Namespace(self.netns_dir)), container.env
        gateway_mac = pod.links()["tap0"]["address"]
        self._stack.callback(os.close, attach(pod, "tap0", container.groups))  # for its carrier
        pod.ip(
            f"link add wire type veth peer eth0 netns {guest.path}",
            # With another MAC than the tap's, the kernel would take the frames for another host's.
            *(f"link set {name} address {gateway_mac} up" for name in ("wire", "tap0")),
        )
        guest.ip(
            f"link set eth0 address {env['DRA_GUEST_MAC']} mtu {MTU} up",
            f"addr add {env['DRA_GUEST_ADDRESS']} dev eth0",
            f"route add default via {env['DRA_GUEST_GATEWAY']}",
        )
        redirect = "protocol all u32 match u32 0 0 action mirred"
        commands = (
            "qdisc add dev wire clsact",
            "qdisc add dev tap0 clsact",
            f"filter add dev wire ingress {redirect} ingress redirect dev tap0",
            f"filter add dev tap0 egress {redirect} egress redirect dev wire",
        )
        pod.run("tc", "-batch", "-", stdin="\n".join(commands) + "\n")
        return guest

    def tap_processes(self) -> list[int]:
        return with_descendants(self.helper.process.pid)

    def tap_memory(self) -> int:
        return sum(map(private_bytes, self.tap_processes()))


Part = Callable[[WiredNode, Sizes], Iterator[Line]]


def on_new_nodes(row: str, api: ApiClient, sizes: Sizes, *parts: Part) -> Iterator[Line]:
    if os.geteuid() != 0 or not all(map(shutil.which, _PROGRAMS)):
        yield Line(row, f"not measured: it needs root and {', '.join(_PROGRAMS)}")
        return
    with tempfile.TemporaryDirectory() as directory:
        hook = build_hook(Path(directory))
        for part in parts:
            node = WiredNode(api, hook)
            try:
                node.rig.wait_until_ready()
                node.rig.reload(kinds={"tap": {}}, rescanInterval=_RESCAN_INTERVAL)
                yield from part(node, sizes)
            finally:
                node.close(print_logs=False)


def allowed_memory(taps: int) -> float:
    return _MEMORY + taps * _MEMORY_FOR_A_TAP


def only(*rules: Json, among: int = 0, variant: int = 0) -> Json:
    """An `egress` that allows these, after as many others as make `among` rules.

    A third of the others are ranges, a third ranges of nine sizes with two ports, and a third names
    with two ports. No two ranges touch, and no two variants share a rule.
    """
    ports = [{"port": 443}, {"port": 1024 + variant, "protocol": "UDP"}]

    def other(number: int) -> Json:
        first = f"10.{number // 4}.{number % 4 * 64 + variant % 32 * 2}.0"
        return (
            {"cidr": f"{first}/{24 + variant // 32}"},
            {"cidr": f"{first}/{24 + number // 3 % 9}", "ports": ports},
            {"name": f"host-{number}.team-{variant}.corp.example", "ports": ports},
        )[number % 3]

    return {"internet": False, "allow": [*map(other, range(among - len(rules))), *rules]}
