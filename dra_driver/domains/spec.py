"""The checks of a Domain's spec that need no node's settings.

The agent runs them before it uses a Domain, whatever the CRD has refused, because it runs as root.
The controller runs them to say in the status what the agents will do.
"""

from dataclasses import dataclass
from ipaddress import IPv4Network

from dra_driver.domains.artifacts.addresses import Address
from dra_driver.domains.artifacts.spec import Artifact, artifacts_of
from dra_driver.domains.network import parse_subnet
from dra_driver.kube.objects.domain import Domain
from dra_driver.model import reasons
from dra_driver.model.claims import ObjectRef
from dra_driver.model.errors import TenantError, quoted
from dra_driver.model.names import DRIVER, Json, is_file_name

MAX_BYTES = 256 * 1024
MAX_FILES = 64

# By these attributes a Domain slot says which fields of a spec its agent can serve.
NETWORK_ATTRIBUTE = "network"
ARTIFACTS_ATTRIBUTE = "artifacts"


@dataclass(frozen=True)
class CheckedSpec:
    subnet: IPv4Network | None
    artifacts: list[Artifact]


def check_spec(domain: Domain) -> CheckedSpec:
    """Raise TenantError if no node can prepare a claim for this Domain."""
    check_contents(domain)
    checked = CheckedSpec(checked_subnet(domain), artifacts_of(domain))
    for artifact in checked.artifacts:
        try:
            Address.parse(artifact.url)
        except ValueError as rule:
            message = reasons.artifact_failed(domain.name, artifact.name, f"its url {rule}")
            raise TenantError(message) from None
    return checked


def check_contents(domain: Domain) -> None:
    """Raise TenantError if the settings and files can't be shown to pods."""
    settings, files = domain.spec.settings, domain.spec.files
    for name in files:
        if not is_file_name(name):
            raise TenantError(
                f"{named(domain.ref)} has a file named {quoted(name)}: "
                'use letters, digits, ".", "_" and "-", and don\'t start with ".."'
            )
    if len(files) > MAX_FILES:
        raise TenantError(f"{named(domain.ref)} has {len(files)} files: keep at most {MAX_FILES}")
    size = sum(len(text.encode()) for pair in (*settings.items(), *files.items()) for text in pair)
    if size > MAX_BYTES:
        raise TenantError(
            f"{named(domain.ref)} has {size} bytes of settings and files: keep at most {MAX_BYTES}"
        )


def checked_subnet(domain: Domain) -> IPv4Network | None:
    """The CRD checks only the form of the subnet."""
    if (network := domain.spec.network) is None:
        return None
    try:
        return parse_subnet(network.subnet)
    except ValueError as rule:
        raise TenantError(
            f"{named(domain.ref)} has to be made again, because its network.subnet "
            f"{quoted(network.subnet)} {rule}"
        ) from None


def named(domain: ObjectRef) -> str:
    return f'domain "{domain.name}" in namespace "{domain.namespace}"'


def needed_attributes(domain: Domain) -> tuple[str, ...]:
    """A Domain's template selects on these, so that no member goes where it could not start."""
    return (ARTIFACTS_ATTRIBUTE,) if domain.spec.artifacts else ()


def selector_for(attribute: str) -> Json:
    """It tests for the key, because reading an attribute that a slot lacks is an error."""
    return {"cel": {"expression": f'"{attribute}" in device.attributes["{DRIVER}"]'}}
