"""Matches nodes against a pod's selectors and tolerations, and reads their classic resources."""

from collections import Counter
from collections.abc import Iterable, Sequence

from dra_driver.model.names import Json
from dra_driver.tools.diagnosis.api_objects import name_of, required_affinity, status_of
from dra_driver.tools.diagnosis.requests import classic_amounts

_UNSCHEDULABLE_TAINT = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}


def matches_node_selector(node: Json, selector: Json | None) -> bool:
    """Return whether the node matches a NodeSelector. A missing selector matches every node."""
    if selector is None:
        return True
    labels, fields = node["metadata"].get("labels") or {}, {"metadata.name": name_of(node)}
    return any(
        term
        and all(
            _matches_requirement(labels, requirement)
            for requirement in term.get("matchExpressions") or []
        )
        and all(
            _matches_requirement(fields, requirement)
            for requirement in term.get("matchFields") or []
        )
        for term in selector.get("nodeSelectorTerms") or []
    )


def _matches_requirement(labels: Json, requirement: Json) -> bool:
    value, values = labels.get(requirement["key"]), requirement.get("values") or []
    operator: str = requirement["operator"]
    if operator in ("In", "NotIn"):
        return (value in values) == (operator == "In")
    if operator in ("Exists", "DoesNotExist"):
        return (value is not None) == (operator == "Exists")
    try:
        difference = int(value or "") - int(values[0])
    except ValueError:
        return False
    return difference > 0 if operator == "Gt" else difference < 0


def is_selected_by_pod(node: Json, pod: Json) -> bool:
    labels, wanted = node["metadata"].get("labels") or {}, pod["spec"].get("nodeSelector") or {}
    return wanted.items() <= labels.items() and matches_node_selector(node, required_affinity(pod))


def describe_node_selection(pod: Json) -> str:
    """Describe how the pod selects its nodes. Return "" if it can run on any node."""
    parts = []
    if labels := pod["spec"].get("nodeSelector"):
        parts.append(f"nodeSelector {','.join(map('='.join, labels.items()))}")
    if required_affinity(pod):
        parts.append("node affinity")
    return " and ".join(parts)


def allocatable(node: Json) -> Counter[str]:
    return classic_amounts(status_of(node).get("allocatable"))


def node_taints(node: Json) -> list[Json]:
    spec = node.get("spec") or {}
    return [
        *(spec.get("taints") or []),
        *([_UNSCHEDULABLE_TAINT] if spec.get("unschedulable") else []),
    ]


def untolerated_taints(taints: Iterable[Json], tolerations: Sequence[Json]) -> list[str]:
    """Return the keys of the taints that block scheduling. Node and device taints work alike."""
    return [
        taint["key"]
        for taint in taints
        if taint["effect"] in ("NoSchedule", "NoExecute")
        and not any(_tolerates(toleration, taint) for toleration in tolerations)
    ]


def _tolerates(toleration: Json, taint: Json) -> bool:
    if any(toleration.get(part) not in (None, "", taint[part]) for part in ("key", "effect")):
        return False
    any_value = toleration.get("operator") == "Exists"
    return any_value or bool(toleration.get("value", "") == taint.get("value", ""))
