"""A stand-in API server on loopback, which serves only what the driver uses.

It validates nothing and has no scheduler or garbage collector. The contract tests hold its answers
to the real server's.
"""

import json
import re
import secrets
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import parse_qsl, unquote, urlsplit

from dra_driver.agent.dra.slices import fields_of
from dra_driver.kube.resources import DRA_GROUP
from dra_driver.model.names import Json
from dra_driver.model.times import timestamp
from dra_driver.testing.api_client import ApiClient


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
            for key in path.removesuffix("!").split("."):
                value = (value or {}).get(key)
            if (value == wanted) == path.endswith("!"):
                return False
        return True

    def _has_labels(self, labels: dict[str, str]) -> bool:
        """A term is key=value, or a key alone."""
        terms = (term.partition("=") for term in filter(None, self.labels.split(",")))
        return all(key in labels and (not eq or labels[key] == value) for key, eq, value in terms)


def _copy(value: Json) -> Json:
    """This is several times quicker than `copy.deepcopy`."""
    copied: Json = json.loads(json.dumps(value))
    return copied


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
    """Apply `test` and `add` to an object's fields, and `add` and `remove` to a list's items.

    An absent field tests as null.
    """
    patched = _copy(target)
    for operation in operations:
        *parents, field = operation["path"].split("/")[1:]
        parent: Any = patched
        for name in parents:
            parent = (parent or {}).get(name)
        if isinstance(parent, list) and operation["op"] == "remove":
            del parent[int(field)]
        elif isinstance(parent, list):
            parent.insert(len(parent) if field == "-" else int(field), operation["value"])
        elif parent is not None and operation["op"] == "add":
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
        item = _copy(after or before or {})
        item["metadata"]["resourceVersion"] = str(self.version + 1)
        key = plural, item["metadata"].get("namespace", ""), item["metadata"]["name"]
        if after:
            self._objects[key] = item
        else:
            del self._objects[key]
        self._history.append((plural, before, item if after else None))
        self.changed.notify_all()
        return item


_PATH = re.compile(
    r"/(?:api|apis/(?P<group>[^/]+))/(?P<version>[^/]+)(?:/namespaces/(?P<namespace>[^/]+))?"
    r"/(?P<plural>[^/]+)(?:/(?P<name>[^/]+))?(?P<status>/status)?"
)


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: dict[str, str]
    body: Any  # An object, or the operations of a JSON Patch.


@dataclass(frozen=True)
class Reply:
    code: int
    body: Json | Iterable[Json | bytes]  # An iterable is a watch. Bytes are sent unchanged.
    headers: tuple[tuple[str, str], ...] = ()


