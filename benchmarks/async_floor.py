"""The floor with an atomic write, on the agent's libraries: grpc.aio, aiohttp and a disk pool.

`python -m benchmarks.async_floor SOCKET [twice]` runs it, in a pod's environment. With `twice`, a
Prepare does two reads and two writes, which is the least that a claim with a Domain needs.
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


async def serve(socket: Path, rounds: int) -> None:
    floor, loop = Floor(socket, write_atomically), asyncio.get_running_loop()
    disk, connector = ThreadPoolExecutor(THREADS), aiohttp.TCPConnector(ssl=floor.tls, limit=16)
    api = aiohttp.ClientSession(
        f"https://{floor.address}", headers=floor.headers, connector=connector
    )

    async def prepare(
        request: wire.NodePrepareResourcesRequest, context: Context
    ) -> wire.NodePrepareResourcesResponse:
        (claim,) = request.claims
        for _ in range(rounds):
            async with api.get(path_of(claim)) as response:
                body = await response.read()
            answer = await loop.run_in_executor(disk, floor.record, claim, body)
        return answer

    async def unprepare(
        request: wire.NodeUnprepareResourcesRequest, context: Context
    ) -> wire.NodeUnprepareResourcesResponse:
        return await loop.run_in_executor(disk, floor.unprepare, request, context)

    server = grpc.aio.server(handlers=[service(prepare, unprepare)])
    server.add_insecure_port(target(socket))
    await server.start()
    print("serving", flush=True)
    await server.wait_for_termination()


if __name__ == "__main__":
    asyncio.run(serve(Path(sys.argv[1]), 2 if "twice" in sys.argv[2:] else 1))
