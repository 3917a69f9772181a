"""Keeps one DRA driver's sockets in place, and knows whether the kubelet has registered it."""

import logging
import re
from pathlib import Path

from dra_driver.agent.dra import health
from dra_driver.agent.dra import service as dra
from dra_driver.agent.instance import Instance
from dra_driver.agent.kubelet.rpc import Context, ServedSocket, handlers, until_next_poll
from dra_driver.agent.kubelet.wire import registration_pb2 as wire
from dra_driver.infra.files import names_in
from dra_driver.infra.signals import Signal, ticks
from dra_driver.model.names import DRIVER

log = logging.getLogger(__name__)

_GRACE = 5.0  # for calls under way when the agent stops


def socket_paths(kubelet_dir: Path, driver: str, instance: int) -> tuple[Path, Path]:
    """Where the kubelet finds the plugin, and where it then calls it."""
    return (
        kubelet_dir / "plugins_registry" / f"{driver}-{instance}-reg.sock",
        kubelet_dir / "plugins" / DRIVER / f"{driver.partition('.')[0]}-{instance}.sock",
    )


class DraPlugin:
    def __init__(
        self,
        kubelet_dir: Path,
        driver: str,
        instance: Instance,
        claims: dra.DraService,
        health_service: health.HealthService,
    ) -> None:
        self.registered = False
        self.refusal: str | None = None  # the kubelet's
        self.changes = Signal()
        self._kubelet_dir, self._driver, self._instance = kubelet_dir, driver, instance
        self._health = health_service
        registration = handlers(
            wire.DESCRIPTOR.services_by_name["Registration"],
            GetInfo=self._get_info,
            NotifyRegistrationStatus=self._notify,
        )
        services = [*claims.handlers(), *health_service.handlers()]
        announcement, endpoint = socket_paths(kubelet_dir, driver, instance.number)
        self._announcement = ServedSocket(announcement, instance.number, [registration])
        self._endpoint = ServedSocket(endpoint, instance.number, services)

    @property
    def kubelet_lacks_dra(self) -> bool:
        """As when its feature gate is off, or it is older than the control plane."""
        return "no handler registered" in (self.refusal or "")

    async def run(self) -> None:
        try:
            self._remove_dead_sockets()
            async for _ in ticks(every=until_next_poll):
                if not self._endpoint.intact:
                    await self._announcement.close()  # so that the kubelet connects afresh
                    await self._endpoint.open()
                if not self._announcement.intact:
                    self._set_status(False, None)
                    await self._announcement.open()
        finally:
            self._set_status(False, None)
            await self._announcement.close()
            self._health.end_streams()
            await self._endpoint.close(_GRACE)

    def _remove_dead_sockets(self) -> None:
        """Those of agents that crashed, which the kubelet would keep dialling."""
        pattern = re.compile(rf"{re.escape(self._driver)}-([0-9]+)-reg\.sock")
        for match in filter(None, map(pattern.fullmatch, names_in(self._announcement.path.parent))):
            if vacancy := self._instance.vacancy(int(match[1])):
                try:
                    for path in socket_paths(self._kubelet_dir, self._driver, int(match[1])):
                        path.unlink(missing_ok=True)
                finally:
                    vacancy.release()

    def _set_status(self, registered: bool, refusal: str | None) -> None:
        self.registered, self.refusal = registered, refusal
        self.changes.notify()

    async def _get_info(self, request: wire.InfoRequest, context: Context) -> wire.PluginInfo:
        return wire.PluginInfo(
            type="DRAPlugin",
            name=self._driver,
            endpoint=str(self._endpoint.path),
            supported_versions=[*dra.VERSIONS, *health.VERSIONS],
        )

    async def _notify(
        self, status: wire.RegistrationStatus, context: Context
    ) -> wire.RegistrationStatusResponse:
        if status.plugin_registered:
            log.info("the kubelet registered %s", self._driver)
        elif status.error != self.refusal:
            log.warning("the kubelet refused %s: %s", self._driver, status.error)
        self._set_status(status.plugin_registered, status.error or None)
        return wire.RegistrationStatusResponse()
