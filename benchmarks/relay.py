"""A TCP relay to the API server, which counts the bytes that a node receives, TLS included."""

import select
import socket
import threading
import time
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer


class Relay(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, server_port: int) -> None:
        super().__init__(("127.0.0.1", 0), _Connection)
        self.port, self.server_port = self.server_address[1], server_port
        self.delay = 0.0  # before each thing that the node sends is passed on
        self.chunks: list[int] = []  # appending needs no lock
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    @property
    def received(self) -> int:
        return sum(self.chunks)

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _Connection(BaseRequestHandler):
    server: Relay

    def handle(self) -> None:
        address = "127.0.0.1", self.server.server_port
        with suppress(OSError), socket.create_connection(address) as api:
            other = {api: self.request, self.request: api}
            for end in other:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                for source in select.select(other, [], [])[0]:
                    if not (data := source.recv(1 << 16)):
                        return
                    if source is api:
                        self.server.chunks.append(len(data))
                    elif self.server.delay:
                        time.sleep(self.server.delay)
                    other[source].sendall(data)
