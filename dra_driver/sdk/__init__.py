"""What a kind is written against. A kind in another package imports from here and nowhere else.

These names keep working in later releases. See docs/dev/writing-a-kind.md.
"""

from dra_driver.infra.schema import Schema
from dra_driver.kube.resources import Resource
from dra_driver.model.claims import Claim
from dra_driver.model.devices import (
    ClassicCdi,
    ClassicResource,
    Device,
    Offer,
    Shared,
    Version,
    slot_names,
)
from dra_driver.model.edits import (
    READ_ONLY,
    WRITABLE,
    ClassicAnswer,
    DeviceNode,
    Edits,
    Hook,
    Mount,
)
from dra_driver.model.errors import ClaimError, DriverError, TenantError, WaitError
from dra_driver.model.host import Host
from dra_driver.sdk.description import (
    HOST_DEV,
    HOST_ROOT,
    HOST_SYS,
    DeviceType,
    HostPath,
    KindDescription,
    WhenSet,
)
from dra_driver.sdk.hardware import node_identities, pci_identity
from dra_driver.sdk.interface import Change, Grant, HostChangingKind, Kind, Node, State
from dra_driver.sdk.roster import Roster, Seen
from dra_driver.sdk.settings import (
    ClaimOnlySettings,
    EntrySettings,
    ExclusiveSettings,
    KindSettings,
    Slots,
)

__all__ = [
    "HOST_DEV",
    "HOST_ROOT",
    "HOST_SYS",
    "READ_ONLY",
    "WRITABLE",
    "Change",
    "Claim",
    "ClaimError",
    "ClaimOnlySettings",
    "ClassicAnswer",
    "ClassicCdi",
    "ClassicResource",
    "Device",
    "DeviceNode",
    "DeviceType",
    "DriverError",
    "Edits",
    "EntrySettings",
    "ExclusiveSettings",
    "Grant",
    "Hook",
    "Host",
    "HostChangingKind",
    "HostPath",
    "Kind",
    "KindDescription",
    "KindSettings",
    "Mount",
    "Node",
    "Offer",
    "Resource",
    "Roster",
    "Schema",
    "Seen",
    "Shared",
    "Slots",
    "State",
    "TenantError",
    "Version",
    "WaitError",
    "WhenSet",
    "node_identities",
    "pci_identity",
    "slot_names",
]
