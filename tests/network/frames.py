"""Packets written by hand, and a record of those that pass a link."""

import socket
import struct
from contextlib import suppress

_ALL, _IP = 0x0003, 0x0800


def mac(text):
    return bytes.fromhex(text.replace(":", ""))


def udp_packet(source, destination, data):
    """Each of the two is an address and a port."""
    header = struct.pack("!BBHIBB", 0x45, 0, 28 + len(data), 0, 64, socket.IPPROTO_UDP)
    addresses = socket.inet_aton(source[0]) + socket.inet_aton(destination[0])
    checksum = ~(sum(struct.unpack("!9H", header + addresses)) % 0xFFFF) & 0xFFFF
    udp = struct.pack("!HHHH", source[1], destination[1], 8 + len(data), 0)
    return header + checksum.to_bytes(2) + addresses + udp + data


def udp_frame(source_mac, source, guest, port, mark):
    packet = udp_packet((source, 9), (guest.address, port), mark)
    return mac(guest.mac) + mac(source_mac) + _IP.to_bytes(2) + packet


def arp_frame(source_mac, claimed_mac, claimed_address, mark):
    sender = mac(claimed_mac) + socket.inet_aton(claimed_address)
    arp = struct.pack("!HHBBH", 1, _IP, 6, 4, 2) + sender + bytes(10)
    return b"\xff" * 6 + mac(source_mac) + b"\x08\x06" + arp + mark


def send_raw(host, link, data, to=None):
    """As a container with NET_RAW can, past its pod's rules. With `to`, a MAC, it is a packet."""
    with host.socket(socket.AF_PACKET, socket.SOCK_DGRAM if to else socket.SOCK_RAW) as raw:
        raw.sendto(data, (link, _IP, 0, 0, mac(to or "")))


class Capture:
    def __init__(self, host, link):
        self._socket = host.socket(socket.AF_PACKET, socket.SOCK_DGRAM)
        self._socket.bind((link, _ALL))
        self._socket.setblocking(False)

    def packets(self):
        """Those since the last call, without their Ethernet headers."""
        found = []
        with suppress(BlockingIOError):
            while True:
                found.append(self._socket.recv(2**16))
        return found
