"""gRPC over Unix sockets, driven by the services' descriptors."""

from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import quote

import grpc
from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from dra_driver.model.errors import DriverError

Context = Any  # grpc.aio.ServicerContext, which is generic in the type stubs alone


class RpcError(DriverError):
    pass


def target(path: Path) -> str:
    return f"unix:{quote(str(path))}"


def handlers(
    service: ServiceDescriptor, *, alias: str = "", **methods: Callable[..., Any]
) -> grpc.GenericRpcHandler:
    """Serve the methods under the service's name, or under that of an identical service."""
    table: dict[str, Any] = {}
    for name, method in methods.items():
        described = service.methods_by_name[name]
        make: Any = (
            grpc.unary_stream_rpc_method_handler
            if described.server_streaming
            else grpc.unary_unary_rpc_method_handler
        )
        request, response = map(GetMessageClass, (described.input_type, described.output_type))
        table[name] = make(method, request.FromString, response.SerializeToString)
    return grpc.method_handlers_generic_handler(alias or service.full_name, table)


async def call(
    path: Path, service: ServiceDescriptor, method: str, request: Message, seconds: float
) -> Any:
    """One call on a connection of its own, so that no backoff outlasts the peer's restart."""
    response = GetMessageClass(service.methods_by_name[method].output_type)
    options = [
        ("grpc.default_authority", "localhost"),
        ("grpc.use_local_subchannel_pool", 1),
        ("grpc.max_receive_message_length", 16 * 1024 * 1024),
    ]
    async with grpc.aio.insecure_channel(target(path), options) as channel:
        stub = channel.unary_unary(
            f"/{service.full_name}/{method}", type(request).SerializeToString, response.FromString
        )
        try:
            return await stub(request, timeout=seconds)
        except grpc.aio.AioRpcError as error:
            absent = error.code() == grpc.StatusCode.UNAVAILABLE
            reason = "nothing answers there" if absent else error.details()
            raise RpcError(f"{method} on {path} failed: {reason}") from None
