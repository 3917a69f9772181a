"""What NVIDIA's other components say to a device plugin, through the node's labels."""

from dataclasses import dataclass

from dra_driver.infra.cluster.own_node import OwnNode
from dra_driver.kinds.nvidia_gpu.config import CONFIG_LABEL

_DEPLOY = "nvidia.com/gpu.deploy.device-plugin"
_MIG_STATE = "nvidia.com/mig.config.state"


@dataclass(frozen=True)
class Labels:
    config: str | None  # None: not known, because the API server has not answered yet
    pause: str | None = None  # the label that asks every NVML client to let go


def read_labels(own: OwnNode | None) -> Labels:
    if own is None:
        return Labels("")
    if (facts := own.facts) is None:
        return Labels(None)
    labels, pause = facts.labels, None
    # "false" is no pause: it is how an admin takes NVIDIA's plugin off the node. MIG Manager then
    # leaves that label alone, and only its own state tells that it is at work.
    if "paused-for-" in labels.get(_DEPLOY, ""):
        pause = f"{_DEPLOY}={labels[_DEPLOY]}"
    elif labels.get(_MIG_STATE) == "pending":
        pause = f"{_MIG_STATE}=pending"
    return Labels(labels.get(CONFIG_LABEL, ""), pause)
