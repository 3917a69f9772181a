"""A queue of Domains that need reconciling, in which namespaces take turns."""

import asyncio
from collections import OrderedDict

ObjectKey = tuple[str, str]  # An object's namespace and name.
_Keys = OrderedDict[ObjectKey, None]


class WorkQueue:
    """Hands each key to one worker at a time, however often it is added.

    Urgent keys go before the others. Among keys of the same urgency, namespaces take turns. A
    namespace has at most `max_per_namespace` workers, so its slow requests can't occupy them all.
    """

    def __init__(self, max_per_namespace: int) -> None:
        self._max_per_namespace = max_per_namespace
        self._is_urgent: dict[ObjectKey, bool] = {}  # Every key added since it was last taken.
        self._held: set[ObjectKey] = set()  # Keys that are with a worker, or resting after that.
        self._urgent: OrderedDict[str, _Keys] = OrderedDict()
        self._routine: OrderedDict[str, _Keys] = OrderedDict()
        self._in_progress: list[str] = []  # The namespace of each key that is with a worker.
        self._timers: dict[ObjectKey, asyncio.TimerHandle] = {}
        self._changed = asyncio.Event()

    def add(self, key: ObjectKey, *, urgent: bool = False) -> None:
        if key in self._is_urgent:
            if self._is_urgent[key] or not urgent:
                return
            if key not in self._held:
                _remove(self._routine, key)
        self._is_urgent[key] = urgent
        if key not in self._held:
            self._append(key)

    def add_after(self, key: ObjectKey, delay: float, *, urgent: bool = False) -> None:
        """Add the key after a delay, unless a worker takes it before then."""
        self._cancel_timer(key)
        loop = asyncio.get_running_loop()
        self._timers[key] = loop.call_later(delay, lambda: self.add(key, urgent=urgent))

    async def take(self) -> ObjectKey:
        """Wait for the next key. The caller must pass it to `done` afterwards."""
        # Much work needs no request, and a long run of it must not keep the Lease from the loop.
        await asyncio.sleep(0)
        while (key := self._pop()) is None:
            self._changed.clear()
            await self._changed.wait()
        del self._is_urgent[key]
        self._cancel_timer(key)
        self._held.add(key)
        self._in_progress.append(key[0])
        return key

    def done(self, key: ObjectKey, rest: float = 0) -> None:
        """Free the worker's place at once, and let the key be taken again after `rest` seconds."""
        self._in_progress.remove(key[0])
        self._changed.set()
        asyncio.get_running_loop().call_later(rest, self._release, key)

    def _release(self, key: ObjectKey) -> None:
        self._held.remove(key)
        if key in self._is_urgent:
            self._append(key)

    def _append(self, key: ObjectKey) -> None:
        namespaces = self._urgent if self._is_urgent[key] else self._routine
        namespaces.setdefault(key[0], OrderedDict())[key] = None
        self._changed.set()

    def _pop(self) -> ObjectKey | None:
        for namespaces in (self._urgent, self._routine):
            for namespace, keys in namespaces.items():
                if self._in_progress.count(namespace) < self._max_per_namespace:
                    key = next(iter(keys))
                    namespaces.move_to_end(namespace)
                    _remove(namespaces, key)
                    return key
        return None

    def _cancel_timer(self, key: ObjectKey) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()


def _remove(namespaces: OrderedDict[str, _Keys], key: ObjectKey) -> None:
    namespace = key[0]
    del namespaces[namespace][key]
    if not namespaces[namespace]:
        del namespaces[namespace]
