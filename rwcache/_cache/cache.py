"""RWCache: a mapping whose every method is one atomic step."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, NoReturn, Self, TypeVar, cast

from rwcache._cache import conditions, loading
from rwcache._cache.contents import Contents
from rwcache._cache.events import CacheEvent, CacheNarrator
from rwcache._cache.indexes import IndexFunction, MultiIndex, UniqueIndex
from rwcache._cache.mapping import Writable, as_dict
from rwcache._cache.sources import new_mapping
from rwcache._cache.store import Store
from rwcache._cache.subscription import Subscription
from rwcache._cache.transaction import Transaction
from rwcache._cache.values import MISSING
from rwcache._cache.versions import Version
from rwcache._cache.views import CacheTransaction, CacheVersion, CacheView
from rwcache._cache.watch import MAX_BACKLOG, Watch
from rwcache._locking import primitives
from rwcache._locking.blocks import Entrance
from rwcache._locking.guards import Guard, Guarded
from rwcache._locking.lock import RWLock, raw_lock

K = TypeVar("K")
V = TypeVar("V")
T = TypeVar("T")

_PICKLE_FORMAT = 1


class RWCache(Writable[K, V], Guarded[CacheView[K, V], CacheTransaction[K, V]]):
    """A mapping that threads can share, with transactions, versions and secondary indexes.

    `indexes` maps a name to a function that gives a value's key in that index, or None; wrap the
    function in MultiIndex or UniqueIndex for those kinds. Caches that share a `lock` can change
    together. `read()` gives a view without a copy, and `write()` a transaction.
    """

    __slots__ = ("__weakref__", "_lock", "_read_guard", "_store", "_write_guard")

    def __init__(
        self,
        data: Mapping[K, V] | Iterable[tuple[K, V]] | None = None,
        *,
        # The wrappers are functions too, but pyright would take their lambdas to be of `object`.
        indexes: Mapping[str, MultiIndex[Any] | UniqueIndex[Any] | IndexFunction[V]] | None = None,
        lock: RWLock | None = None,
    ) -> None:
        if lock is not None and not isinstance(lock, RWLock):
            raise TypeError(f"lock must be an rwcache.RWLock, not {lock!r}")
        if indexes is not None and not isinstance(indexes, Mapping):
            raise TypeError(f"indexes must map names to functions, not {indexes!r}")
        contents = Contents({} if data is None else as_dict(data), dict(indexes or {}))
        contents.check_all_unique()
        self._lock = RWLock() if lock is None else lock
        store = Store(raw_lock(self._lock), contents, (CacheView, CacheTransaction))
        self._store = self._backing = store
        self._read_guard = Guard(Entrance(store.lock, store, False))
        self._write_guard = Guard(Entrance(store.lock, store, True))

    @property
    def lock(self) -> RWLock:
        return self._lock

    @property
    def generation(self) -> int:
        """How many transactions have changed the cache."""
        self._store.check_usable()
        return self._store.journal.revision.generation

    def version(self, *, wait: bool = True) -> CacheVersion[K, V]:
        """Return the present state, which never changes and holds no lock. This takes O(1).

        It waits for a write that is under way. Without `wait`, it is the state before that write.
        """
        store = self._store
        return as_version(store.read(store.present) if wait else store.committed())

    def _step(self, step: Callable[[Transaction], T]) -> T:
        return self._store.change(lambda transaction, *_: step(transaction), None, None, True)

    def _index_functions(self) -> Mapping[str, IndexFunction[V]]:
        return self._store.journal.contents.functions

    def get_or_load(self, key: K, loader: Callable[[K], V], timeout: float | None = None) -> V:
        """Return the value of `key`, storing `loader(key)` first if there is none.

        Threads that miss together share one call, and its exception too; `timeout` bounds the
        wait for another thread's call. The loader runs without the lock. A value that is stored
        meanwhile wins over the loaded one, and so does a delete.
        """
        primitives.check_timeout(timeout)
        value = self.get(key, MISSING)
        return loading.get_or_load(self._store, key, loader, timeout) if value is MISSING else value

    async def get_or_load_async(
        self, key: K, loader: Callable[[K], Awaitable[V]], timeout: float | None = None
    ) -> V:
        """As `get_or_load`, with an async loader. Threads and tasks share their loads.

        The loader runs in a task of its own, so `timeout` bounds the first caller's wait too.
        """
        primitives.check_timeout(timeout)
        return await loading.get_or_load_async(self._store, key, loader, timeout)

    def watch(
        self, *, initial: bool = False, max_backlog: int = MAX_BACKLOG
    ) -> Watch[CacheEvent[K, V]]:
        """Return the commits from now on, for a `for` loop or an `async for`.

        With `initial`, the first one adds all that is there. Once `max_backlog` changes wait for
        the consumer, further commits are merged.
        """
        return Watch(self._store, CacheNarrator[K, V](), initial, max_backlog)

    def subscribe(
        self, callback: Callable[[CacheEvent[K, V]], object], *, initial: bool = False
    ) -> Subscription:
        """Call `callback` for each change from now on, in order, on a thread of its own.

        With `initial`, the items that are there already come first, as added.
        """
        return Subscription(self._store, CacheNarrator[K, V](), callback, initial)

    def wait_for(
        self, predicate: Callable[[CacheVersion[K, V]], T | None], timeout: float | None = None
    ) -> T:
        """Return the first true result of `predicate(version)`, asked now and after commits."""
        return conditions.wait_for(self._store, lambda now: predicate(as_version(now)), timeout)

    async def wait_for_async(
        self, predicate: Callable[[CacheVersion[K, V]], T | None], timeout: float | None = None
    ) -> T:
        """As `wait_for`, for an asyncio task."""
        store = self._store
        return await conditions.wait_for_async(store, lambda v: predicate(as_version(v)), timeout)

    def copy(self) -> Self:
        """Return a cache with the same items and indexes, and a new lock of the same backend."""
        clone = object.__new__(type(self))
        clone.__setstate__(self.__getstate__())
        return clone

    __copy__ = copy

    def __getstate__(self) -> dict[str, Any]:
        attributes, slots = cast("tuple[Any, Any]", object.__getstate__(self))
        ours = (*RWCache.__slots__, "_backing")
        return {
            "format": _PICKLE_FORMAT,
            "data": self.snapshot(),
            "indexes": self._index_functions(),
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
        RWCache.__init__(self, state["data"], indexes=state["indexes"], lock=lock)
        if state["attributes"]:
            vars(self).update(state["attributes"])
        for name, value in state.get("slots", {}).items():
            object.__setattr__(self, name, value)


# What the layers above need of a cache, beyond its public methods.


def store_of(cache: RWCache[K, V]) -> Store:
    return cache._store


def as_version(version: Version) -> CacheVersion[K, V]:
    mapping: CacheVersion[K, V] = new_mapping(CacheVersion, version)
    return mapping


def close_subscriptions(cache: RWCache[K, V], deadline: float) -> None:
    """Close all watches and subscriptions, and wait for callbacks until that `time.monotonic()`."""
    owners = [reference() for reference in list(cache._store.audience.backlogs.values())]
    subscriptions = [each for each in owners if isinstance(each, Subscription)]
    for each in owners:
        if isinstance(each, Watch):
            each.close()
    for subscription in subscriptions:
        subscription.close(0)
    for subscription in subscriptions:
        subscription.close(max(deadline - time.monotonic(), 0))


class _Withdrawn:
    """Stands in for the guards of a cache that must not be used any more."""

    def __init__(self, make_error: Callable[[], Exception]) -> None:
        self._make_error = make_error

    def __getattr__(self, name: str) -> NoReturn:
        raise self._make_error()


def withdraw(cache: RWCache[K, V], make_error: Callable[[], Exception]) -> Any:
    """Make every later use raise. Return what stands in for its guards."""
    cache._store.refusal = make_error
    withdrawn: Any = _Withdrawn(make_error)
    cache._read_guard = cache._write_guard = withdrawn
    return withdrawn
