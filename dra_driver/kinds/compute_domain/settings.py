"""The kind's settings, and NVIDIA's two opaque configs."""

from typing import Annotated, Literal

from pydantic import Field

from dra_driver.infra.parsing.schema import AbsolutePath, ObjectName, Schema, Uid
from dra_driver.sdk.nvidia.toolkit import USUAL_HOOK_PATH
from dra_driver.sdk.settings import ClaimOnlySettings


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
