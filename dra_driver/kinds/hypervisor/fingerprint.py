"""A digest of the processor as a guest sees it.

Users store it beside their snapshots, so a change to what goes into it strands those snapshots.
"""

import hashlib
import json
import re
from collections.abc import Mapping

_X86_FIELDS = ("vendor_id", "cpu family", "model", "stepping", "address sizes")
_ARM_FIELDS = ("CPU implementer", "CPU architecture", "CPU variant", "CPU part", "CPU revision")
# These follow from how many CPUs the node has. A guest gets its topology from its VMM.
_TOPOLOGY_FLAGS = {"ht", "cmp_legacy", "up", "xtopology"}
_CLOCK_OR_CORES = re.compile(r"@?\s*[0-9.]+\s*[GM]Hz|\b\w+-Cores?\b", re.IGNORECASE)


def of(cpu: Mapping[str, str], hypervisor: str, kernel: str, nested: bool) -> str | None:
    """Take one entry of /proc/cpuinfo. Return None if it lists no features."""
    features = set((cpu.get("flags") or cpu.get("Features") or "").split())
    if not features:
        return None
    facts = [
        [cpu.get(field) for field in (*_X86_FIELDS, *_ARM_FIELDS)],
        _CLOCK_OR_CORES.sub(" ", cpu.get("model name", "")).split(),
        sorted(features - _TOPOLOGY_FLAGS),
        hypervisor,
        nested,
        re.findall("[0-9]+", kernel)[:2],  # KVM passes on only the features that it knows of
    ]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]
