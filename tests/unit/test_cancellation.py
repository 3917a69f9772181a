"""Prepare and Unprepare are cancelled at each of their awaits in turn, once and twice."""

import asyncio
import json
import threading
import types
from contextlib import asynccontextmanager, suppress
from itertools import count

import pytest

from dra_driver.agent.agent import running_agent
from dra_driver.agent.config import Config, DriverConfig
from dra_driver.kinds.registry import KindConfig
from dra_driver.model.claims import ObjectRef
from dra_driver.model.names import DRIVER
from dra_driver.testing.host import add_vm_devices
from dra_driver.testing.runtime import resolve
from tests.support.kinds import kinds_that_are_on
from tests.support.rig import parameters
from tests.support.scripted_kind import BindingKind

CLAIMS = {
    "edits only": {"vm": "kvm-0"},
    "holds and files": {"vsock": "vsock-0", "slot": "domain-0"},
    "a change to the host": {"card": "card-0", "slot": "domain-0"},
}
# How many awaits after the first cancellation the second comes, if there is one.
SECOND = pytest.mark.parametrize("gap", [None, 1, 2], ids=["once", "twice", "twice-apart"])


@types.coroutine
def cancelling(coroutine, points, reached):
    """Run the coroutine, and cancel its task as it suspends for the n-th time, for each n."""
    resume, value = coroutine.send, None
    for number in count():
        try:
            awaited = resume(value)
        except StopIteration:
            return
        if number in points:
            reached.append(number)
            asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)
        try:
            resume, value = coroutine.send, (yield awaited)
        except BaseException as error:
            resume, value = coroutine.throw, error


async def cancel_at(point, gap, coroutine):
    """Return whether the coroutine had that many awaits."""
    reached = []

    async def run():
        await cancelling(coroutine, {point, point + (gap or 0)}, reached)

    with suppress(asyncio.CancelledError):
        await asyncio.create_task(run())
    return bool(reached)


@asynccontextmanager
async def claims_of_an_agent(rig):
    add_vm_devices(rig.host)
    rig.host.write("/script.json", json.dumps({"cards": 1}))
    rig.host.write("/bus/card-0", "host")
    rig.domain()
    kinds = kinds_that_are_on(hypervisor={}, domain={}, vm={"vsock": True})
    kinds["binding"] = KindConfig(BindingKind, BindingKind.settings_schema(serve="dra"))
    config = DriverConfig.model_construct(
        node_name=rig.name,
        kubeconfig=str(rig.kubeconfig),
        host_root=rig.host.root,
        kubelet_dir=rig.kubelet.root,
        cdi_dir=rig.cdi_dir,
    )
    async with running_agent(Config(config, kinds), {}) as agent:
        driver = agent.components.drivers[DRIVER]
        await driver.rebuilt.wait()
        yield driver.claims


def new_claim(rig, devices):
    configs = [parameters("DomainConfig", domain="lab")] if "slot" in devices else []
    return rig.claim(devices, *configs)


def ref_of(claim):
    return ObjectRef(*(claim["metadata"][key] for key in ("namespace", "name", "uid")))


async def assert_nothing_is_left(rig, claim):
    for thread in threading.enumerate():
        if thread.name.startswith("may-hang"):  # a cancellation does not wait for these
            await asyncio.to_thread(thread.join)
    assert rig.traces(claim) == []
    assert rig.host.read("/bus/card-0") == "host"


@SECOND
@pytest.mark.parametrize("retried", [False, True], ids=["then-unprepared", "then-retried"])
@pytest.mark.parametrize("devices", CLAIMS.values(), ids=CLAIMS)
def test_a_cancelled_prepare_can_be_retried_and_leaves_nothing(rig, devices, retried, gap):
    async def check():
        async with claims_of_an_agent(rig) as claims:
            for point in count():
                ref = ref_of(claim := new_claim(rig, devices))
                if not await cancel_at(point, gap, claims.preparer.prepare(ref, 30)):
                    break
                if retried:
                    prepared = await claims.preparer.prepare(ref, 30)
                    assert resolve(rig.cdi_dir, [device.cdi_id for device in prepared]).env
                    assert rig.host.read("/bus/card-0") == (
                        "guest" if "card" in devices else "host"
                    )
                await claims.unpreparer.unprepare(ref.uid)
                await assert_nothing_is_left(rig, claim)
        return point

    assert asyncio.run(check()) >= 2


@SECOND
@pytest.mark.parametrize("devices", CLAIMS.values(), ids=CLAIMS)
def test_a_cancelled_unprepare_is_finished_by_the_next(rig, devices, gap):
    async def check():
        async with claims_of_an_agent(rig) as claims:
            for point in count():
                ref = ref_of(claim := new_claim(rig, devices))
                await claims.preparer.prepare(ref, 30)
                if not await cancel_at(point, gap, claims.unpreparer.unprepare(ref.uid)):
                    break
                await claims.unpreparer.unprepare(ref.uid)
                await assert_nothing_is_left(rig, claim)
        return point

    assert asyncio.run(check()) >= 1
