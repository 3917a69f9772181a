"""A Domain's network: what a member costs its node, how soon it is reached, and how fast.

Where the kernel has no WireGuard, wireguard-go does its work, and the rows say so. As a program,
this measures on whatever kernel it runs on, with the stand-in API server. A tap's set-up is the
time that its hook takes. A member's processor time runs until its key is published, which is after
it has all its peers. The 64 members share one node, with the real controller.
"""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from functools import partial
from statistics import median

from benchmarks.server import Server
from benchmarks.sizes import Sizes
from benchmarks.streams import rates, send
from benchmarks.table import Line, compared, duration
from benchmarks.tap_node import MTU, WiredNode, on_new_nodes
from benchmarks.turns import in_turns
from benchmarks.usage import children_cpu_seconds, cpu_seconds
from dra_driver.model.errors import DriverError
from dra_driver.testing.api_server import ApiServer
from dra_driver.testing.node import wait_for
from dra_driver.testing.runtime import Container
from tests.network import wireguard_go
from tests.network.hosts import Guest, Namespace, Pod, arrives
from tests.network.members import MemberPod, Segment, wait_for_peers
from tests.network.wireguard_go import LINK
from tests.support import members
from tests.support.fixtures import REPOSITORY

_ROW = "A Domain's network"
_MAX_DELAY, _MIN_SHARE = 2.0, 0.9


def measure(server: Server, sizes: Sizes) -> Iterator[Line]:
    for line in on_new_nodes(_ROW, server.admin, sizes, _set_up, _new_member, _throughput):
        yield _on("with wireguard-go", line) if wireguard_go.is_needed() else line


def measure_emulated(_: Sizes) -> Iterator[Line]:
    """Everything is some thirty times slower there, so only ratios are measured."""
    command = [REPOSITORY / "lab/lab", "kernel", sys.executable, "-m", __name__]
    done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    if done.returncode:
        raise DriverError(done.stdout + done.stderr)
    for text in done.stdout.splitlines():
        if text.startswith("{"):
            yield _on("on the emulated kernel", Line(**json.loads(text)))


def _on(where: str, line: Line) -> Line:
    return replace(line, measure=f"{line.measure}, {where}")


def _set_up(node: WiredNode, sizes: Sizes) -> Iterator[Line]:
    segment, count = Segment(node, "198.19.0.0/21"), sizes.members_at_once
    joining = [segment.prepare(index) for index in range(count)]
    segment.list_absent_members(range(count, sizes.network_members))
    segment.publish()
    plain = [node.rig.run_claim(node.claim()) for _ in range(count)]
    idle, behind, tap_cpu, member_cpu, stand_in_cpu = [], [], [], [], []
    for _ in range(sizes.set_up_rounds):
        with ExitStack() as stack:
            _, starts = _sandboxes(stack, node, Pod, plain)
            time.sleep(sizes.quiet_seconds)
            before = _helper_cpu(node)
            idle += map(_timed, starts)
            tap_cpu.append((_helper_cpu(node) - before) / count)

            _, [last] = _sandboxes(stack, node, Pod, plain[:1])
            pods, starts = _sandboxes(stack, node, MemberPod, joining)
            time.sleep(sizes.quiet_seconds)
            old_keys, before = _keys(node), _helper_cpu(node)
            hooks = [start() for start in starts]
            behind.append(_timed(last))
            _finish(*hooks)
            wait_for("the keys", lambda old=old_keys: len(_keys(node) - old) == count, 600)
            member_cpu.append((_helper_cpu(node) - before - tap_cpu[-1]) / count)
            stand_in_cpu += [cpu_seconds(pod.stand_in.pid) for pod in pods if pod.stand_in]
    domain = f"a Domain of {sizes.network_members:,}"
    name = f"A plain tap's set-up, just behind {count} members of {domain}"
    yield compared(name, median(behind), median(idle), "that on an idle node", 2)
    name = "The processor time of the helper and its children to set up one of those members"
    line = compared(name, median(member_cpu), median(tap_cpu), "that for a plain tap", 5)
    more = f"; wireguard-go takes {duration(median(stand_in_cpu))} more" if stand_in_cpu else ""
    yield replace(line, result=line.result + more)


def _sandboxes(
    stack: ExitStack, node: WiredNode, sort: type[Pod], containers: list[Container]
) -> tuple[list[Pod], list[Callable[[], subprocess.Popen]]]:
    """Return a new pod for each container, and what starts its hook."""
    pods = [stack.enter_context(closing(node.pod(sort))) for _ in containers]
    starters = [stack.enter_context(node.creating(pod)) for pod in pods]
    return pods, [partial(run, one.hooks[0]) for run, one in zip(starters, containers, strict=True)]


