"""The stand-in API server's objects: versions, conflicts, selectors and a history to watch."""

import copy
import threading
import uuid
from dataclasses import dataclass
from typing import Any

from dra_driver.model.names import Json
from dra_driver.model.times import timestamp


class RefusalError(Exception):
    def __init__(self, code: int, reason: str, message: str, name: str = "") -> None:
        self.code = code
        self.status: Json = {
            "kind": "Status",
            "apiVersion": "v1",
            "status": "Failure",
            "code": code,
            "reason": reason,
            "message": message,
            "details": {"name": name} if name else {},
        }


@dataclass(frozen=True)
class Selection:
    plural: str
    namespace: str = ""
    fields: str = ""
    labels: str = ""

    def matches(self, plural: str, item: Json | None) -> bool:
        if item is None or plural != self.plural:
            return False
        if self.namespace and item["metadata"].get("namespace") != self.namespace:
            return False
        return self._has_fields(item) and self._has_labels(item["metadata"].get("labels") or {})

    def _has_fields(self, item: Json) -> bool:
        for term in filter(None, self.fields.split(",")):
            path, _, wanted = term.partition("=")
            value: Any = item
            for key in path.split("."):
                value = (value or {}).get(key)
            if value != wanted:
                return False
        return True

    def _has_labels(self, labels: dict[str, str]) -> bool:
        """A term is key=value, or a key alone."""
        terms = (term.partition("=") for term in filter(None, self.labels.split(",")))
        return all(key in labels and (not eq or labels[key] == value) for key, eq, value in terms)


def merge_patch(target: Any, patch: Any) -> Any:
    if not isinstance(patch, dict):
        return patch
    merged = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = merge_patch(merged.get(key), value)
    return merged


def json_patch(target: Json, operations: list[Json]) -> Json:
    """Apply `test` and `add` operations to an object's fields. An absent field tests as null."""
    patched = copy.deepcopy(target)
    for operation in operations:
        *parents, field = operation["path"].split("/")[1:]
        parent: Any = patched
        for name in parents:
            parent = (parent or {}).get(name)
        if parent is not None and operation["op"] == "add":
            parent[field] = operation["value"]
        elif parent is None or parent.get(field) != operation["value"]:
            raise RefusalError(422, "Invalid", "the server rejected our request")
    return patched


class ObjectStore:
    """Callers hold `changed`, which is also the store's lock."""

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self._objects: dict[tuple[str, str, str], Json] = {}
        self._history: list[tuple[str, Json | None, Json | None]] = []  # plural, before, after

    @property
    def version(self) -> int:
        return len(self._history)

    def get(self, plural: str, namespace: str, name: str) -> Json:
        if (plural, namespace, name) not in self._objects:
            raise RefusalError(404, "NotFound", f'{plural} "{name}" not found', name)
        return self._objects[plural, namespace, name]

    def select(self, selection: Selection) -> list[Json]:
        found = sorted(self._objects.items())
        return [item for (plural, _, _), item in found if selection.matches(plural, item)]

    def create(self, plural: str, namespace: str, body: Json, *, dry_run: bool) -> Json:
        name = body["metadata"]["name"]
        if (plural, namespace, name) in self._objects:
            raise RefusalError(409, "AlreadyExists", f'{plural} "{name}" already exists', name)
        item = {key: value for key, value in body.items() if key != "status" or plural == "nodes"}
        item["metadata"] = body["metadata"] | {
            "uid": str(uuid.uuid4()),
            "generation": 1,
            "creationTimestamp": timestamp(),
            **({"namespace": namespace} if namespace else {}),
        }
        return item if dry_run else self._commit(plural, None, item)

    def update(self, plural: str, old: Json, body: Json, *, status: bool) -> Json:
        """A write to the status takes only that from the body, and any other takes all but that."""
        metadata = old["metadata"]
        for guard in ("resourceVersion", "uid"):
            if body["metadata"].get(guard, metadata[guard]) != metadata[guard]:
                raise RefusalError(409, "Conflict", "the object was modified", metadata["name"])
        status_from, rest_from = (body, old) if status else (old, body)
        item = {key: value for key, value in rest_from.items() if key != "status"}
        if "status" in status_from:
            item["status"] = status_from["status"]
        kept = {key: metadata[key] for key in ("uid", "creationTimestamp", "resourceVersion")}
        generation = metadata["generation"] + (item.get("spec") != old.get("spec"))
        item["metadata"] = item["metadata"] | kept | {"generation": generation}
        return old if item == old else self._commit(plural, old, item)

    def delete(self, plural: str, old: Json, preconditions: Json) -> Json:
        if preconditions.get("uid", old["metadata"]["uid"]) != old["metadata"]["uid"]:
            raise RefusalError(409, "Conflict", "the UID differs", old["metadata"]["name"])
        if old["metadata"].get("finalizers"):
            marked = merge_patch(old, {"metadata": {"deletionTimestamp": timestamp()}})
            return self._commit(plural, old, marked)
        return self._commit(plural, old, None)

    def events(self, selection: Selection, after: int) -> list[Json]:
        events = []
        for version, (plural, before, now) in enumerate(self._history[after:], after + 1):
            was, is_now = selection.matches(plural, before), selection.matches(plural, now)
            if was or is_now:
                change = "DELETED" if not is_now else "MODIFIED" if was else "ADDED"
                stamp = {"metadata": {"resourceVersion": str(version)}}
                events.append({"type": change, "object": merge_patch(now or before, stamp)})
        return events

    def _commit(self, plural: str, before: Json | None, after: Json | None) -> Json:
        item = copy.deepcopy(after or before or {})
        item["metadata"]["resourceVersion"] = str(self.version + 1)
        key = plural, item["metadata"].get("namespace", ""), item["metadata"]["name"]
        if after:
            self._objects[key] = item
        else:
            del self._objects[key]
        self._history.append((plural, before, item if after else None))
        self.changed.notify_all()
        return item
