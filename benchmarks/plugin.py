"""Any DRA plugin's socket, called as a kubelet calls it, and timed."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc

from dra_driver.agent.kubelet.rpc import RpcError, target
from dra_driver.agent.kubelet.wire import dra_pb2 as wire
from dra_driver.model.errors import ClaimError
from dra_driver.model.names import Json

_DEADLINE = 45.0  # the kubelet's


@dataclass(frozen=True)
class Burst:
    seconds: float  # from the first call to the last answer
    errors: list[str]


class Plugin:
    """One connection, and one claim in each call."""

    def __init__(self, socket: Path, version: str = "v1") -> None:
        self._socket = socket
        self._channel = grpc.insecure_channel(
            target(socket),
            [("grpc.default_authority", "localhost"), ("grpc.use_local_subchannel_pool", 1)],
        )
        service = f"/k8s.io.kubelet.pkg.apis.dra.{version}.DRAPlugin"
        self._prepare = self._channel.unary_unary(
            f"{service}/NodePrepareResources",
            response_deserializer=wire.NodePrepareResourcesResponse.FromString,
        )
        self._unprepare = self._channel.unary_unary(
            f"{service}/NodeUnprepareResources",
            response_deserializer=wire.NodeUnprepareResourcesResponse.FromString,
        )

    def close(self) -> None:
        self._channel.close()

    def prepare(self, claim: Json) -> float:
        """The seconds that it took. A refusal is a ClaimError."""
        return self._one(self._prepare, claim)

    def unprepare(self, claim: Json) -> float:
        return self._one(self._unprepare, claim)

    def cycle(self, claim: Json) -> float:
        """Prepare and unprepare. The seconds that Prepare took."""
        try:
            return self.prepare(claim)
        finally:
            self.unprepare(claim)

    def both_times(self, claim: Json) -> tuple[float, float]:
        """Prepare and unprepare, and return the seconds that each took."""
        return self.prepare(claim), self.unprepare(claim)

    def prepare_at_once(self, claims: Sequence[Json]) -> Burst:
        return self._all(self._prepare, claims)

    def cycle_at_once(self, claims: Sequence[Json]) -> Burst:
        """Prepare them all, then unprepare them. The time is Prepare's, and either may fail."""
        burst = self.prepare_at_once(claims)
        return Burst(burst.seconds, burst.errors + self._all(self._unprepare, claims).errors)

    def _one(self, method: Any, claim: Json) -> float:
        request, started = _request(claim), time.perf_counter()
        try:
            response = method(request, timeout=_DEADLINE)
        except grpc.RpcError as failure:
            raise RpcError(f"a call on {self._socket} failed: {failure.details()}") from None
        seconds = time.perf_counter() - started
        if error := _error(response, claim):
            raise ClaimError(error)
        return seconds

    def _all(self, method: Any, claims: Sequence[Json]) -> Burst:
        requests, started = [*map(_request, claims)], time.perf_counter()
        calls = [method.future(request, timeout=_DEADLINE) for request in requests]
        errors = [
            call.details() if call.exception() else _error(call.result(), claim)
            for call, claim in zip(calls, claims, strict=True)
        ]
        return Burst(time.perf_counter() - started, [*filter(None, errors)])


def _request(claim: Json) -> bytes:
    """The requests of Prepare and Unprepare are the same on the wire."""
    names = {key: claim["metadata"][key] for key in ("namespace", "name", "uid")}
    return wire.NodePrepareResourcesRequest(claims=[wire.Claim(**names)]).SerializeToString()


def _error(response: Any, claim: Json) -> str:
    uid = claim["metadata"]["uid"]
    return response.claims[uid].error if uid in response.claims else f"no answer for claim {uid}"
