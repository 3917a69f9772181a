"""Publishes the addresses of the whole cluster in one ConfigMap, for the nodes that have taps."""

import asyncio
from dataclasses import replace
from functools import partial
from ipaddress import IPv4Network
from typing import Any

from msgspec import field

from dra_driver.infra.signals import ticks
from dra_driver.infra.tasks import Tasks
from dra_driver.kinds.tap.cluster_addresses import (
    CONFIG_MAP,
    KEY,
    as_lines,
    ipv4_ranges,
    published_in,
    service_ranges,
)
from dra_driver.kinds.tap.settings import PRIVATE_RANGES
from dra_driver.kube.api import Api
from dra_driver.kube.informer import Informer
from dra_driver.kube.objects.core import Node
from dra_driver.kube.objects.meta import ApiObject, BareMetadata, Fields
from dra_driver.kube.resources import CONFIG_MAPS, NODES, Resource


class _Endpoint(Fields, frozen=True):
    addresses: tuple[str, ...] = ()


class _EndpointSlice(ApiObject, frozen=True):
    endpoints: tuple[_Endpoint, ...] | None = None


class _ServiceSpec(Fields, frozen=True):
    cluster_ips: tuple[str, ...] = field(name="clusterIPs", default=())


class _Service(ApiObject, frozen=True):
    metadata: BareMetadata
    spec: _ServiceSpec = _ServiceSpec()


ENDPOINT_SLICES = Resource("discovery.k8s.io", "endpointslices", "v1", object_type=_EndpointSlice)
SERVICES = Resource("", "services", "v1", object_type=_Service)

# Each write goes to every node that has taps, so a larger object is written less often.
_MIN_PAUSE, _PAUSE_PER_BYTE = 0.5, 50e-6


async def publish_addresses(api: Api, namespace: str) -> None:
    informer = partial(Informer[Any], api, max_relist_delay=1)
    sources = [
        informer(replace(NODES, page=100), _of_node),
        informer(
            ENDPOINT_SLICES, _of_endpoints, namespace="default", fields="metadata.name=kubernetes"
        ),
    ]
    if not await service_ranges(api):
        sources.append(informer(SERVICES, _of_service))
    named = f"metadata.name={CONFIG_MAP}"
    stored = informer(CONFIG_MAPS, published_in, namespace=namespace, fields=named)
    informers = [*sources, stored]
    async with Tasks() as tasks:
        for number, one in enumerate(informers):
            tasks.start(f"watch source {number} of the cluster's addresses", one.run)
        async for _ in ticks(*(one.changes for one in informers)):
            if not all(one.synced for one in informers):
                continue
            lines = as_lines(
                one for source in sources for ranges in source.objects.values() for one in ranges
            )
            # Only the chart makes the object, because Helm refuses to take over another's.
            if any(lines != published for published in stored.objects.values()):
                await api.patch(CONFIG_MAPS, namespace, CONFIG_MAP, {"data": {KEY: lines}})
            await asyncio.sleep(_MIN_PAUSE + len(lines) * _PAUSE_PER_BYTE)


def _of_node(node: Node) -> list[IPv4Network]:
    return ipv4_ranges(sorted(node.addresses))


def _of_endpoints(endpoint_slice: _EndpointSlice) -> list[IPv4Network]:
    endpoints = endpoint_slice.endpoints or ()
    return ipv4_ranges(address for endpoint in endpoints for address in endpoint.addresses)


def _of_service(service: _Service) -> list[IPv4Network]:
    """Only a public address, so that on most clusters a new Service causes no write."""
    addresses = ipv4_ranges(service.spec.cluster_ips)
    return [one for one in addresses if not any(map(one.subnet_of, PRIVATE_RANGES))]
