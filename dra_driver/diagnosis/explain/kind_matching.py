"""Which of our kinds a request, a classic name or a published device stands for."""

from collections.abc import Container, Iterable, Mapping

from dra_driver.diagnosis.explain.cel.dialect import CannotEvaluateError, MissingKeyError
from dra_driver.diagnosis.explain.cel.selectors import selects, view_of
from dra_driver.diagnosis.explain.devices import PublishedDevice
from dra_driver.diagnosis.explain.requests import Subrequest, expressions
from dra_driver.kinds.classes import classes_of
from dra_driver.kinds.known import KnownKind
from dra_driver.model.names import DRIVER, Json


def kinds_requested(
    subrequests: Iterable[Subrequest],
    classes: Mapping[str, Json] | None,
    known: Iterable[KnownKind],
) -> list[KnownKind]:
    """Those that could meet one of the subrequests."""
    specs = {one.device_class: (classes or {}).get(one.device_class) for one in subrequests}
    return [kind for kind in known if any(is_in_class(kind, *entry) for entry in specs.items())]


def kinds_named(resources: Container[str], known: Iterable[KnownKind]) -> list[KnownKind]:
    return [kind for kind in known if any(name in resources for name in kind.classic_names)]


def kinds_published(ours: Iterable[PublishedDevice], known: Iterable[KnownKind]) -> list[KnownKind]:
    published = [device.attributes.items() for device in ours]
    return [kind for kind in known if any(kind.attributes.items() <= one for one in published)]


def is_in_class(kind: KnownKind, class_name: str, spec: Json | None) -> bool:
    """By the class's selectors, or by its name for a user who may not read those."""
    if kind.switch:
        return False
    if spec is None:
        return class_name in classes_of(kind.attributes)
    fields = {"attributes": {key: {"string": text} for key, text in kind.attributes.items()}}
    selectors = expressions(spec)
    ours = any(DRIVER in selector for selector in selectors)
    return ours and all(_may_select(selector, fields) for selector in selectors)


def _may_select(selector: str, fields: Json) -> bool:
    try:
        return selects(selector, view_of(DRIVER, fields))
    except (CannotEvaluateError, MissingKeyError):
        return True  # it depends on what only the real device has
