"""What a kind is written against. See docs/dev/writing-a-kind.md.

These names keep working in later releases, and are all that most kinds need. The modules below have
the rest. A release may change them, and its changelog then says how.

    sdk.settings             more types and validators for settings and parameters
    sdk.hardware             PCI addresses, NUMA nodes and other readings of sysfs
    sdk.diagnosis            a kind's own checks for `doctor`, advice for `explain`, and traces
    sdk.runtime              threads, signals, files, locks and holds
    sdk.cluster              the API server
    sdk.domains              Domains, their members and their artifacts
    sdk.network_namespaces   entering a pod's network namespace

Every other module of the driver is private. The built-in kinds keep to the same rule.
"""

from dra_driver.infra.schema import AbsolutePath, Integer, Schema, Seconds, UnixId
from dra_driver.kube.resources import Resource
from dra_driver.model.claims import Claim, ObjectRef
from dra_driver.model.devices import (
    MAX_SHARED_NAME_LENGTH,
    MAX_SLOTS,
    Attribute,
    CdiSpec,
    ClassicCdi,
    ClassicResource,
    Device,
    Offer,
    Route,
    Shared,
    Version,
    device_of_slot,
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
    merged,
)
from dra_driver.model.errors import (
    ClaimError,
    DriverError,
    InputError,
    TenantError,
    WaitError,
    excerpt,
    first_few,
    quoted,
)
from dra_driver.model.host import Host
from dra_driver.model.kind_description import (
    EACH_ENTRY,
    HOST_DEV,
    HOST_ROOT,
    HOST_SYS,
    DeviceType,
    HostPath,
    KindDescription,
    NodeLabel,
    WhenSet,
)
from dra_driver.model.names import (
    DRIVER,
    as_variable,
    kubernetes_architecture,
    label_for,
    shortened,
)
from dra_driver.sdk.hardware import node_identities, pci_identity
from dra_driver.sdk.interface import Change, Grant, HostChangingKind, Kind, Node, State
from dra_driver.sdk.roster import Roster, Seen, classic_ids
from dra_driver.sdk.settings import (
    ClaimOnlySettings,
    ClassicCount,
    ClassicName,
    EntrySettings,
    ExclusiveSettings,
    KindSettings,
    Slots,
)

__all__ = [
    "DRIVER",
    "EACH_ENTRY",
    "HOST_DEV",
    "HOST_ROOT",
    "HOST_SYS",
    "MAX_SHARED_NAME_LENGTH",
    "MAX_SLOTS",
    "READ_ONLY",
    "WRITABLE",
    "AbsolutePath",
    "Attribute",
    "CdiSpec",
    "Change",
    "Claim",
    "ClaimError",
    "ClaimOnlySettings",
    "ClassicAnswer",
    "ClassicCdi",
    "ClassicCount",
    "ClassicName",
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
    "InputError",
    "Integer",
    "Kind",
    "KindDescription",
    "KindSettings",
    "Mount",
    "Node",
    "NodeLabel",
    "ObjectRef",
    "Offer",
    "Resource",
    "Roster",
    "Route",
    "Schema",
    "Seconds",
    "Seen",
    "Shared",
    "Slots",
    "State",
    "TenantError",
    "UnixId",
    "Version",
    "WaitError",
    "WhenSet",
    "as_variable",
    "classic_ids",
    "device_of_slot",
    "excerpt",
    "first_few",
    "kubernetes_architecture",
    "label_for",
    "merged",
    "node_identities",
    "pci_identity",
    "quoted",
    "shortened",
    "slot_names",
]
