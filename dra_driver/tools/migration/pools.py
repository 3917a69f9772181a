"""Divides the nodes into the chart's pools, so that each node gets the kinds of all its plugins.

A node runs one agent, and the chart gives a node to the first pool whose nodeSelector it matches.
So there is a pool for each combination of the plugins' selectors, narrowest first. Where node
affinity divides such a pool's nodes further, it becomes several with the same selector and terms
that exclude each other. A node meets an affinity if it meets every rule of any one term.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from dra_driver.kinds.registry import ON_BY_DEFAULT
from dra_driver.model.errors import DriverError, quoted
from dra_driver.model.names import Json
from dra_driver.tools.migration.manifests import Operator, PodSpec
from dra_driver.tools.migration.names import label_from
from dra_driver.tools.migration.notes import Notes

Labels = dict[str, str]

_MAX_POOLS = 128
_MAX_TERMS = 256
_OPERATOR_LABEL = "nvidia.com/gpu.deploy.device-plugin"
_OPPOSITES: dict[Operator, Operator] = {
    "In": "NotIn",
    "NotIn": "In",
    "Exists": "DoesNotExist",
    "DoesNotExist": "Exists",
}


@dataclass(frozen=True)
class Rule:
    key: str
    operator: Operator
    values: tuple[str, ...] = ()
    section: Literal["matchExpressions", "matchFields"] = "matchExpressions"

    def opposite(self) -> "Rule":
        if self.operator not in _OPPOSITES:
            raise DriverError(
                f"the nodes that {quoted(self.key)} {self.operator} leaves out can't be written as "
                "a pool: select them with In"
            )
        return replace(self, operator=_OPPOSITES[self.operator])

    def holds_on(self, labels: Labels) -> bool | None:
        """Whether it holds on every node with these labels, on none, or (None) on some."""
        if self.section == "matchFields" or self.key not in labels:
            return None
        listed = labels[self.key] in self.values
        answers = {"In": listed, "NotIn": not listed, "Exists": True, "DoesNotExist": False}
        return answers.get(self.operator)

    def excludes(self, other: "Rule") -> bool:
        """Whether no node meets both. It knows only the cases in which this is In or Exists."""
        if self.operator == "Exists":
            return other == self.opposite()
        if self.operator != "In" or (self.key, self.section) != (other.key, other.section):
            return False
        common = set(self.values) & set(other.values)
        answers = {"In": not common, "NotIn": common == set(self.values), "DoesNotExist": True}
        return answers.get(other.operator, False)


Term = tuple[Rule, ...]
Terms = tuple[Term, ...]

_EVERYWHERE: Terms = ((),)


@dataclass(frozen=True, eq=False)
class Assignment:
    """The kinds that do one plugin's work, and the nodes that get them."""

    name: str
    labels: Labels
    terms: Terms
    kinds: Json  # by key, and an entry of a list as <key>.<name>
    settings: Json  # other keys of a pool
    notes: Notes


@dataclass(frozen=True)
class Pool:
    labels: Labels
    terms: Terms
    assignments: tuple[Assignment, ...]


# Some of the nodes that one selector matches, and what they get.
_Part = tuple[Terms, tuple[Assignment, ...]]


def labels_of(pod: PodSpec, notes: Notes) -> dict[str, str]:
    labels = {key: value or "" for key, value in pod.node_selector.items()}
    if labels.get("kubernetes.io/os") == "linux":  # which every pool selects
        del labels["kubernetes.io/os"]
    if labels.pop(_OPERATOR_LABEL, None):
        notes.warn(
            f"it selects {_OPERATOR_LABEL}, which the GPU Operator changes to take the plugin off "
            "a node. The agent has to stay, so it selects nvidia.com/gpu.present"
        )
        labels["nvidia.com/gpu.present"] = "true"
    return labels


def tolerations_of(pod: PodSpec) -> list[Json]:
    written = (toleration.model_dump(by_alias=True) for toleration in pod.tolerations)
    return [{key: value for key, value in it.items() if value not in (None, "")} for it in written]


def terms_of(pod: PodSpec) -> Terms:
    affinity = pod.node_affinity
    terms = _EVERYWHERE
    if affinity and affinity.required:
        listed = (
            (
                *(Rule(r.key, r.operator, r.values) for r in term.match_expressions),
                *(Rule(r.key, r.operator, r.values, "matchFields") for r in term.match_fields),
            )
            for term in affinity.required.node_selector_terms
        )
        terms = tuple(term for term in listed if term)  # an empty term matches no node
    if pod.node_name:
        named = Rule("metadata.name", "In", (pod.node_name,), "matchFields")
        return intersection(terms, ((named,),))
    return terms


def _selects(selector: Labels, labels: Labels) -> bool:
    return selector.items() <= labels.items()


def joined(first: Labels, second: Labels) -> Labels | None:
    """The selector for the nodes that both select. None if they differ on a label's value."""
    union = first | second
    return union if _selects(first, union) else None


def intersection(first: Terms, second: Terms) -> Terms:
    """Without the terms that no node meets, or that a wider one covers."""
    if len(first) * len(second) > _MAX_TERMS:
        raise DriverError(
            f"the node affinities would combine into over {_MAX_TERMS} terms: "
            "select each plugin's nodes by one label"
        )
    pairs = (tuple(dict.fromkeys(term + other)) for term in first for other in second)
    possible = [term for term in pairs if not any(a.excludes(b) for a in term for b in term)]
    kept: list[Term] = []
    for term in sorted(possible, key=len):
        if not any(set(wider) <= set(term) for wider in kept):
            kept.append(term)
    return tuple(kept)


def _complement(terms: Terms) -> Terms:
    result = _EVERYWHERE
    for term in terms:
        result = intersection(result, tuple((rule.opposite(),) for rule in term))
    return result


