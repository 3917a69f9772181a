"""Groups a namespace's Events by the object that each is about."""

from collections import defaultdict
from collections.abc import Iterable

from dra_driver.model.names import Json

_FIELDS = ("type", "reason", "message", "series", "lastTimestamp", "eventTime")


def trim_event(event: Json) -> tuple[str, Json]:
    """Return the UID of the Event's object, and the fields that commands read."""
    fields = {name: event[name] for name in _FIELDS if name in event}
    return event["involvedObject"].get("uid", ""), fields


def group_by_uid(events: Iterable[tuple[str, Json]]) -> dict[str, list[Json]]:
    grouped = defaultdict(list)
    for uid, event in events:
        grouped[uid].append(event)
    return dict(grouped)
