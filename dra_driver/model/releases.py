"""The version numbers of other programs, and what is known to be wrong with some of them."""

import re

# kubernetes/kubernetes#133706 came with 1.35.0-alpha.2, and is in no patch release of 1.34.
_BEFORE_THE_FIX = re.compile(r"1\.35\.0-alpha\.[01]\b")

# A field selector for the ConfigMap that cluster-autoscaler keeps while it runs. From 1.35 that
# program scores a node by the share of its devices that are allocated. A shared device counts as
# wholly used from its first claim, so a node with one small pod would never be removed.
AUTOSCALER_STATUS = "metadata.name=cluster-autoscaler-status"


def version_of(text: str | None) -> tuple[int, ...]:
    """The numbers in v1.34.1-eks-5 or containerd://1.7.24. Empty if there are none."""
    found = re.search(r"([0-9]{1,4})\.([0-9]{1,4})\.([0-9]{1,4})", text or "")
    return tuple(map(int, found.groups())) if found else ()


def scheduler_may_overrun_slices(api_server: str, kubelet: str) -> bool:
    """Whether the scheduler may crash when it tries the Nth device of a request in a slice that has
    fewer than N devices. That of Kubernetes 1.34 does, if consumable capacity is on.

    A scheduler does not tell its version, which may be one minor release behind the API server's.
    Kubelets are upgraded after it, so an old kubelet shows that an upgrade may be under way.
    """
    server, node = version_of(api_server), version_of(kubelet)
    if server < (1, 35) or _BEFORE_THE_FIX.search(api_server):
        return True
    return server < (1, 36) and () < node < (1, 35)