def _simplified(labels: Labels, terms: Terms) -> Terms:
    """What is left of the terms on nodes that are known to have these labels."""
    possible = (term for term in terms if all(rule.holds_on(labels) is not False for rule in term))
    open_rules = (tuple(rule for rule in term if not rule.holds_on(labels)) for term in possible)
    return intersection(_EVERYWHERE, tuple(open_rules))


def as_selector_terms(terms: Terms) -> list[Json]:
    """As nodeSelectorTerms, which are empty for every node."""
    result = []
    for term in filter(None, terms):
        sections: Json = {}
        for rule in term:
            values = {"values": list(rule.values)} if rule.values else {}
            entry = {"key": rule.key, "operator": rule.operator, **values}
            sections.setdefault(rule.section, []).append(entry)
        result.append(sections)
    return result


def pools_for(assignments: Sequence[Assignment]) -> list[Pool]:
    """Of two assignments with the same kind, the first has the nodes that both select."""
    kept: list[tuple[Labels, list[_Part]]] = []  # narrowest first
    for labels in reversed(_combinations(assignments)):
        parts = _divide(labels, [it for it in assignments if _selects(it.labels, labels)])
        fallback = next((found for wider, found in kept if _selects(wider, labels)), [])
        if parts != fallback:  # or else these nodes need no pools of their own
            kept.insert(0, (labels, parts))
    pools = [Pool(labels, *part) for labels, parts in kept for part in parts]
    _check_limit(len(pools))
    return pools


def _combinations(assignments: Sequence[Assignment]) -> list[Labels]:
    """Every union of their selectors that a node could match, narrowest first."""
    found: list[Labels] = [{}]
    for assignment in assignments:
        for labels in list(found):
            union = joined(labels, assignment.labels)
            if union is not None and union not in found:
                found.append(union)
        _check_limit(len(found))
    return sorted(found, key=len, reverse=True)


def _divide(labels: Labels, assignments: Sequence[Assignment]) -> list[_Part]:
    """Splits the nodes with these labels wherever an assignment's affinity covers only some."""
    parts: list[_Part] = [(_EVERYWHERE, ())]
    for assignment in assignments:
        affinity = _simplified(labels, assignment.terms)
        divided: list[_Part] = []
        for terms, earlier in parts:
            inside = intersection(terms, affinity)
            if not (inside and _adds_a_kind(assignment, earlier)):
                divided.append((terms, earlier))
                continue
            divided.append((inside, (*earlier, assignment)))
            # Not every affinity has a complement, so it is left out where those nodes get nothing.
            rest_matters = earlier or assignment is not assignments[-1]
            if rest_matters and (rest := intersection(terms, _complement(affinity))):
                divided.append((rest, earlier))
        parts = divided
        _check_limit(len(parts))
    return [(terms, assigned) for terms, assigned in parts if assigned]


def _adds_a_kind(assignment: Assignment, earlier: Sequence[Assignment]) -> bool:
    """Warns of each kind that another DaemonSet has given the same nodes already."""
    for other in earlier:
        shared = other.kinds.keys() & assignment.kinds.keys()
        if shared and other.notes.subject != assignment.notes.subject:
            assignment.notes.warn(
                f"on a node that {other.notes.subject} selects too, that one's settings for "
                f"{', '.join(sorted(shared))} apply"
            )
    return bool(assignment.kinds.keys() - {key for other in earlier for key in other.kinds})


def _check_limit(count: int) -> None:
    if count > _MAX_POOLS:
        raise DriverError(
            f"the plugins' nodes can overlap in over {_MAX_POOLS} ways, and each would be a pool: "
            "select nodes by different values of one label, which can't overlap"
        )


def values_for(pools: Sequence[Pool]) -> Json:
    """The pools as the chart's values."""
    if len(pools) == 1:
        return {"agent": _settings(pools[0])}
    named: dict[str, Pool] = {}
    for pool in pools:
        named[label_from(" ".join(it.name for it in pool.assignments), named)] = pool
    return {"pools": [{"name": name} | _settings(pool) for name, pool in named.items()]}


def _settings(pool: Pool) -> Json:
    selection = {"nodeSelector": pool.labels, "nodeSelectorTerms": as_selector_terms(pool.terms)}
    settings: Json = {key: value for key, value in selection.items() if value}
    settings["tolerations"] = _tolerations(pool)
    for assignment in pool.assignments:
        for key, value in assignment.settings.items():
            if key != "tolerations" and settings.setdefault(key, value) != value:
                assignment.notes.warn(
                    f"where it shares a node with another plugin, {key} is "
                    f"{quoted(settings[key])} and not {quoted(value)}"
                )
    return settings | {"config": {"kinds": _kinds(pool)}}


def _tolerations(pool: Pool) -> list[Json]:
    """Even none are written, since the chart's default is to tolerate everything."""
    every: list[Json] = []
    for assignment in pool.assignments:
        every += [it for it in assignment.settings["tolerations"] if it not in every]
    for assignment in pool.assignments:
        if any(toleration not in assignment.settings["tolerations"] for toleration in every):
            assignment.notes.note(
                "where it shares a node with another plugin it gets that one's tolerations too, "
                "so its devices may appear on tainted nodes that it kept off"
            )
    return every


def _kinds(pool: Pool) -> Json:
    given: Json = {}
    for assignment in pool.assignments:
        given |= {key: value for key, value in assignment.kinds.items() if key not in given}
    kinds: Json = {}
    for key, settings in given.items():
        kind, _, entry = key.partition(".")
        kinds[kind] = [*kinds.get(kind, []), settings] if entry else settings
    return kinds | {key: {"enabled": False} for key in ON_BY_DEFAULT if key not in kinds}
