"""The floor with an atomic write, on the agent's libraries: grpc.aio, aiohttp and a disk pool.

`python -m benchmarks.async_floor SOCKET` runs it, in a pod's environment.
"""

import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import aiohttp
import grpc

from benchmarks.floor import THREADS, Floor, path_of, service, write_atomically
from dra_driver.agent.kubelet.rpc import Context, target
from dra_driver.agent.kubelet.wire import dra_pb2 as wire


async def serve(socket: Path) -> None:
    floor, loop = Floor(socket, write_atomically), asyncio.get_running_loop()
    disk, connector = ThreadPoolExecutor(THREADS), aiohttp.TCPConnector(ssl=floor.tls, limit=16)
    api = aiohttp.ClientSession(
        f"https://{floor.address}", headers=floor.headers, connector=connector
    )

    async def prepare(
        request: wire.NodePrepareResourcesRequest, context: Context
    ) -> wire.NodePrepareResourcesResponse:
        (claim,) = request.claims
        async with api.get(path_of(claim)) as response:
            body = await response.read()
        return await loop.run_in_executor(disk, floor.record, claim, body)

    server = grpc.aio.server(disk, [service(prepare, floor.unprepare)])
    server.add_insecure_port(target(socket))
    await server.start()
    print("serving", flush=True)
    await server.wait_for_termination()


if __name__ == "__main__":
    asyncio.run(serve(Path(sys.argv[1])))
