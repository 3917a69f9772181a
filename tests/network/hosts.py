"""Network namespaces that stand for a node, its pods and their guests. None has a route out."""

import fcntl
import itertools
import json
import os
import select
import socket
import struct
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from dra_driver.sdk.network_namespaces import entered_at
from tests.network import attach_tap
from tests.network.attach_tap import TUNSETIFF

IFF_TAP, IFF_MULTI_QUEUE, IFF_NO_PI = 0x0002, 0x0100, 0x1000
NODE_ADDRESS, SERVER, OTHER_SERVER, RESOLVER = (f"192.0.2.{n}" for n in (1, 80, 81, 53))
PRIVATE_SERVER = "198.18.250.80"  # Its range is private, and that of the three above is not.
_NODE_IPV6 = "2001:db8::1"
# How long to listen before concluding that nothing arrives. Each such test also sees it arrive.
SILENCE = 0.3
_numbers = itertools.count(2)


class Namespace:
    def __init__(self, directory):
        self.number = next(_numbers)
        self.path = Path(directory, f"ns-{self.number}")
        self.path.touch()
        subprocess.run(["unshare", f"--net={self.path}", "true"], check=True)
        self.enter = ["nsenter", f"--net={self.path}"]
        self._sockets = []
        self.ip("link set lo up")

    def run(self, *command, stdin=None):
        done = subprocess.run([*self.enter, *command], input=stdin, text=True, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def ip(self, *lines):
        return self.run("ip", "-batch", "-", stdin="\n".join(lines) + "\n")

    def links(self):
        return {link["ifname"]: link for link in json.loads(self.run("ip", "-j", "-d", "link"))}

    def rules(self):
        return self.run("nft", "list", "ruleset")

    def inside(self):
        return entered_at(self.path)

    def socket(self, *kind):
        with self.inside():
            self._sockets.append(socket.socket(*kind))
        self._sockets[-1].settimeout(20)
        return self._sockets[-1]

    def udp(self, address="0.0.0.0", port=0):
        bound = self.socket(socket.AF_INET, socket.SOCK_DGRAM)
        bound.bind((address, port))
        return bound

    def tcp_server(self, address="0.0.0.0", port=0):
        listener = self.socket()
        listener.bind((address, port))
        listener.listen()
        return listener

    def connect(self, address, port):
        client = self.socket()
        client.connect((address, port))
        return client

    def open_tun(self):
        with self.inside():
            return os.open("/dev/net/tun", os.O_RDWR)

    def close(self):
        for opened in self._sockets:
            opened.close()
        if self.path.exists():
            subprocess.run(["umount", "--lazy", self.path], check=True)
            self.path.unlink()


class Router(Namespace):
    """The node. It routes between its pods, and has the addresses of a few servers."""

    def __init__(self, directory):
        super().__init__(directory)
        servers = SERVER, OTHER_SERVER, RESOLVER, PRIVATE_SERVER
        self.ip(*(f"addr add {address}/32 dev lo" for address in servers))
        settings = "ipv4/ip_forward", "ipv6/conf/all/forwarding"
        self.run("tee", *(f"/proc/sys/net/{name}" for name in settings), stdin="1")
        self.run("tee", "/proc/sys/net/ipv6/conf/default/accept_dad", stdin="0")


class Pod(Namespace):
    """Wired as the `ptp` CNI plugin does it."""

    def __init__(self, directory, node, mtu=1500, versions=(4,), address=None):
        """`versions` are those of its addresses, and the first is its primary one."""
        super().__init__(directory)
        ipv4 = address or f"198.18.{self.number // 200}.{self.number % 200 + 2}"
        self.addresses = [{4: ipv4, 6: f"2001:db8::{self.number:x}"}[one] for one in versions]
        self.address, self.link = self.addresses[0], f"veth{self.number}"
        on_node = [
            f"link add {self.link} mtu {mtu} type veth peer eth0 mtu {mtu} netns {self.path}",
            f"link set {self.link} up",
        ]
        in_pod = ["link set eth0 up"]
        for own in self.addresses:
            gateway, flags = (_NODE_IPV6, "nodad") if ":" in own else (NODE_ADDRESS, "")
            on_node += [
                f"addr add {gateway} dev {self.link} {flags}",
                f"route add {own} dev {self.link}",
            ]
            in_pod += [f"addr add {own} dev eth0 {flags}", f"route add {gateway} dev eth0"]
            in_pod += [f"route add default via {gateway}"]
        node.ip(*on_node)
        self.ip(*in_pod)


def attach(pod, name, groups, flags=0):
    """Attach a tap as a user with no capabilities would, and return its descriptor."""
    tun = pod.open_tun()
    request = struct.pack("16sH22x", name.encode(), IFF_TAP | IFF_NO_PI | flags)
    program = [sys.executable, "-I", "-S", attach_tap.__file__]
    arguments = [str(tun), request.hex(), *map(str, groups)]
    if number := subprocess.run([*program, *arguments], pass_fds=[tun]).returncode:
        os.close(tun)
        raise OSError(number, os.strerror(number))
    return tun


class Guest(Namespace):
    """A real network stack behind the pod's tap. A thread copies the frames, as a VMM would."""

    def __init__(self, directory, pod, container, mtu=None):
        super().__init__(directory)
        env = container.env
        self.address, self.mac = env["DRA_GUEST_ADDRESS"].partition("/")[0], env["DRA_GUEST_MAC"]
        self.gateway = env["DRA_GUEST_GATEWAY"]
        self.tap, self._nic = attach(pod, env["DRA_TAP_NAME"], container.groups), self.open_tun()
        fcntl.ioctl(self._nic, TUNSETIFF, struct.pack("16sH22x", b"eth0", IFF_TAP | IFF_NO_PI))
        self.ip(
            f"link set eth0 address {self.mac} mtu {mtu or env['DRA_TAP_MTU']} up",
            f"addr add {env['DRA_GUEST_ADDRESS']} dev eth0",
            f"route add default via {self.gateway}",
        )
        self.frames = []  # all that the tap delivered
        self._stop = threading.Event()
        self._vmm = threading.Thread(target=self._copy_frames, daemon=True)
        self._vmm.start()

    def _copy_frames(self):
        other = {self.tap: self._nic, self._nic: self.tap}
        while not self._stop.is_set():
            for ready in select.select(list(other), [], [], 0.02)[0]:
                frame = os.read(ready, 2**16)
                if ready == self.tap:
                    self.frames.append(frame)
                with suppress(OSError):
                    os.write(other[ready], frame)

    def close(self):
        if not self._stop.is_set():
            self._stop.set()
            self._vmm.join()
            os.close(self.tap)
            os.close(self._nic)
        super().close()


def arrives(sender, listener, address=None, port=None, *, within=SILENCE):
    """Send one datagram, and return the address that it came from, or None if it did not come."""
    own_address, own_port = listener.getsockname()
    mark = os.urandom(8)
    sender.sendto(mark, (address or own_address, port or own_port))
    return received(listener, mark, within)


def received(listener, mark, within=SILENCE):
    while select.select([listener], [], [], within)[0]:
        data, (source, _) = listener.recvfrom(2048)
        if data == mark:
            return source
    return None


def reaches(sender, listener, address=None, port=None):
    """As `arrives`, for a datagram that is expected to."""
    return arrives(sender, listener, address, port, within=20)


def connects(client, host, address, port=0):
    """Whether a connection to a server that listens there is made, or else refused at once."""
    with host.tcp_server(address, port) as server:
        try:
            client.connect(*server.getsockname()).close()
        except ConnectionRefusedError:
            return False
    return True
