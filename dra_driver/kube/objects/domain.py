"""The Domain, as helm/dra-driver/files/domains.yaml defines it. The CRD bounds each field."""

from msgspec import Raw, field
from msgspec.structs import force_setattr

from dra_driver.kube.objects.dra import DeviceConfig, DeviceRequest
from dra_driver.kube.objects.meta import (
    NULL,
    ApiObject,
    BareMetadata,
    Condition,
    Fields,
    decode,
    text_field,
)

# For a CRD's integer, the API server also accepts and stores a number such as 2.0000000001.
NearInteger = int | float


class Network(Fields, frozen=True):
    subnet: str = ""


class CloudInit(Fields, frozen=True):
    user_data: str = ""


class ArtifactEntry(Fields, frozen=True):
    name: str = ""
    url: str = ""
    sha256: str = ""
    size: NearInteger = 0
    decompress: str = ""
    file: str = ""


class ClaimTemplateRequest(Fields, frozen=True):
    """`spec.claimTemplate`."""

    name: str = ""
    device_classes: tuple[str, ...] = ()
    requests: tuple[DeviceRequest, ...] = ()
    config: tuple[DeviceConfig, ...] = ()


class DomainSpec(Fields, frozen=True):
    settings: dict[str, str] = {}
    files: dict[str, str] = {}
    stored_size: NearInteger | None = field(name="size", default=None)
    network: Network | None = None
    cloud_init: CloudInit | None = None
    artifacts: tuple[ArtifactEntry, ...] = ()
    # As text it is small, and costs nothing to whoever has already judged it.
    egress_text: Raw = field(name="egress", default=NULL)
    # The CRD does not bound this one. It keeps the text of the whole object in memory.
    claim_template_text: Raw = field(name="claimTemplate", default=NULL)

    @property
    def size(self) -> int | None:
        return None if self.stored_size is None else round(self.stored_size)

    @property
    def claim_template(self) -> ClaimTemplateRequest | None:
        """Of a template that the API server would refuse, it may give only the name."""
        text = self.claim_template_text
        if text == NULL:
            return None
        try:
            return decode(text, ClaimTemplateRequest)
        except ValueError:  # The CRD has no schema for parts of it.
            return ClaimTemplateRequest(text_field(text, "name") or "")


class Member(Fields, frozen=True):
    index: int = -1
    pod: str = ""
    pod_uid: str = field(name="podUID", default="")
    node: str = ""
    address: str = ""
    ready: bool = False  # the pod's own readiness
    public_key: str = ""  # of its tap's tunnel, in base64


class DomainStatus(Fields, frozen=True):
    observed_generation: int = 0
    formed: bool = False
    members: tuple[Member, ...] = ()
    departed: tuple[Member, ...] = ()
    conditions: tuple[Condition, ...] = ()


class Domain(ApiObject, frozen=True):
    spec: DomainSpec = DomainSpec()
    status: DomainStatus | None = None  # None until the controller has seen it


class NodeDomain(Domain, frozen=True):
    """A Domain without the parts that have no bound. No node reads those."""

    metadata: BareMetadata

    def __post_init__(self) -> None:
        force_setattr(self.spec, "claim_template_text", NULL)
        # Until it is copied, a Raw keeps the whole object in memory.
        force_setattr(self.spec, "egress_text", self.spec.egress_text.copy())
