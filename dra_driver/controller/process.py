"""The controller's entry point: its config, signals, probes and leader election."""

import asyncio
import logging
import secrets
import signal
import socket
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from prometheus_client.core import GaugeMetricFamily
from pydantic import Field

from dra_driver.controller.addresses import publish_addresses
from dra_driver.controller.claim_checks import ClaimChecks
from dra_driver.controller.leader_election import LeaderElection
from dra_driver.controller.reconciler import Reconciler
from dra_driver.infra.logs import configure_logs
from dra_driver.infra.probes import serving_probes
from dra_driver.infra.process_config import ProcessConfig
from dra_driver.infra.schema import ObjectName, Seconds
from dra_driver.infra.tasks import keep_trying, running
from dra_driver.kube.api import Api, NoDraError
from dra_driver.kube.connection import connect
from dra_driver.kube.credentials import own_namespace
from dra_driver.model.checks import Check
from dra_driver.model.errors import InputError

log = logging.getLogger(__name__)

LEASE_NAME = "dra-driver-controller"
_DRA_CHECK_INTERVAL = 15.0


class ControllerConfig(ProcessConfig):
    namespace: ObjectName = Field(default_factory=own_namespace)
    lease_duration: Seconds = 15.0


def run_controller(config: ControllerConfig, environ: Mapping[str, str]) -> None:
    configure_logs(config.log_format, config.log_level)
    asyncio.run(serve(config, environ))


async def serve(config: ControllerConfig, environ: Mapping[str, str]) -> None:
    stop = asyncio.Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(signal_number, stop.set)
    # The Lease has its own connections, so that renewing it never waits for another request.
    async with (
        connect(config.kubeconfig, environ) as api,
        connect(config.kubeconfig, environ) as lease_api,
    ):
        if api is None or lease_api is None:
            raise InputError(["no API server: give --kubeconfig, or run in a pod"])
        identity = f"{socket.gethostname()}-{secrets.token_hex(4)}"
        election = LeaderElection(
            lease_api, config.namespace, LEASE_NAME, identity, config.lease_duration
        )

        def checks() -> list[Check]:
            role = "leading" if election.is_leader else "standing by"
            return [Check("lease", election.problem or role, ok=election.problem is None)]

        def gauges() -> list[GaugeMetricFamily]:
            help_text = "1 if this controller holds the Lease."
            return [
                GaugeMetricFamily("dra_driver_controller_leader", help_text, election.is_leader)
            ]

        check_claim = ClaimChecks().check

        async def lead() -> None:
            publish = partial(publish_addresses, api, config.namespace)
            async with running("publish the cluster's addresses", publish):
                await keep_trying(
                    "find out whether the cluster has DRA", partial(_wait_for_dra, api)
                )
                await Reconciler(api, check_claim).run()

        probes = serving_probes(config.http_address, checks, gauges)
        async with probes, running("campaign", partial(election.run, lead)):
            await stop.wait()
        await election.release()
    log.info("stopped")


async def _wait_for_dra(api: Api) -> None:
    """Until a cluster has it, Domains can have no members, and only taps need the controller."""
    while True:
        with suppress(NoDraError):
            await api.dra_version()
            return
        await asyncio.sleep(_DRA_CHECK_INTERVAL)
