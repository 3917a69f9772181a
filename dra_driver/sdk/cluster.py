"""Reading, watching and changing objects in the API server, through `Node.api` and `Node.own`.

To read another resource, describe its objects with a frozen subclass of `ApiObject`, and their
parts with `Fields`. Give that class to `Resource` as its `object_type`.

A release may change this module, and its changelog then says how.
"""

from dra_driver.kube.api import Api, retry_transient
from dra_driver.kube.claims import claim_of, reserving_groups, reserving_pods
from dra_driver.kube.credentials import own_namespace
from dra_driver.kube.events import REPEAT_INTERVAL, report_failed_hook
from dra_driver.kube.informer import Informer
from dra_driver.kube.objects.core import ConfigMap
from dra_driver.kube.objects.dra import AllocatedClaim, DeviceStatus, NetworkData
from dra_driver.kube.objects.meta import ApiObject, BareMetadata, Fields
from dra_driver.kube.own_node import DEFAULT_PODS, OwnNode
from dra_driver.kube.resources import (
    ALLOCATED_CLAIMS,
    CLAIM_DRIVER,
    CLAIM_STATUS,
    CONFIG_MAPS,
    EVENTS,
    NODES,
    SLICES,
    Resource,
)
from dra_driver.kube.transport import ApiError
from dra_driver.model.names import API_VERSION, Json

__all__ = [
    "ALLOCATED_CLAIMS",
    "API_VERSION",
    "CLAIM_DRIVER",
    "CLAIM_STATUS",
    "CONFIG_MAPS",
    "DEFAULT_PODS",
    "EVENTS",
    "NODES",
    "REPEAT_INTERVAL",
    "SLICES",
    "AllocatedClaim",
    "Api",
    "ApiError",
    "ApiObject",
    "BareMetadata",
    "ConfigMap",
    "DeviceStatus",
    "Fields",
    "Informer",
    "Json",
    "NetworkData",
    "OwnNode",
    "Resource",
    "claim_of",
    "own_namespace",
    "report_failed_hook",
    "reserving_groups",
    "reserving_pods",
    "retry_transient",
]
