"""Puts the real wireguard-go in the place of the kernel's WireGuard, where the kernel has none.

Run as a program, this is `dra-driver` with a helper that configures wireguard-go through its
socket. Only tap_helper/wireguard.py is replaced. `make kernel-test` runs the same tests without it.
"""

import base64
import os
import runpy
import socket
import subprocess
import sys
from functools import cache
from pathlib import Path

LINK = "dra-wg"


@cache
def is_needed():
    probe = ["unshare", "--net", "ip", "link", "add", LINK, "type", "wireguard"]
    return subprocess.run(probe, capture_output=True).returncode != 0


def program():
    return [sys.executable, *([__file__] if is_needed() else ["-m", "dra_driver"])]


def run_directory(netns_dir, namespace):
    """What wireguard-go has as its /run in this namespace, since its socket's path is fixed."""
    return Path(netns_dir).with_name(f"wg-{os.stat(namespace).st_ino}")


def with_run(directory):
    return ["unshare", "--mount", "sh", "-ec", 'mount --bind "$0" /run; exec "$@"', directory]


def _replace_the_kernel(netns_dir):
    from dra_driver.tap_helper import wireguard

    class WireGuardGo:
        def __init__(self, port):
            directory = run_directory(netns_dir, "/proc/thread-self/ns/net")
            self._port, self._path = port, directory / f"wireguard/{LINK}.sock"

        def close(self):
            pass

        def make_key(self):
            self._call("set", f"private_key={os.urandom(32).hex()}", f"listen_port={self._port}")

        def keys(self):
            pairs = [line.split("=") for line in self._call("get")]
            peers = {bytes.fromhex(value) for name, value in pairs if name == "public_key"}
            if not (private := dict(pairs).get("private_key")):
                return None, peers
            encoded = base64.b64encode(bytes.fromhex(private))
            return base64.b64decode(subprocess.check_output(["wg", "pubkey"], input=encoded)), peers

        def remove(self, keys):
            self._call("set", *(f"public_key={key.hex()}\nremove=true" for key in keys))

        def put(self, peers):
            self._call("set", *(line for peer in peers for line in self._lines(peer)))

        def greet(self, keys):
            turn = "public_key={}\npersistent_keepalive_interval={}"
            self._call("set", *(turn.format(key.hex(), every) for key in keys for every in (25, 0)))

        def _lines(self, peer):
            host = f"[{peer.endpoint}]" if ":" in peer.endpoint else peer.endpoint
            yield f"public_key={peer.key.hex()}\nendpoint={host}:{self._port}"
            yield "replace_allowed_ips=true"
            yield from (f"allowed_ip={socket.inet_ntoa(one)}/32" for one in peer.addresses)

        def _call(self, verb, *lines):
            if not self._path.exists():  # The helper's test of itself has a namespace of its own.
                return []
            with socket.socket(socket.AF_UNIX) as client:
                client.connect(str(self._path))
                client.sendall("\n".join([f"{verb}=1", *lines, "\n"]).encode())
                client.shutdown(socket.SHUT_WR)
                *answer, status = client.makefile().read().split()
            if status != "errno=0":
                raise OSError(f"wireguard-go answered {status}")
            return answer

    wireguard.WireGuard = WireGuardGo
    wireguard.add_link = lambda netlink: netlink.link("add", ifname=LINK, kind="veth", peer="other")


if __name__ == "__main__":
    for argument in sys.argv:
        if argument.startswith("--netns-dir="):
            _replace_the_kernel(argument.partition("=")[2])
    runpy.run_module("dra_driver", run_name="__main__")