def _timed(start: Callable[[], subprocess.Popen]) -> float:
    started = time.perf_counter()
    _finish(start())
    return time.perf_counter() - started


def _finish(*hooks: subprocess.Popen) -> None:
    for hook in hooks:
        if error := hook.communicate()[1]:
            raise DriverError(error.decode())


def _helper_cpu(node: WiredNode) -> float:
    return sum(map(cpu_seconds, node.tap_processes())) + children_cpu_seconds(
        node.helper.process.pid
    )


def _keys(node: WiredNode) -> set[bytes]:
    time.sleep(0.2)  # so that looking costs the helper no turns
    return {path.read_bytes() for path in node.rig.state.glob("claims/*/_taps/.*.key")}


def _new_member(node: WiredNode, sizes: Sizes) -> Iterator[Line]:
    members.start_controller(node.rig)
    domain = node.domain(network={"subnet": "198.19.0.0/24"})

    def join(number: int) -> tuple[MemberPod, Guest, float]:
        owner, claim = members.member(node.rig, domain, f"member-{number}", {"net": "tap-0"})
        container, pod = node.rig.run_claim(claim), node.pod(MemberPod)
        started = time.perf_counter()
        members.give_address(node.rig, owner, pod.address)
        node.start_container(pod, container)
        return pod, node.boot(pod, container), started

    pods, guests, _ = zip(*map(join, range(sizes.guests - 1)), strict=True)
    wait_for_peers(pods[0], *pods[1:])
    listeners = [guest.udp(guest.address) for guest in guests]
    time.sleep(3 * sizes.quiet_seconds)
    _, newcomer, started = join(len(guests))
    sender = newcomer.udp()
    for listener in listeners:  # A guest does not wait to be told that it is listed.
        sender.sendto(b"early", listener.getsockname())
    for listener in listeners:
        wait_for("the new member's datagram", partial(arrives, sender, listener, within=0.05))
    seconds = time.perf_counter() - started
    name = f"From its pod's address until a new member of {sizes.guests} reaches every other guest"
    yield Line(name, duration(seconds), f"within {_MAX_DELAY:g} s", seconds <= _MAX_DELAY)


def _throughput(node: WiredNode, sizes: Sizes) -> Iterator[Line]:
    segment = Segment(node)
    containers = [segment.prepare(index) for index in range(2)]
    ours = [segment.give_tap(index, one) for index, one in enumerate(containers)]
    segment.publish()
    by_hand = [node.pod(MemberPod) for _ in containers]
    _connect_by_hand(by_hand, min(containers[0].groups))
    address = containers[1].env["DRA_GUEST_ADDRESS"].partition("/")[0]

    def stream(pods: list[MemberPod]) -> Callable[[int], float]:
        wait_for_peers(*pods)
        guests: list[Namespace] = list(map(node.wire, pods, containers))
        wait_for("a datagram", partial(arrives, guests[0].udp(), guests[1].udp(address)))
        return partial(send, *guests, address, sizes.stream_seconds)

    # Single streams vary by a fifth.
    rate, base = map(median, in_turns([stream(ours), stream(by_hand)], range(4 * sizes.rounds)))
    result = rates(rate, base, "the same tunnel made by hand")
    yield Line(
        "TCP between two guests", result, f"at least {_MIN_SHARE} times", rate >= _MIN_SHARE * base
    )


def _connect_by_hand(pods: list[MemberPod], group: int) -> None:
    """A bridge joins the tap to VXLAN in WireGuard, and there are no rules."""
    for pod in pods:
        if not pod.stand_in:
            pod.ip(f"link add {LINK} type wireguard")
        pod.wg(
            "set",
            LINK,
            "listen-port",
            "4797",
            "private-key",
            "/proc/self/fd/0",
            stdin=pod.wg("genkey"),
        )
    for own, (pod, other) in enumerate([pods, pods[::-1]], 1):
        key, remote = other.wg("show", LINK, "public-key").strip(), f"10.9.0.{3 - own}"
        pod.wg("set", LINK, "peer", key, "endpoint", f"{other.address}:4797", "allowed-ips", remote)
        pod.ip(
            f"addr add 10.9.0.{own}/24 dev {LINK}",
            f"link set {LINK} mtu {MTU + 50} up",
            f"link add vx type vxlan id 1 remote {remote} dstport 4789 dev {LINK}",
            f"tuntap add tap0 mode tap group {group}",
            "link add br0 up type bridge",
            *(f"link set {name} mtu {MTU} master br0 up" for name in ("vx", "tap0")),
        )


if __name__ == "__main__":
    api = ApiServer()
    api.start()
    patient = replace(Sizes(), set_up_rounds=3)
    for measured in on_new_nodes(_ROW, api.client, patient, _set_up, _throughput):
        print(json.dumps(asdict(measured)), flush=True)
    api.stop()
