"""Immutable states of a cache, and waiting for one that satisfies a condition."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Hashable
from typing import Generic, NoReturn, Self, TypeVar

from rwcache._cache.callables import refuse_async
from rwcache._cache.indexes import PastIndexes
from rwcache._cache.mapping import OneState
from rwcache._cache.store import Store
from rwcache._locking import primitives
from rwcache._locking.primitives import Bell

K = TypeVar("K")
V = TypeVar("V")
T = TypeVar("T")


class _State(Generic[K, V]):
    """It shares the table's dict. A writer that finds that dict still in use moves to a copy."""

    __slots__ = ("__weakref__", "generation", "indexes", "items")

    def __init__(self, store: Store[K, V]) -> None:
        self.generation = store.generation
        self.items = store.table.lend(_itself)
        self.indexes = PastIndexes(store.table.indexes, self.items)

    def lend(self, take: Callable[[dict[K, V]], T]) -> T:
        return take(self.items)

    def lookup(self, index: str, key: Hashable) -> list[V]:
        return [self.items[each] for each in self.indexes.lookup_keys(index, key)]

    def lookup_keys(self, index: str, key: Hashable) -> list[K]:
        return self.indexes.lookup_keys(index, key)

    def index_keys(self, index: str) -> list[Hashable]:
        return self.indexes.index_keys(index)


def _itself(items: dict[K, V]) -> dict[K, V]:
    return items


class CacheVersion(OneState[K, V]):
    """What `RWCache.version()` gives: one committed state, indexes included. It holds no lock."""

    __slots__ = ("__weakref__", "_state")

    def __init__(self, state: _State[K, V]) -> None:
        self._state = state

    @property
    def generation(self) -> int:
        """The cache's generation when it was in this state."""
        return self._state.generation

    def _source(self) -> _State[K, V]:
        return self._state

    def __copy__(self) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("a version cannot be pickled or deep-copied: use its snapshot()")

    def __repr__(self) -> str:
        return f"<CacheVersion: {len(self)} items, generation {self.generation}>"


class Versions(Generic[K, V]):
    """All who ask within one generation share one state, so a writer has few to look after."""

    __slots__ = ("_latest", "_store")

    def __init__(self, store: Store[K, V]) -> None:
        self._store = store
        self._latest: weakref.ref[_State[K, V]] | None = None

    def take(self) -> CacheVersion[K, V]:
        self._store.offer_gil()
        return self._publish(self._store.peek(self._current))

    def _current(self) -> _State[K, V]:
        self._store.refuse_if_uncommitted("take a version")
        state = None if self._latest is None else self._latest()
        if state is None or state.generation != self._store.generation:
            return _State(self._store)
        return state

    def _publish(self, state: _State[K, V]) -> CacheVersion[K, V]:
        """Only now is it known that no write overlapped the making of the state."""
        self._latest = weakref.ref(state)
        return CacheVersion(state)

    def wait_for(
        self,
        predicate: Callable[[CacheVersion[K, V]], T | None],
        timeout: float | None,
        ask_every: float = math.inf,
    ) -> T:
        store = self._store
        primitives.check_timeout(timeout)
        if store.lock.is_reading() or store.lock.is_writing():
            raise RuntimeError("cannot wait while this thread holds the lock: nobody could write")
        deadline, bell = primitives.deadline_for(timeout), Bell()
        try:
            store.bells[bell] = None  # before the first look, so that no commit falls between
            result = self._ask_until(predicate, deadline, bell, ask_every)
        finally:
            store.bells.pop(bell, None)
        if result is None:
            raise TimeoutError(f"the condition did not come true within {timeout:g} s")
        return result

    def _ask_until(
        self,
        predicate: Callable[[CacheVersion[K, V]], T | None],
        deadline: float,
        bell: Bell,
        ask_every: float,
    ) -> T | None:
        while not (result := refuse_async(predicate(self._take_by(deadline)), "predicate")):
            if (left := deadline - primitives.now()) <= 0:
                return None
            del result  # it may refer to the version, which would cost the next writer a copy
            bell.wait(min(left, ask_every))
        return result

    def _take_by(self, deadline: float) -> CacheVersion[K, V]:
        with self._store.overtaking_read.with_timeout(max(deadline - primitives.now(), 0)):
            return self._publish(self._current())
