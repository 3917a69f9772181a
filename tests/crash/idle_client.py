"""Opens health and ListAndWatch streams on the two sockets given, reads once, and then no more."""

import signal
import sys

from dra_driver.agent.kubelet.wire import classic_pb2, registration_pb2
from dra_driver.testing.kubelet import DraClient

CONNECTIONS, STREAMS_ON_EACH = 10, 20


def connect(path):
    return DraClient(registration_pb2.PluginInfo(endpoint=path))


if __name__ == "__main__":
    plugin = classic_pb2.DESCRIPTOR.services_by_name["DevicePlugin"]
    peers = [(connect(sys.argv[1]), connect(sys.argv[2])) for _ in range(CONNECTIONS)]
    streams = [
        stream
        for dra, classic in peers * STREAMS_ON_EACH
        for stream in (dra.health(), classic.call(plugin, "ListAndWatch", classic_pb2.Empty()))
    ]
    print(sum(1 for stream in streams if next(stream).devices), flush=True)
    signal.pause()
