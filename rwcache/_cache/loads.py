"""The loads that are under way: one for each key, however many threads and tasks miss it."""

from __future__ import annotations

import contextlib
import contextvars
import threading
import types
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from rwcache._cache.values import MISSING, Missing
from rwcache._cache.wakeups import Bells, ring
from rwcache._locking import fork, primitives
from rwcache._locking.atomic import exclusively

if TYPE_CHECKING:
    import asyncio

K = TypeVar("K")
V = TypeVar("V")

# The load whose loader is running here. It is shared by all caches: a loader may use another one.
running: contextvars.ContextVar[Load[Any, Any] | None] = contextvars.ContextVar(
    "load", default=None
)


class Load(Generic[K, V]):
    def __init__(self, key: K) -> None:
        self.key = key
        self.thread = threading.get_ident()
        self.task: asyncio.Task[None] | None = None  # runs an async loader
        self.value: V | Missing = MISSING
        self.error: Exception | None = None
        self.traceback: types.TracebackType | None = None  # the loader's frames, and no caller's
        self.over = False  # with neither value nor error, it was interrupted
        self.cancelled = False  # its key was invalidated, so its value must not be stored
        self.bells: Bells = {}
        self.needs: list[Load[Any, Any]] = []  # what its loader is waiting for
        self.retiring = primitives.new_mutex()

    def is_over(self) -> bool:
        return self.over or (self.task is not None and self.task.get_loop().is_closed())

    def has_outcome(self) -> bool:
        return self.value is not MISSING or self.is_over()

    def fail(self, error: Exception) -> None:
        self.traceback, self.error = error.__traceback__, error

    @contextlib.contextmanager
    def needed(self) -> Iterator[Load[Any, Any] | None]:
        """Note that the caller waits for this load. Give the caller's own load, if it has one."""
        caller = running.get()
        if caller is None or caller.thread != threading.get_ident():  # threads can inherit it
            yield None
            return
        try:
            caller.needs.append(self)
            yield caller
        finally:
            caller.needs.remove(self)

    def waits_for(self) -> set[Load[Any, Any]]:
        """This load, and all that must end before it can."""
        found: set[Load[Any, Any]] = set()
        unseen: list[Load[Any, Any]] = [self]
        while unseen:
            if (load := unseen.pop()) not in found and not load.has_outcome():
                found.add(load)
                unseen += load.needs.copy()
        return found


class Loads(Generic[K, V]):
    __slots__ = ("__weakref__", "_is_used", "_loads")

    def __init__(self) -> None:
        self._loads: dict[K, Load[K, V]] = {}
        self._is_used = False

    def join(self, mine: Load[K, V]) -> Load[K, V]:
        """Return the load of that key which is under way. If there is none, `mine` now is."""
        if not self._is_used:
            fork.register(self._after_fork)
            self._is_used = True
        while (load := self._loads.setdefault(mine.key, mine)) is not mine:
            if not (load.is_over() or load.cancelled):
                break
            self._retire(load)
        return load

    def finish(self, load: Load[K, V]) -> None:
        load.over = True
        self._retire(load)
        ring(load.bells)

    def cancel(self, keys: Iterable[K] | None) -> None:
        """Keep the loads of these keys, or of all, from being stored or joined."""
        if self._loads:
            for load in self._loads.copy().values() if keys is None else map(self._loads.get, keys):
                if load is not None:
                    load.cancelled = True

    def _retire(self, load: Load[K, V]) -> None:
        def remove() -> None:
            if self._loads.get(load.key) is load:
                del self._loads[load.key]

        exclusively(load.retiring, remove)  # or a second thread might remove the next

    def _after_fork(self) -> None:
        me = threading.get_ident()
        mine = (load for load in self._loads.values() if load.thread == me and load.task is None)
        self._loads = {load.key: load for load in mine}
