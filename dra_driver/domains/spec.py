"""The checks of a Domain's spec that need no node's settings.

The agent runs them before it uses a Domain, whatever the CRD has refused, because it runs as root.
The controller runs them to say in the status what the agents will do.
"""

import hashlib
from collections import deque
from dataclasses import dataclass
from ipaddress import IPv4Network

from dra_driver.domains.artifacts.spec import Artifact, artifacts_of
from dra_driver.domains.egress import Egress
from dra_driver.domains.network import parse_subnet
from dra_driver.infra.schema import validate
from dra_driver.kube.objects.domain import Domain
from dra_driver.kube.objects.meta import NULL, decode
from dra_driver.model.claims import ObjectRef
from dra_driver.model.errors import InputError, TenantError, quoted
from dra_driver.model.names import DRIVER, Json, is_file_name

MAX_BYTES = 256 * 1024
MAX_FILES = 64
MAX_EGRESS_PORTS = 8192  # in all the rules. Each takes almost 1 KiB while it is checked.

# By these attributes a Domain slot says which fields of a spec its agent can serve.
NETWORK_ATTRIBUTE = "network"
ARTIFACTS_ATTRIBUTE = "artifacts"
DECOMPRESS_ATTRIBUTE = "decompress"
REGISTRIES_ATTRIBUTE = "registries"
EGRESS_ATTRIBUTE = "egress"
CLOUD_INIT_ATTRIBUTE = "cloudInit"
# By this one a tap says that its node can encrypt a Domain's network.
WIREGUARD_ATTRIBUTE = "wireguard"

# Digests of the `egress` that passed lately, so that a burst of Prepares checks a long one once.
_valid_egress: deque[bytes] = deque(maxlen=64)


@dataclass(frozen=True)
class CheckedSpec:
    subnet: IPv4Network | None
    artifacts: list[Artifact]


def check_spec(domain: Domain) -> CheckedSpec:
    """Raise TenantError if no node can prepare a claim for this Domain."""
    check_contents(domain)
    if (digest := hashlib.sha256(domain.spec.egress_text).digest()) not in _valid_egress:
        checked_egress(domain)
        _valid_egress.append(digest)
    return CheckedSpec(checked_subnet(domain), artifacts_of(domain))


def check_contents(domain: Domain) -> None:
    """Raise TenantError if the settings, files and user data can't be shown to pods."""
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
    what = "settings and files"
    if cloud_init := domain.spec.cloud_init:
        size, what = size + len(cloud_init.user_data.encode()), "settings, files and userData"
    if size > MAX_BYTES:
        raise TenantError(
            f"{named(domain.ref)} has {size} bytes of {what}: keep at most {MAX_BYTES}"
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


def checked_egress(domain: Domain) -> Egress | None:
    """Return None if the Domain states none. The CRD checks only the form of a range."""
    if (text := domain.spec.egress_text) == NULL:
        return None
    try:
        egress = validate(Egress, decode(text, object), at=("spec", "egress"))
    except InputError as faults:
        raise TenantError(f"{named(domain.ref)} is not valid: {faults}") from None
    if (ports := sum(len(rule.ports or ()) for rule in egress.allow)) > MAX_EGRESS_PORTS:
        raise TenantError(
            f"{named(domain.ref)} has {ports} ports in spec.egress.allow: keep at most "
            f"{MAX_EGRESS_PORTS}, or leave ports out of a rule to open every port"
        )
    return egress


def named(domain: ObjectRef) -> str:
    return f'domain "{domain.name}" in namespace "{domain.namespace}"'


def needed_attributes(domain: Domain) -> tuple[str, ...]:
    """A Domain's template selects on these, so that no member goes where it could not start.

    Nor does one go to an older agent, which would ignore a field that it does not know.
    """
    stated = {
        ARTIFACTS_ATTRIBUTE: bool(domain.spec.artifacts),
        DECOMPRESS_ATTRIBUTE: any(one.decompress for one in domain.spec.artifacts),
        REGISTRIES_ATTRIBUTE: any(
            one.url.lower().startswith("oci:") for one in domain.spec.artifacts
        ),
        EGRESS_ATTRIBUTE: domain.spec.egress_text != NULL,
        CLOUD_INIT_ATTRIBUTE: domain.spec.cloud_init is not None,
    }
    return tuple(attribute for attribute, is_stated in stated.items() if is_stated)


def selector_for(attribute: str) -> Json:
    """It tests for the key, because reading an attribute that a slot lacks is an error."""
    return {"cel": {"expression": f'"{attribute}" in device.attributes["{DRIVER}"]'}}
