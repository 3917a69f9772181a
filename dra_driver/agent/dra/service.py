"""The DRA service: one answer for each claim, whatever happens to the others."""

import asyncio
import logging
import time

import grpc

from dra_driver.agent.claims.prepare import OverdueError, PreparedDevice, Preparer
from dra_driver.agent.claims.unprepare import Unpreparer
from dra_driver.agent.dra.waking import Waker
from dra_driver.agent.kubelet.rpc import Calls, Context, handlers
from dra_driver.agent.kubelet.wire import dra_pb2 as wire
from dra_driver.infra import metrics
from dra_driver.model.claims import ObjectRef
from dra_driver.model.errors import DriverError, WaitError, describe

log = logging.getLogger(__name__)

VERSIONS = ("v1.DRAPlugin", "v1beta1.DRAPlugin")  # best first
_KUBELET_DEADLINE = 45.0
# This much of a call's time, or this share if that is less, is kept for saying what it waited for.
_ANSWER_SECONDS, _ANSWER_SHARE = 4.5, 0.3


class DraService:
    def __init__(self, preparer: Preparer, unpreparer: Unpreparer, waker: Waker) -> None:
        self.calls = Calls()
        self._preparer, self._unpreparer, self._waker = preparer, unpreparer, waker

    def handlers(self) -> list[grpc.GenericRpcHandler]:
        return [
            handlers(
                wire.DESCRIPTOR.services_by_name["DRAPlugin"],
                alias=f"k8s.io.kubelet.pkg.apis.dra.{version}",
                NodePrepareResources=self._prepare_all,
                NodeUnprepareResources=self._unprepare_all,
            )
            for version in VERSIONS
        ]

    async def _prepare_all(
        self, request: wire.NodePrepareResourcesRequest, context: Context
    ) -> wire.NodePrepareResourcesResponse:
        allowed = min(context.time_remaining() or _KUBELET_DEADLINE, _KUBELET_DEADLINE)
        seconds = allowed - min(_ANSWER_SECONDS, allowed * _ANSWER_SHARE)
        claims = {claim.uid: claim for claim in request.claims}
        with self.calls.answering():
            answers = await asyncio.gather(*(self._prepare(c, seconds) for c in claims.values()))
        return wire.NodePrepareResourcesResponse(claims=dict(zip(claims, answers, strict=True)))

    async def _unprepare_all(
        self, request: wire.NodeUnprepareResourcesRequest, context: Context
    ) -> wire.NodeUnprepareResourcesResponse:
        claims = {claim.uid: claim for claim in request.claims}
        with self.calls.answering():
            answers = await asyncio.gather(*map(self._unprepare, claims.values()))
        return wire.NodeUnprepareResourcesResponse(claims=dict(zip(claims, answers, strict=True)))

    async def _prepare(self, claim: wire.Claim, seconds: float) -> wire.NodePrepareResourceResponse:
        ref = ObjectRef(claim.namespace, claim.name, claim.uid)
        started = time.monotonic()
        try:
            devices = await self._preparer.prepare(ref, seconds)
        except Exception as error:
            if isinstance(error, WaitError | OverdueError):
                self._waker.gave_up(ref, after=time.monotonic() - started)
            return wire.NodePrepareResourceResponse(error=_failure("prepare", claim, error))
        self._waker.forget(ref.uid)
        return wire.NodePrepareResourceResponse(devices=map(_device, devices))

    async def _unprepare(self, claim: wire.Claim) -> wire.NodeUnprepareResourceResponse:
        self._waker.forget(claim.uid)
        try:
            await self._unpreparer.unprepare(claim.uid)
        except Exception as error:
            metrics.UNPREPARE_ERRORS.inc()
            return wire.NodeUnprepareResourceResponse(error=_failure("unprepare", claim, error))
        return wire.NodeUnprepareResourceResponse()


def _device(prepared: PreparedDevice) -> wire.Device:
    result = prepared.result
    return wire.Device(
        request_names=[result.main_request],  # the kubelet compares it with a container's, exactly
        pool_name=result.pool,
        device_name=result.device,
        cdi_device_ids=[prepared.cdi_id],
        share_id=result.share_id,
    )


def _failure(verb: str, claim: wire.Claim, error: Exception) -> str:
    bug = None if isinstance(error, DriverError | OSError) else error
    message = describe(error)
    log.warning(
        "can't %s claim %s/%s: %s", verb, claim.namespace, claim.name, message, exc_info=bug
    )
    return message
