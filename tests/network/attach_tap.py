"""Attaches a tap as a user with no capabilities, and exits with the errno if it can't.

The arguments are an open descriptor of /dev/net/tun, TUNSETIFF's `ifreq` in hex, and the user's
groups. This is a program because a test can't fork: gRPC's threads now and then abort the child.
"""

import fcntl
import os
import sys

TUNSETIFF = 0x400454CA

if __name__ == "__main__":
    tun, request, *groups = sys.argv[1:]
    os.setgroups([int(group) for group in groups])
    os.setgid(4321)
    os.setuid(1234)
    try:
        fcntl.ioctl(int(tun), TUNSETIFF, bytes.fromhex(request))
    except OSError as error:
        sys.exit(error.errno)
