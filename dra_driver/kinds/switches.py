"""What the agent must know of the built-in kinds before it imports any of them."""

# `make generate` writes this file from the kinds' descriptions. Do not edit it.

ON_BY_DEFAULT = (
    "hypervisor",
    "domain",
)
# Variables of the replaced plugins that turn a kind on or off, whatever the file says.
SWITCHES = {
    "nitroCpu": "ENCLAVE_CPU_ADVERTISEMENT",
}
