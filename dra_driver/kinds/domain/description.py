from dra_driver.model.names import DRIVER
from dra_driver.sdk.description import DeviceType, KindDescription

DESCRIPTION = KindDescription(
    device_types=[
        DeviceType(
            {"kind": "domain"},
            device_class=f"domain.{DRIVER}",
            # Whether `ready` and `files` exist is up to the Domain, so their absence says nothing.
            log_patterns=[r"/run/domains(?!/[^/\s]+/(?:ready|files))", "DRA_DOMAIN_"],
        )
    ],
    needs_controller=True,
    on_by_default=True,
)
