"""Which nodes a pod may use, by their labels, taints and classic resources."""

from collections import Counter
from collections.abc import Iterable, Sequence

from dra_driver.diagnosis.api_objects import name_of, required_affinity, status_of
from dra_driver.diagnosis.explain.requests import classic_amounts
from dra_driver.model.names import Json

_CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}


def fits_selector(node: Json, selector: Json | None) -> bool:
    """A NodeSelector, as pods, slices and allocations have it. No selector takes every node."""
    if selector is None:
        return True
    labels, fields = node["metadata"].get("labels") or {}, {"metadata.name": name_of(node)}
    return any(
        term
        and all(_meets(labels, rule) for rule in term.get("matchExpressions") or [])
        and all(_meets(fields, rule) for rule in term.get("matchFields") or [])
        for term in selector.get("nodeSelectorTerms") or []
    )


def _meets(labels: Json, rule: Json) -> bool:
    value, values = labels.get(rule["key"]), rule.get("values") or []
    operator: str = rule["operator"]
    if operator in ("In", "NotIn"):
        return (value in values) == (operator == "In")
    if operator in ("Exists", "DoesNotExist"):
        return (value is not None) == (operator == "Exists")
    try:
        difference = int(value or "") - int(values[0])
    except ValueError:
        return False
    return difference > 0 if operator == "Gt" else difference < 0


def is_selected(node: Json, pod: Json) -> bool:
    labels, wanted = node["metadata"].get("labels") or {}, pod["spec"].get("nodeSelector") or {}
    return wanted.items() <= labels.items() and fits_selector(node, required_affinity(pod))


def selection_of(pod: Json) -> str:
    """How the pod chooses its nodes, in words. Empty if it takes any."""
    ways = []
    if labels := pod["spec"].get("nodeSelector"):
        ways.append(f"nodeSelector {','.join(map('='.join, labels.items()))}")
    if required_affinity(pod):
        ways.append("node affinity")
    return " and ".join(ways)


def allocatable(node: Json) -> Counter[str]:
    return classic_amounts(status_of(node).get("allocatable"))


def node_taints(node: Json) -> list[Json]:
    spec = node.get("spec") or {}
    return [*(spec.get("taints") or []), *([_CORDON] if spec.get("unschedulable") else [])]


def untolerated(taints: Iterable[Json], tolerations: Sequence[Json]) -> list[str]:
    """The keys of those that keep a new pod away. Nodes and devices go by the same rules."""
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
