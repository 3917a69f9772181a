"""Kubelets that speak gRPC in an older way."""

import socket

import grpc

from dra_driver.agent.kubelet.rpc import target
from dra_driver.agent.kubelet.wire import classic_pb2 as wire
from tests.support.rig import HYPERLIGHT


def dial_as_before_1_26(path):
    return grpc.insecure_channel(target(path), [("grpc.default_authority", str(path))])


def test_a_kubelet_that_sends_the_sockets_path_as_the_authority_is_served(rig):
    """A path is not a valid authority, and some HTTP/2 servers refuse it."""
    rig.run()
    request = wire.AllocateRequest(container_requests=[{"devices_ids": ["kvm-0"]}])

    with dial_as_before_1_26(rig.classic(HYPERLIGHT).path) as channel:
        listed = next(channel.unary_stream("/v1beta1.DevicePlugin/ListAndWatch")(b"", timeout=30))
        allocate = channel.unary_unary("/v1beta1.DevicePlugin/Allocate")
        answer = allocate(request.SerializeToString(), timeout=30)

    assert wire.ListAndWatchResponse.FromString(listed).devices[0].ID == "kvm-0"
    [container] = wire.AllocateResponse.FromString(answer).container_responses
    assert container.devices[0].host_path == "/dev/kvm"


def test_that_client_sends_the_path_unescaped(rig):
    """Or the test above would prove nothing: by default grpcio escapes the slashes."""
    path, settings = rig.root / "plain.sock", bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])
    with socket.socket(socket.AF_UNIX) as listener, dial_as_before_1_26(path) as channel:
        listener.bind(str(path))
        listener.listen()
        call = channel.unary_unary("/a/b").future(b"", timeout=30)
        with listener.accept()[0] as connection:
            connection.sendall(settings)
            received = b""
            while b"grpc-timeout" not in received and (more := connection.recv(4096)):
                received += more
        call.cancel()

    assert b":authority" + bytes([len(str(path))]) + bytes(path) in received
