"""Sets of nodes, as a nodeSelector and node affinity write them.

A node meets an affinity if it meets every rule of any one term.
"""

from dataclasses import dataclass, replace
from typing import Literal

from dra_driver.model.errors import DriverError, quoted
from dra_driver.model.names import Json
from dra_driver.tools.migration.pods import Operator, PodSpec

Labels = dict[str, str]

_MAX_TERMS = 256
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

EVERYWHERE: Terms = ((),)


def selects(selector: Labels, labels: Labels) -> bool:
    return selector.items() <= labels.items()


def joined(first: Labels, second: Labels) -> Labels | None:
    """The selector for the nodes that both select. None if they differ on a label's value."""
    union = first | second
    return union if selects(first, union) else None


def terms_of(pod: PodSpec) -> Terms:
    affinity = pod.affinity and pod.affinity.node_affinity
    terms = EVERYWHERE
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
        return intersection(
            terms, ((Rule("metadata.name", "In", (pod.node_name,), "matchFields"),),)
        )
    return terms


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


def complement(terms: Terms) -> Terms:
    result = EVERYWHERE
    for term in terms:
        result = intersection(result, tuple((rule.opposite(),) for rule in term))
    return result


def simplified(labels: Labels, terms: Terms) -> Terms:
    """What is left of the terms on nodes that are known to have these labels."""
    possible = (term for term in terms if all(rule.holds_on(labels) is not False for rule in term))
    open_rules = (tuple(rule for rule in term if not rule.holds_on(labels)) for term in possible)
    return intersection(EVERYWHERE, tuple(open_rules))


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
