"""RWCache: a mapping whose every method is one atomic step."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, Self, TypeVar, cast

from rwcache._cache.indexes import Indexes
from rwcache._cache.loading import calls
from rwcache._cache.mapping import Writable, as_dict
from rwcache._cache.member import Kind, Member
from rwcache._cache.store.access import Store
from rwcache._cache.store.contents import Contents
from rwcache._cache.store.entries import MISSING
from rwcache._cache.store.table import Table
from rwcache._cache.store.versions import VersionedLog
from rwcache._cache.views import CacheTransaction, CacheVersion, CacheView
from rwcache._cache.watching.events import CacheEvent, CacheNarrator
from rwcache._locking import primitives
from rwcache._locking.blocks import Entrance
from rwcache._locking.guards import Guard
from rwcache._locking.lock import RWLock, kept_with, raw_lock

K = TypeVar("K")
V = TypeVar("V")

_PICKLE_FORMAT = 1


class _LockName:
    """Stands for a lock in a pickle. Its caches come back with one list, to share a new lock in."""

    def __reduce__(self) -> tuple[Any, ...]:
        return list, ()


class RWCache(
    Writable[K, V],
    Member[CacheView[K, V], CacheTransaction[K, V], CacheVersion[K, V], CacheEvent[K, V]],
):
    """A mapping that threads can share, with transactions, versions and secondary indexes.

    It keeps insertion order, and each method is one atomic step. A loop sees one state, and its
    body may write. Replaced and deleted values are dropped after the lock is released, so their
    finalisers run unlocked.

    A cache can be pickled if its index functions can. Caches that share a lock and are pickled
    together share a new one. To store one state of them, pickle them inside `lock.read()`. A cache
    that is unpickled or deep-copied builds its indexes when it is first used.

    Args:
        data: The first items.
        indexes: Maps each index's name to a function that gives a value's key in that index, or
            None to leave the value out. It runs once, when the value is stored. If it raises, the
            cache stays as it was. Wrap it in `MultiIndex`, `UniqueIndex` or `SortedIndex` for those
            kinds, or in `ByKey` for a function of the key.
        lock: Caches that share an `RWLock` commit together. By default, a cache has its own.
    """

    __slots__ = ("__weakref__", "_lock", "_read_guard", "_store", "_write_guard")
    _member_kind = Kind(CacheNarrator)

    def __init__(
        self,
        data: Mapping[K, V] | Iterable[tuple[K, V]] | None = None,
        *,
        indexes: Indexes[V] | None = None,
        lock: RWLock | None = None,
    ) -> None:
        if lock is not None and not isinstance(lock, RWLock):
            raise TypeError(f"lock must be an rwcache.RWLock, not {lock!r}")
        if indexes is not None and not isinstance(indexes, Mapping):
            raise TypeError(f"indexes must map names to functions, not {indexes!r}")
        contents = Contents({} if data is None else as_dict(data), dict(indexes or {}))
        contents.check_all_unique()
        self._lock = RWLock() if lock is None else lock
        log, kinds = kept_with(self._lock, VersionedLog), (CacheView, CacheTransaction)
        store = Store(raw_lock(self._lock), log, Table(contents), kinds)
        self._store = self._backing = store
        self._read_guard = Guard(Entrance(store.lock, store, False))
        self._write_guard = Guard(Entrance(store.lock, store, True))

    def get_or_load(self, key: K, loader: Callable[[K], V], timeout: float | None = None) -> V:
        """Return the value of `key`, storing `loader(key)` first if there is none.

        Callers that miss together share one call, and each gets a copy of its exception. `timeout`
        bounds the wait for another caller's load, and raises TimeoutError.

        The loader runs without the lock. If a value is stored meanwhile, the callers get that one.
        If the key is deleted meanwhile, or the cache is cleared or replaced, they get the loaded
        value, but it is not stored. Inside `write()` the loader runs as part of the transaction.
        Inside `read()` a miss is a LockUpgradeError.

        A loader that asks for its own key, itself or through other loaders, gets a RuntimeError.
        If it asks from a task or thread that has its context variables, that caller waits for 2 s,
        then calls its own loader and stores nothing. Any other circle, such as one through a plain
        thread, is a deadlock: `timeout` ends it, and the lock's `warn_after` logs it.
        """
        primitives.check_timeout(timeout)
        value = self.get(key, MISSING)
        return calls.get_or_load(self._store, key, loader, timeout) if value is MISSING else value

    async def get_or_load_async(
        self, key: K, loader: Callable[[K], Awaitable[V]], timeout: float | None = None
    ) -> V:
        """As `get_or_load`, with an async loader. Threads and asyncio tasks share their loads.

        The loader runs in a task of its own, so `timeout` bounds the first caller's wait too. The
        load goes on after a timeout, and is cancelled once all its callers have been. If its event
        loop stops, another caller takes it over.

        If the lock is taken, a thread waits for it and stores the value, so the loop goes on. A
        caller that holds the lock gets a RuntimeError.
        """
        primitives.check_timeout(timeout)
        return cast("V", await calls.get_or_load_async(self._store, key, loader, timeout))

    def copy(self) -> Self:
        """Return a cache with the same items and indexes, and a new lock of the same backend."""
        clone = object.__new__(type(self))
        clone.__setstate__(self.__getstate__())
        clone._store.check_usable()  # builds its indexes
        return clone

    __copy__ = copy

    def __getstate__(self) -> dict[str, Any]:
        attributes, slots = cast("tuple[Any, Any]", object.__getstate__(self))
        ours = (*RWCache.__slots__, "_backing")
        return {
            "format": _PICKLE_FORMAT,
            "data": self.snapshot(),
            "indexes": self._store.table.contents.functions,
            "lock": kept_with(self._lock, _LockName),
            "backend": self._lock.backend,
            "warn_after": self._store.lock.waiters.warn_after,
            "yield_gil": self._store.lock.gil.enabled,
            "attributes": attributes or {},
            "slots": {name: value for name, value in slots.items() if name not in ours},
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format"] > _PICKLE_FORMAT:
            raise ValueError(f"this pickle has format {state['format']}: upgrade rwcache")
        yield_gil = state.get("yield_gil", True)
        lock = RWLock(state["backend"], warn_after=state["warn_after"], yield_gil=yield_gil)
        if isinstance(shared := state.get("lock"), list):
            shared.append(lock)
            lock = shared[0]
        indexes = state["indexes"]
        RWCache.__init__(self, None if indexes else state["data"], indexes=indexes, lock=lock)
        if indexes:  # a value that refers to this cache may not have its own fields yet
            self._store.table.fill_on_first_use(state["data"])
        if state["attributes"]:
            vars(self).update(state["attributes"])
        for name, value in state.get("slots", {}).items():
            object.__setattr__(self, name, value)
