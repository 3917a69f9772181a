"""The attributes by which a Domain slot says what its agent can serve.

A Domain's template selects on them, so that no member goes to an agent that would ignore a part of
the Domain's spec.
"""

from dra_driver.model.names import DRIVER, Json

# Each is named for the field of the spec that needs it.
NETWORK_ATTRIBUTE = "network"
ARTIFACTS_ATTRIBUTE = "artifacts"


def needed_attributes(domain: Json) -> tuple[str, ...]:
    spec = domain.get("spec") or {}
    return tuple(name for name in (NETWORK_ATTRIBUTE, ARTIFACTS_ATTRIBUTE) if spec.get(name))


def selector_for(attribute: str) -> Json:
    """It tests for the key, because reading an attribute that a slot lacks is an error."""
    return {"cel": {"expression": f'"{attribute}" in device.attributes["{DRIVER}"]'}}
