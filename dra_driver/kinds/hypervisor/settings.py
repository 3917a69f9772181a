"""The hypervisor kind's settings and opaque parameters."""

from typing import Literal

from dra_driver.kinds.settings import ClassicCount, KindSettings, Slots
from dra_driver.parsing.schema import Schema, UnixId

_NOBODY = 65534
HYPERLIGHT_VARIABLES = {
    "DEVICE_COUNT": "classicCount",
    "DEVICE_UID": "classicUid",
    "DEVICE_GID": "classicGid",
}


class HypervisorSettings(KindSettings):
    slots: Slots | None = None
    classic_count: ClassicCount = 2000
    classic_uid: UnixId = _NOBODY
    classic_gid: UnixId = _NOBODY


class HypervisorConfig(Schema):
    """Who owns the device node in the container. What is left out is the container user's."""

    api_version: Literal["dra.hypervisor/v1alpha1"] = "dra.hypervisor/v1alpha1"
    kind: Literal["HypervisorConfig"]
    uid: UnixId | None = None
    gid: UnixId | None = None
