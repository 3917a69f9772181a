"""Explains a Domain slot whose agent can't serve a part of the Domain's spec."""

from dra_driver.domains.spec import NETWORK_ATTRIBUTE
from dra_driver.tools.diagnosis.explain.devices import PublishedDevice
from dra_driver.tools.diagnosis.explain.findings import Cause, Finding


def missing_feature_finding(node: str, slot: PublishedDevice, attribute: str) -> Finding | None:
    if attribute in slot.attributes:
        return None
    if NETWORK_ATTRIBUTE not in slot.attributes:  # every agent since release 0.1.0 has this one
        problem = f"the agent on {node} is too old to serve a Domain's {attribute}"
        return Finding(Cause.AGENT_TOO_OLD, problem, "upgrade the agent, and make the pod again")
    problem = f"the Domain has artifacts, and the agent on {node} may download from no server"
    fix = "add the server to kinds.domain.artifacts.sources in the config of that node's agent"
    return Finding(Cause.NOT_OFFERED, problem, fix)
