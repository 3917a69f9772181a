"""The state that a container runtime gives a hook, and the pod that its annotations name."""

from dataclasses import dataclass

import msgspec

# A pod's annotations take up to 256 KiB, and JSON's escapes can make them six times as long.
MAX_STATE_BYTES = 2 * 2**20

_CONTAINERD = "io.kubernetes.cri.sandbox-", "io.kubernetes.cri.container-name"
_CRI_O = "io.kubernetes.pod.", "io.kubernetes.container.name"


@dataclass(frozen=True)
class PodContainer:
    namespace: str
    pod: str
    pod_uid: str
    name: str


class OciState(msgspec.Struct, frozen=True):
    bundle: str
    annotations: dict[str, str] = {}

    @classmethod
    def parse(cls, text: bytes) -> "OciState | None":
        try:
            return msgspec.json.decode(text, type=cls)
        except ValueError:
            return None

    @property
    def pod_uids(self) -> frozenset[str]:
        said = (self.annotations.get(f"{prefix}uid") for prefix, _ in (_CONTAINERD, _CRI_O))
        return frozenset(filter(None, said))

    @property
    def container(self) -> PodContainer | None:
        """Return None if the runtime does not say, or if the pod's annotations contradict it.

        Each runtime writes its own keys over the pod's, but a pod can set the other runtime's.
        """
        named = set()
        for pod_prefix, container_key in (_CONTAINERD, _CRI_O):
            keys = [*(pod_prefix + key for key in ("namespace", "name", "uid")), container_key]
            if all(map(self.annotations.get, keys)):
                named.add(PodContainer(*(self.annotations[key] for key in keys)))
        return named.pop() if len(named) == 1 else None
