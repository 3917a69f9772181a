"""Which of our kinds a request, a classic name or a published device stands for."""

from collections.abc import Container, Iterable, Mapping

from dra_driver.diagnosis.explain.cel.dialect import BeyondUsError, MissingKeyError
from dra_driver.diagnosis.explain.cel.selectors import selects, view_of
from dra_driver.diagnosis.explain.devices import Published
from dra_driver.diagnosis.explain.requests import Wish, expressions
from dra_driver.kinds.classes import classes_of
from dra_driver.kinds.known import KnownKind
from dra_driver.model.names import DRIVER, Json


def kinds_requested(
    wishes: Iterable[Wish], classes: Mapping[str, Json] | None, known: Iterable[KnownKind]
) -> list[KnownKind]:
    """Those that could meet one of the wishes."""
    specs = {wish.device_class: (classes or {}).get(wish.device_class) for wish in wishes}
    return [kind for kind in known if any(is_in_class(kind, *entry) for entry in specs.items())]


def kinds_named(resources: Container[str], known: Iterable[KnownKind]) -> list[KnownKind]:
    return [kind for kind in known if any(name in resources for name in kind.classic_names)]


def kinds_published(ours: Iterable[Published], known: Iterable[KnownKind]) -> list[KnownKind]:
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
    except (BeyondUsError, MissingKeyError):
        return True  # it depends on what only the real device has
