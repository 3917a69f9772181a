"""The kind's settings, and NVIDIA's objects: its two opaque configs and the ComputeDomain."""

from functools import partial
from typing import Annotated, Literal, TypeVar

from pydantic import Field

from dra_driver.kinds.nvidia.toolkit import USUAL_HOOK_PATH
from dra_driver.sdk import (
    HOST_ROOT,
    AbsolutePath,
    ClaimOnlySettings,
    Grant,
    KindDescription,
    NodeLabel,
    Schema,
    TenantError,
)
from dra_driver.sdk.cluster import ApiObject, BareMetadata, Fields, Resource, retry_transient
from dra_driver.sdk.domains import DomainType, HeldDomains
from dra_driver.sdk.settings import ObjectName, Uid

P = TypeVar("P", bound=Schema)

NVIDIA_DRIVER = "compute-domain.nvidia.com"
LABEL = "resource.nvidia.com/computeDomain"
MARKER = "label"  # in the driver's state

# It lists no device types, because NVIDIA's chart keeps its own DeviceClasses.
DESCRIPTION = KindDescription(
    host_paths=[HOST_ROOT],
    kubelet_paths={"nvidia-compute-domain": f"plugins/{NVIDIA_DRIVER}"},
    privileged=True,
    node_label=NodeLabel(LABEL, MARKER),
    chart_defaults={
        # A daemon claim gets every GPU, so tenants must not make one. These are NVIDIA's usual
        # namespaces.
        "daemonNamespaces": [
            "nvidia-dra-driver-gpu",
            "dra-driver-nvidia-gpu",
            "gpu-operator",
            "nvidia",
        ]
    },
)


class ComputeDomainSettings(ClaimOnlySettings):
    driver_root: AbsolutePath = "/"
    """Where on the host the driver is: `/run/nvidia/driver` with the GPU Operator's."""
    nvidia_cdi_hook_path: AbsolutePath = USUAL_HOOK_PATH
    """The host's container toolkit, which lists the driver's files."""
    daemon_config_dir: AbsolutePath = "/etc/nvidia-imex"
    """Where NVIDIA's older daemons expect their directory. Newer ones find it at `/imexd`."""
    config_template: Annotated[str, Field(min_length=1, max_length=64 * 1024)] | None = None
    """The text of the daemon's config template, in place of ours."""
    daemon_namespaces: tuple[ObjectName, ...] | None = None
    """The namespaces that may claim the daemon. Without it any may, as with NVIDIA's plugin. The
    chart gives NVIDIA's usual four."""


class _NamesDomain(Schema):
    api_version: Literal["resource.nvidia.com/v1beta1"] = "resource.nvidia.com/v1beta1"
    domain_id: Uid = Field(alias="domainID")
    """The ComputeDomain's UID."""


class ComputeDomainChannelConfig(_NamesDomain):
    kind: Literal["ComputeDomainChannelConfig"]
    allocation_mode: Literal["Single", "All", ""] = "Single"
    """Channel 0, or all 2,048."""


class ComputeDomainDaemonConfig(_NamesDomain):
    kind: Literal["ComputeDomainDaemonConfig"]


class _Spec(Fields, frozen=True):
    num_nodes: int | float = 0  # The API server stores a number such as 2.0000000001 as an integer.


class _NodeStatus(Fields, frozen=True):
    name: str = ""
    status: str = ""


class _Status(Fields, frozen=True):
    status: str = ""
    nodes: tuple[_NodeStatus, ...] | None = None


class ComputeDomain(ApiObject, frozen=True):
    metadata: BareMetadata
    spec: _Spec = _Spec()
    status: _Status = _Status()

    def is_ready_on(self, node_name: str) -> bool:
        by_node = {node.name: node.status for node in self.status.nodes or ()}
        if any(by_node.values()):
            return by_node.get(node_name) == "Ready"
        # Before 25.8 only the whole domain has a status. Since then, a domain that expects no
        # particular number of nodes is Ready while it has none, which says nothing of this one.
        return bool(self.spec.num_nodes) and self.status.status == "Ready"


COMPUTE_DOMAINS = Resource(
    "resource.nvidia.com", "computedomains", "v1beta1", object_type=ComputeDomain
)


def required_config(grant: Grant, schema: type[P]) -> P:
    if (config := grant.config(schema)) is None:
        raise TenantError(
            "the claim must name its ComputeDomain: add the opaque parameters "
            f"{{apiVersion: resource.nvidia.com/v1beta1, kind: {schema.__name__}, domainID: UID}}"
        )
    return config


async def find_domain(
    domains: HeldDomains, domain_type: DomainType[ComputeDomain], uid: str, namespace: str = ""
) -> ComputeDomain:
    """In that namespace, or without one in any."""
    found = await retry_transient(partial(domains.find, domain_type, uid, namespace))
    if found is None:
        where = f' in namespace "{namespace}"' if namespace else ""
        raise TenantError(
            f"ComputeDomain with UID {uid} not found{where}: use the claim template of one "
            "that exists; a pod can't use another namespace's domain"
        )
    return found
