"""The cluster's own addresses, which guests are kept from even where they are public ones.

The agent knows them from three places, and keeps a file for each, which the helper reads. A file is
replaced only by a newer answer, so neither an outage nor a deleted object opens an address.
"""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from ipaddress import IPv4Network, collapse_addresses

from dra_driver.kinds.tap.helper_files import HelperFiles
from dra_driver.sdk import Node
from dra_driver.sdk.cluster import (
    CONFIG_MAPS,
    Api,
    ApiError,
    ApiObject,
    ConfigMap,
    Fields,
    Informer,
    OwnNode,
    Resource,
    own_namespace,
    retry_transient,
)
from dra_driver.sdk.runtime import Signal, Tasks, on_disk, running, ticks, until, waiting_for


class _ServiceCidrSpec(Fields, frozen=True):
    cidrs: tuple[str, ...] = ()


class _ServiceCidr(ApiObject, frozen=True):
    spec: _ServiceCidrSpec = _ServiceCidrSpec()


# The controller publishes this in the driver's namespace, so that no agent watches all Nodes.
CONFIG_MAP, KEY = "dra-driver-cluster-addresses", "addresses"
SERVICE_CIDRS = Resource("networking.k8s.io", "servicecidrs", "v1", object_type=_ServiceCidr)
SOURCES = OWN_NODE, SERVICE_RANGES, PUBLISHED = "node", "services", "published"
UPGRADE_CHECK_INTERVAL = 600.0  # for a cluster that does not serve ServiceCIDRs yet


def ipv4_ranges(words: Iterable[str]) -> list[IPv4Network]:
    """Leave out host names and IPv6 addresses, since a guest can send to neither."""
    ranges = []
    for word in words:
        with suppress(ValueError):
            ranges.append(IPv4Network(word, strict=False))
    return ranges


def as_lines(ranges: Iterable[IPv4Network]) -> str:
    return "".join(f"{one}\n" for one in collapse_addresses(ranges))


def published_in(config_map: ConfigMap) -> str:
    return config_map.data.get(KEY, "")


async def service_ranges(api: Api) -> Informer[str] | None:
    """Return an informer that has tried its first list, or None if there are no ServiceCIDRs.

    They are stable from Kubernetes 1.33. Some clusters, such as GKE's, serve the beta.
    """
    for resource in (SERVICE_CIDRS, replace(SERVICE_CIDRS, version="v1beta1")):
        informer = Informer(api, resource, lambda found: as_lines(ipv4_ranges(found.spec.cidrs)))
        if await _first_list(informer) != 404:
            return informer
    return None


async def _first_list(informer: Informer[str]) -> int | None:
    """Return the HTTP status of a refusal that a retry would not mend."""
    try:
        await retry_transient(informer.list)
    except ApiError as error:
        return error.status
    return None


class ClusterAddresses:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._directory = HelperFiles(node.state).cluster_addresses
        self._unknown = set(SOURCES) if node.api else set()
        self._learned = Signal()

    async def wait_until_known(self) -> None:
        """Return once each source has been read, or has proved to be missing or forbidden."""
        what = "the API server, to read the addresses that guests are kept from"
        with waiting_for(lambda: what, fault=True):
            await until(lambda: not self._unknown, self._learned)

    async def follow(self) -> None:
        api, own = self._node.api, self._node.own
        if api and own:
            async with Tasks() as tasks:
                tasks.start("follow the Services' ranges", partial(self._follow_services, api))
                tasks.start("follow the cluster's addresses", partial(self._follow_published, api))
                await self._follow_own_node(own)

    async def _follow_own_node(self, own: OwnNode) -> None:
        api_server = self._node.environ.get("KUBERNETES_SERVICE_HOST", "")
        async for _ in ticks(own.changes):
            if own.facts:
                await self._keep(
                    OWN_NODE, as_lines(ipv4_ranges([*own.facts.addresses, api_server]))
                )

    async def _follow_services(self, api: Api) -> None:
        while not (cidrs := await service_ranges(api)):
            self._note_known(SERVICE_RANGES)
            await asyncio.sleep(UPGRADE_CHECK_INTERVAL)
        await self._follow(SERVICE_RANGES, cidrs)

    async def _follow_published(self, api: Api) -> None:
        namespace = self._node.environ.get("POD_NAMESPACE") or own_namespace()
        named = f"metadata.name={CONFIG_MAP}"
        published = Informer(api, CONFIG_MAPS, published_in, namespace=namespace, fields=named)
        await _first_list(published)
        await self._follow(PUBLISHED, published)

    async def _follow(self, source: str, informer: Informer[str]) -> None:
        async with running(f"watch the addresses in {source}", informer.run):
            async for _ in ticks(informer.changes):
                # If its first list was refused it has nothing, and claims need not wait for it.
                await self._keep(source, "".join(sorted(informer.objects.values())))

    async def _keep(self, source: str, lines: str) -> None:
        notes = self._node.state.notes

        def write() -> None:
            with notes.locked("the cluster's addresses"):  # two agents may run at once
                notes.write(self._directory / source, lines.encode())

        if lines:
            await on_disk(write)
        self._note_known(source)

    def _note_known(self, source: str) -> None:
        self._unknown.discard(source)
        self._learned.notify()
