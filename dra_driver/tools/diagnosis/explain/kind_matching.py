"""Matches requests, classic resource names and published devices to this driver's kinds."""

from collections.abc import Container, Iterable, Mapping
from functools import cache

from dra_driver.model.names import DRIVER, Json
from dra_driver.tools.diagnosis.device_classes import classes_of
from dra_driver.tools.diagnosis.explain.cel.evaluator import CannotEvaluateError, MissingKeyError
from dra_driver.tools.diagnosis.explain.cel.selectors import matches_selector, selector_input
from dra_driver.tools.diagnosis.explain.devices import PublishedDevice
from dra_driver.tools.diagnosis.known_kinds import KnownKind
from dra_driver.tools.diagnosis.requests import Subrequest, expressions


def kinds_requested(
    subrequests: Iterable[Subrequest],
    classes: Mapping[str, Json] | None,
    known: Iterable[KnownKind],
) -> list[KnownKind]:
    """Return the kinds that could satisfy one of the subrequests."""
    specs = {
        subrequest.device_class: (classes or {}).get(subrequest.device_class)
        for subrequest in subrequests
    }
    return [kind for kind in known if any(is_in_class(kind, *entry) for entry in specs.items())]


def kinds_named(resources: Container[str], known: Iterable[KnownKind]) -> list[KnownKind]:
    return [kind for kind in known if any(name in resources for name in kind.classic_names)]


def kinds_published(
    devices: Iterable[PublishedDevice], known: Iterable[KnownKind]
) -> list[KnownKind]:
    published = [device.attributes.items() for device in devices]
    return [
        kind
        for kind in known
        if any(kind.attributes.items() <= attributes for attributes in published)
    ]


def is_in_class(kind: KnownKind, class_name: str, spec: Json | None) -> bool:
    """Decide by the class's selectors, or by its name if the user may not read the class."""
    if kind.is_classic_only:
        return False
    if spec is None:
        return class_name in (kind.device_type.device_class, *classes_of(kind.attributes))
    selectors, attributes = expressions(spec), tuple(kind.attributes.items())
    names_driver = any(DRIVER in selector for selector in selectors)
    return names_driver and all(_may_select(selector, attributes) for selector in selectors)


@cache
def _may_select(selector: str, attributes: tuple[tuple[str, str], ...]) -> bool:
    fields = {"attributes": {key: {"string": text} for key, text in attributes}}
    try:
        return matches_selector(selector, selector_input(DRIVER, fields))
    except (CannotEvaluateError, MissingKeyError):
        return True  # The answer depends on attributes that only a real device has.
