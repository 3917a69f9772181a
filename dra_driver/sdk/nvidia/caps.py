"""The nodes of the driver's capabilities and IMEX channels."""

# As /proc/devices lists them.
CAPS_DRIVER = "nvidia-caps"
CHANNELS_DRIVER = "nvidia-caps-imex-channels"


def capability_path(minor: int | str) -> str:
    return f"/dev/{CAPS_DRIVER}/nvidia-cap{minor}"


def channel_path(number: int) -> str:
    return f"/dev/{CHANNELS_DRIVER}/channel{number}"