class ApiServer:
    def __init__(
        self, dra_versions: Iterable[str] = ("v1",), *, shares: bool = False, taints: bool = False
    ) -> None:
        self.dra_versions, self.shares, self.taints = list(dra_versions), shares, taints
        self.device_status = True  # whether claims have `status.devices`
        self.version = "v1.36.0"
        self.token = secrets.token_hex(16)
        self.requests: list[Request] = []
        self.intercept: Callable[[Request], Reply | None] = lambda request: None  # to stage faults
        self._store = ObjectStore()
        self._http: _Http | None = None
        self._port = 0

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def client(self) -> ApiClient:
        return ApiClient(f"http://127.0.0.1:{self._port}", self.token)

    def start(self) -> None:
        """After a stop, it comes back on the same port with the same objects."""
        self._http = _Http(self._port, self._answer)
        self._port = self._http.server_address[1]
        threading.Thread(target=self._http.serve_forever, args=(0.1,), daemon=True).start()

    def stop(self) -> None:
        http, self._http = self._http, None
        if http:
            http.close()

    def _answer(self, request: Request, authorization: str) -> Reply:
        self.requests.append(request)
        try:
            if authorization.lower() != f"bearer {self.token}":
                raise RefusalError(401, "Unauthorized", "Unauthorized")
            if staged := self.intercept(request):
                return staged
            with self._store.changed:
                return self._route(request)
        except RefusalError as refusal:
            return Reply(refusal.code, refusal.status)

    def _route(self, request: Request) -> Reply:
        if request.path == "/version":
            return Reply(200, {"gitVersion": self.version})
        if request.path == f"/apis/{DRA_GROUP}" and self.dra_versions:
            return Reply(200, {"versions": [{"version": name} for name in self.dra_versions]})
        path = _PATH.fullmatch(request.path)
        if not path or (path["group"] == DRA_GROUP and path["version"] not in self.dra_versions):
            raise RefusalError(404, "NotFound", "the server could not find the requested resource")
        store, plural, namespace = self._store, path["plural"], path["namespace"] or ""
        body = self._admit(plural, request.body)
        if request.method == "POST":
            dry_run = "dryRun" in request.query
            return Reply(201, store.create(plural, namespace, body, dry_run=dry_run))
        if not path["name"]:
            selectors = (request.query.get(key, "") for key in ("fieldSelector", "labelSelector"))
            return self._list(Selection(plural, namespace, *selectors), request.query)
        old = store.get(plural, namespace, unquote(path["name"]))
        match request.method:
            case "GET":
                return Reply(200, old)
            case "DELETE":
                return Reply(200, store.delete(plural, old, body.get("preconditions", {})))
            case "PATCH" if isinstance(body, list):
                body = json_patch(old, body)
            case "PATCH":
                body = merge_patch(old, body)
        if plural == "resourceclaims":
            body = self._without_unkept_entries(body)
        return Reply(200, store.update(plural, old, body, status=bool(path["status"])))

    def _admit(self, plural: str, body: Any) -> Any:
        """Like the real server, silently drop the fields whose feature gates are off."""
        devices = body.get("spec", {}).get("devices", []) if plural == "resourceslices" else []
        for fields in map(fields_of, devices):
            if not self.shares:
                fields.pop("allowMultipleAllocations", None)
                for capacity in fields.get("capacity", {}).values():
                    capacity.pop("requestPolicy", None)
            if not self.taints:
                fields.pop("taints", None)
            for taint in fields.get("taints", []):
                taint.setdefault("timeAdded", timestamp())
        return body

    def _without_unkept_entries(self, claim: Json) -> Json:
        """A claim's `status.devices` needs its feature gate, and goes with the allocation."""
        status = claim.get("status", {})
        is_kept = self.device_status and status.get("allocation") and status.get("devices")
        if is_kept or "devices" not in status:
            return claim
        return claim | {"status": {key: status[key] for key in status if key != "devices"}}

    def _list(self, selection: Selection, query: dict[str, str]) -> Reply:
        if "watch" in query:
            return Reply(200, self._watch(selection, query))
        items = self._store.select(selection)
        start = int(query.get("continue", 0))
        end = start + int(query.get("limit", len(items)))
        metadata = {"resourceVersion": str(self._store.version)}
        metadata |= {"continue": str(end)} if end < len(items) else {}
        return Reply(200, {"metadata": metadata, "items": items[start:end]})

    def _watch(self, selection: Selection, query: dict[str, str]) -> Iterator[Json]:
        store, http, seen = self._store, self._http, int(query["resourceVersion"])
        end = time.monotonic() + int(query.get("timeoutSeconds", 600))
        while self._http is http and time.monotonic() < end:
            with store.changed:
                if store.version <= seen:
                    store.changed.wait(0.5)
                # Like the real server, accept a future version and send nothing up to it.
                events, seen = store.events(selection, seen), max(seen, store.version)
            yield from events


class _Http(ThreadingHTTPServer):
    request_queue_size = 512
    block_on_close = False

    def __init__(self, port: int, answer: Callable[[Request, str], Reply]) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.answer = answer
        self.connections: set[socket.socket] = set()

    def close(self) -> None:
        self.socket.shutdown(socket.SHUT_RDWR)  # wakes `serve_forever` before its next poll
        self.shutdown()
        self.server_close()
        for connection in list(self.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Http

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        with suppress(OSError):  # the client went away
            super().handle()
        self.server.connections.discard(self.connection)

    def log_message(self, *_: Any) -> None:
        return

    def _serve(self) -> None:
        url = urlsplit(self.path)
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        request = Request(self.command, url.path, dict(parse_qsl(url.query)), body)
        reply = self.server.answer(request, self.headers.get("Authorization", ""))
        self.send_response(reply.code)
        for header in (("Transfer-Encoding", "chunked"), *reply.headers):
            self.send_header(*header)
        self.end_headers()
        for item in [reply.body] if isinstance(reply.body, dict) else reply.body:
            line = item if isinstance(item, bytes) else json.dumps(item).encode() + b"\n"
            self.wfile.write(b"%x\r\n%s\r\n" % (len(line), line))
        self.wfile.write(b"0\r\n\r\n")

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _serve  # noqa: N815
