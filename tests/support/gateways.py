"""What can stand between a command and a cluster, on loopback: TLS servers and proxies."""

import json
import select
import socket
import ssl
import subprocess
import threading
from base64 import b64decode
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import StreamRequestHandler


def issue_certificate(directory, name, *, issuer=None, names=None, usage=None):
    """Writes NAME.crt and NAME.key. With no issuer it is a certificate authority."""
    command = [
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:P-256",
        "-nodes",
        "-days",
        "2",
    ]
    command += ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.crt"]
    command += ["-CA", f"{issuer}.crt", "-CAkey", f"{issuer}.key"] if issuer else []
    command += ["-addext", f"subjectAltName={names}"] if names else []
    command += ["-addext", f"keyUsage={usage}"] if usage else []
    subprocess.run(command, cwd=directory, check=True, capture_output=True)


@dataclass(frozen=True)
class Received:
    path: str
    headers: Message
    certificate: str | None  # the client's common name


class _Recorder(BaseHTTPRequestHandler):
    def do_GET(self):
        peer = self.connection.getpeercert() if self.server.is_tls else None
        name = peer["subject"][0][0][1] if peer else None
        self.server.received.append(Received(self.path, self.headers, name))
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = json.dumps(self.server.answer).encode()
        self.send_response(302 if self.server.redirect else 200)
        if self.server.redirect:
            self.send_header("Location", self.server.redirect)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        self.do_GET()

    def log_message(self, *_):
        pass


class _HttpProxy(_Recorder):
    """It answers a plain request itself, and tunnels any other to its one target."""

    def do_CONNECT(self):
        login = b64decode(self.headers.get("Proxy-Authorization", "").removeprefix("Basic "))
        self.server.tunnels.append((self.path, login.decode()))
        self.send_response(self.server.status)
        self.end_headers()
        if self.server.status == 200:
            _relay(self.connection, self.server.target)


class _SocksProxy(StreamRequestHandler):
    """RFC 1928 and RFC 1929, for a target that is given by name."""

    rbufsize = 0

    def handle(self):
        self.rfile.read(1)
        login = ""
        if 2 in self._field():
            self.wfile.write(b"\5\2")
            self.rfile.read(1)
            login = f"{self._field().decode()}:{self._field().decode()}"
            self.wfile.write(b"\1\0")
        else:
            self.wfile.write(b"\5\0")
        assert self.rfile.read(4) == b"\5\1\0\3"
        name, port = self._field().decode(), int.from_bytes(self.rfile.read(2))
        self.server.tunnels.append((f"{name}:{port}", login))
        refused = self.server.status != 200
        self.wfile.write(bytes([5, 2 if refused else 0, 0, 1]) + bytes(6))
        if not refused:
            _relay(self.connection, self.server.target)

    def _field(self):
        return self.rfile.read(self.rfile.read(1)[0])


def _relay(client, port):
    with socket.create_connection(("127.0.0.1", port)) as server, suppress(OSError):
        while True:
            for ready in select.select([client, server], [], [])[0]:
                if not (data := ready.recv(65536)):
                    return
                (server if ready is client else client).sendall(data)


@contextmanager
def _serving(handler, certificate, target=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.received, server.tunnels, server.target = [], [], target
        server.answer, server.status, server.redirect = {"gitVersion": "v1.36.0"}, 200, None
        server.address, server.is_tls = f"127.0.0.1:{server.server_port}", bool(certificate)
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
            context.load_verify_locations(certificate.with_name("ca.crt"))
            context.verify_mode = ssl.CERT_OPTIONAL
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def recording_server(certificate=None):
    """It gives its `answer` to any request, and keeps each in `received`."""
    return _serving(_Recorder, certificate)


def proxy(scheme, target, certificate=None):
    """Whatever name it is asked for, it connects to `target` on loopback, and notes the name."""
    handler = _SocksProxy if scheme.startswith("socks") else _HttpProxy
    return _serving(handler, certificate if scheme == "https" else None, target.server_port)
