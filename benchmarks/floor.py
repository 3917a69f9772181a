"""The least that a DRA plugin on grpcio can do: one claim read and one fsynced write a Prepare.

It keeps its connections, checks nothing and writes no CDI spec. It uses plain threads and
http.client, which for this little work are quicker than asyncio.

`python -m benchmarks.floor SOCKET [atomic]` runs it, in a pod's environment.
"""

import json
import os
import ssl
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPSConnection
from pathlib import Path

import grpc

from dra_driver.agent.kubelet.rpc import Context, handlers, target
from dra_driver.agent.kubelet.wire import dra_pb2 as wire
from dra_driver.infra.files import sync_directory

THREADS = 8


def write(path: Path, content: bytes) -> None:
    with path.open("wb", buffering=0) as file:
        file.write(content)
        os.fsync(file.fileno())


def write_atomically(path: Path, content: bytes) -> None:
    """As a record must be written: after a power cut it is there, and whole."""
    write(draft := path.with_suffix(".tmp"), content)
    draft.rename(path)
    sync_directory(path.parent)


class Floor:
    def __init__(self, socket: Path, store: Callable[[Path, bytes], None]) -> None:
        account = Path(os.environ["SERVICE_ACCOUNT"])
        self.address = "{KUBERNETES_SERVICE_HOST}:{KUBERNETES_SERVICE_PORT}".format_map(os.environ)
        self.tls = ssl.create_default_context(cafile=account / "ca.crt")
        self.headers = {"Authorization": f"Bearer {(account / 'token').read_text()}"}
        self._directory, self._store, self._thread = socket.parent, store, threading.local()

    def prepare(
        self, request: wire.NodePrepareResourcesRequest, context: Context
    ) -> wire.NodePrepareResourcesResponse:
        (claim,) = request.claims
        if not hasattr(self._thread, "api"):
            self._thread.api = HTTPSConnection(self.address, context=self.tls)
        self._thread.api.request("GET", path_of(claim), headers=self.headers)
        return self.record(claim, self._thread.api.getresponse().read())

    def record(self, claim: wire.Claim, body: bytes) -> wire.NodePrepareResourcesResponse:
        results = json.loads(body)["status"]["allocation"]["devices"]["results"]
        self._store(self._directory / claim.uid, json.dumps(results).encode())
        devices = [
            wire.Device(
                request_names=[one["request"]], pool_name=one["pool"], device_name=one["device"]
            )
            for one in results
        ]
        return wire.NodePrepareResourcesResponse(claims={claim.uid: {"devices": devices}})

    def unprepare(
        self, request: wire.NodeUnprepareResourcesRequest, context: Context
    ) -> wire.NodeUnprepareResourcesResponse:
        (claim,) = request.claims
        (self._directory / claim.uid).unlink(missing_ok=True)
        # As in the agent. Otherwise the next Prepare's fsync would pay for this removal.
        sync_directory(self._directory)
        return wire.NodeUnprepareResourcesResponse(claims={claim.uid: {}})


def path_of(claim: wire.Claim) -> str:
    return f"/apis/resource.k8s.io/v1/namespaces/{claim.namespace}/resourceclaims/{claim.name}"


def service(prepare: Callable, unprepare: Callable) -> grpc.GenericRpcHandler:
    described = wire.DESCRIPTOR.services_by_name["DRAPlugin"]
    return handlers(described, NodePrepareResources=prepare, NodeUnprepareResources=unprepare)


def serve(socket: Path, floor: Floor) -> None:
    server = grpc.server(ThreadPoolExecutor(THREADS), [service(floor.prepare, floor.unprepare)])
    server.add_insecure_port(target(socket))
    server.start()
    print("serving", flush=True)
    server.wait_for_termination()


if __name__ == "__main__":
    path = Path(sys.argv[1])
    serve(path, Floor(path, write_atomically if "atomic" in sys.argv[2:] else write))
