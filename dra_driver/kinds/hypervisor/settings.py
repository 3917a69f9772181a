"""The hypervisor kind's settings and opaque parameters."""

import logging
from collections.abc import Mapping
from typing import Literal

from dra_driver.kinds.settings import ClassicCount, KindSettings, Slots
from dra_driver.model.errors import InputError
from dra_driver.parsing.schema import Schema, UnixId, validate

log = logging.getLogger(__name__)

_NOBODY = 65534
_HYPERLIGHT_VARIABLES = {
    "DEVICE_COUNT": "classicCount",
    "DEVICE_UID": "classicUid",
    "DEVICE_GID": "classicGid",
}


class HypervisorSettings(KindSettings):
    slots: Slots | None = None
    classic_count: ClassicCount = 2000
    classic_uid: UnixId = _NOBODY
    classic_gid: UnixId = _NOBODY

    def with_variables(self, environ: Mapping[str, str]) -> "HypervisorSettings":
        """Hyperlight's variables beat the file. As with Hyperlight, a bad one only warns."""
        settings = self
        for variable, key in _HYPERLIGHT_VARIABLES.items():
            if value := environ.get(variable):
                before = settings.model_dump(by_alias=True)
                try:
                    settings = validate(HypervisorSettings, before | {key: value})
                except InputError as error:
                    log.warning("ignoring %s and using %s: %s", variable, before[key], error)
        return settings


class HypervisorConfig(Schema):
    """Who owns the device node in the container. What is left out is the container user's."""

    api_version: Literal["dra.hypervisor/v1alpha1"] = "dra.hypervisor/v1alpha1"
    kind: Literal["HypervisorConfig"]
    uid: UnixId | None = None
    gid: UnixId | None = None
