"""The checks of a Domain's spec that need no node's settings.

The agent runs them before it uses a Domain, whatever the CRD has refused, because it runs as root.
The controller runs them to say in the status what the agents will do.
"""

from ipaddress import IPv4Network

from dra_driver.domains.artifacts.addresses import Address
from dra_driver.domains.artifacts.spec import artifacts_of
from dra_driver.domains.network import subnet_of
from dra_driver.kube.objects.domain import Domain
from dra_driver.kube.objects.meta import typed
from dra_driver.kube.partial import PartialResource
from dra_driver.kube.readers import fields, short, whole
from dra_driver.kube.untyped import DOMAINS
from dra_driver.model.errors import TenantError, quoted
from dra_driver.model.names import DRIVER, Json, is_file_name

MAX_BYTES = 256 * 1024
MAX_FILES = 64

# The CRD bounds each of these. That leaves `claimTemplate`, which no node reads.
SPEC_FIELDS = dict.fromkeys(("settings", "files", "size", "network", "artifacts"), whole)
DOMAINS_FOR_NODES = PartialResource.of(
    DOMAINS, spec=fields(**SPEC_FIELDS), status=fields(members=whole, formed=short)
)


def check_spec(domain: Domain | Json) -> None:
    """Raise TenantError if no node can prepare a claim for this Domain."""
    domain = typed(domain, Domain)
    check_contents(domain)
    checked_subnet(domain)
    for artifact in artifacts_of(domain):
        try:
            Address.parse(artifact.url)
        except ValueError as rule:
            raise TenantError(
                f'artifact "{artifact.name}" of domain "{domain.name}": its url {rule}'
            ) from None


def check_contents(domain: Domain | Json) -> None:
    """Raise TenantError if the settings and files can't be shown to pods."""
    domain = typed(domain, Domain)
    settings, files = domain.spec.settings, domain.spec.files
    for name in files:
        if not is_file_name(name):
            raise TenantError(
                f"{_named(domain)} has a file named {quoted(name)}: "
                'use letters, digits, ".", "_" and "-", and don\'t start with ".."'
            )
    if len(files) > MAX_FILES:
        raise TenantError(f"{_named(domain)} has {len(files)} files: keep at most {MAX_FILES}")
    size = sum(len(text.encode()) for pair in (*settings.items(), *files.items()) for text in pair)
    if size > MAX_BYTES:
        raise TenantError(
            f"{_named(domain)} has {size} bytes of settings and files: keep at most {MAX_BYTES}"
        )


def checked_subnet(domain: Domain | Json) -> IPv4Network | None:
    """The CRD checks only the form of the subnet."""
    domain = typed(domain, Domain)
    try:
        return subnet_of(domain)
    except ValueError as rule:
        subnet = domain.spec.network and domain.spec.network.subnet
        raise TenantError(
            f"{_named(domain)} has to be made again, because its network.subnet "
            f"{quoted(subnet)} {rule}"
        ) from None


def _named(domain: Domain) -> str:
    return f'domain "{domain.name}" in namespace "{domain.namespace}"'


# The attributes by which a Domain slot says what its agent can serve.
#
# A Domain's template selects on them, so that no member goes to an agent that would ignore a part
# of the Domain's spec.


# Each is named for the field of the spec that needs it.
NETWORK_ATTRIBUTE = "network"
ARTIFACTS_ATTRIBUTE = "artifacts"


def needed_attributes(domain: Domain | Json) -> tuple[str, ...]:
    spec = typed(domain, Domain).spec
    needs = {NETWORK_ATTRIBUTE: spec.network, ARTIFACTS_ATTRIBUTE: spec.artifacts}
    return tuple(name for name, needed in needs.items() if needed)


def selector_for(attribute: str) -> Json:
    """It tests for the key, because reading an attribute that a slot lacks is an error."""
    return {"cel": {"expression": f'"{attribute}" in device.attributes["{DRIVER}"]'}}
