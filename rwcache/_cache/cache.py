"""RWCache: a mapping whose every method is one atomic step."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NoReturn, Self, TypeVar, TypeVarTuple, cast, overload

from rwcache._cache.blocks import CacheTransaction, CacheView
from rwcache._cache.callables import refuse_async
from rwcache._cache.indexes import IndexFunction
from rwcache._cache.loads import Load
from rwcache._cache.mapping import Source, Writable, as_dict
from rwcache._cache.store import Store
from rwcache._cache.subscription import CacheEvent, CacheNarrator, Narrator, Subscription
from rwcache._cache.table import MISSING, Table, build
from rwcache._cache.transaction import Transaction, atomically
from rwcache._cache.versions import CacheVersion, Versions
from rwcache._locking import primitives
from rwcache._locking.guards import Guard, Guarded
from rwcache._locking.lock import RWLock, raw_lock
from rwcache._locking.raw import upgrade_error

K = TypeVar("K")
V = TypeVar("V")
T = TypeVar("T")
Ts = TypeVarTuple("Ts")

_PICKLE_FORMAT = 1


class RWCache(Writable[K, V], Guarded[CacheView[K, V], CacheTransaction[K, V]]):
    """A mapping that threads can share, with transactions, versions and secondary indexes.

    `indexes` maps a name to a function that gives a value's key in that index, or None; wrap the
    function in MultiIndex or UniqueIndex for those kinds. Caches that share a `lock` can change
    together. `read()` gives a view without a copy, and `write()` a transaction.
    """

    __slots__ = ("__weakref__", "_lock", "_store", "_store_lock", "_store_table", "_store_versions")

    def __init__(
        self,
        data: Mapping[K, V] | Iterable[tuple[K, V]] | None = None,
        *,
        indexes: Mapping[str, IndexFunction[V]] | None = None,
        lock: RWLock | None = None,
    ) -> None:
        if lock is not None and not isinstance(lock, RWLock):
            raise TypeError(f"lock must be an rwcache.RWLock, not {lock!r}")
        if indexes is not None and not isinstance(indexes, Mapping):
            raise TypeError(f"indexes must map names to functions, not {indexes!r}")
        contents = build({} if data is None else as_dict(data), indexes or {})
        contents.indexes.check_unique([filing for _, _, filing in contents.entries.values()])
        self._lock = RWLock() if lock is None else lock
        store = self._store = Store(
            raw_lock(self._lock), contents, functools.partial(_give_up, weakref.ref(self))
        )
        # A step shorter, for reading a key.
        self._store_lock, self._store_table = store.lock, store.table
        self._store_versions = Versions(store)
        self._read_guard = Guard(store.lock, False, functools.partial(CacheView, store.table))
        self._write_guard = Guard(store.lock, True, functools.partial(CacheTransaction, store))

    @property
    def lock(self) -> RWLock:
        return self._lock

    @property
    def generation(self) -> int:
        """How many transactions have changed the cache."""
        return self._store.generation

    def version(self) -> CacheVersion[K, V]:
        """Return the present state, which never changes and holds no lock. This takes O(1)."""
        return self._store_versions.take()

    # These two are `Store.peek` written out, because the call would double their cost.

    def __getitem__(self, key: K) -> V:
        stamp = self._store_lock.stamp
        value = self._store_table.items.get(key, MISSING)
        if stamp is not self._store_lock.stamp or stamp is None:
            with self._store.overtaking_read:
                value = self._store_table.items.get(key, MISSING)
        if value is MISSING:
            raise KeyError(key)
        return value

    @overload
    def get(self, key: K) -> V | None: ...
    @overload
    def get(self, key: K, default: V) -> V: ...
    @overload
    def get(self, key: K, default: T) -> V | T: ...
    def get(self, key: K, default: object = None) -> object:
        stamp = self._store_lock.stamp
        value = self._store_table.items.get(key, default)
        if stamp is self._store_lock.stamp and stamp is not None:
            return value
        with self._store.overtaking_read:
            return self._store_table.items.get(key, default)

    def __contains__(self, key: object) -> bool:
        return self.get(cast("K", key), MISSING) is not MISSING

    def __len__(self) -> int:
        return self._store.peek(_size, self._store.table)

    def lookup(self, index: str, key: Hashable) -> Sequence[V]:
        store = self._store
        store.offer_gil()
        return store.peek(store.table.lookup, index, key)

    def lookup_keys(self, index: str, key: Hashable) -> Sequence[K]:
        return peek(self, lambda table: table.lookup_keys(index, key))

    def index_keys(self, index: str) -> Sequence[Hashable]:
        return peek(self, lambda table: table.index_keys(index))

    def snapshot(self) -> dict[K, V]:
        return self._store.peek(self._store.table.snapshot)

    def _lend(self, take: Callable[[dict[K, V]], T]) -> T:
        store = self._store
        store.offer_gil()
        return store.peek(store.table.lend, take)

    def __setitem__(self, key: K, value: V) -> None:
        if not self._store.try_put(key, value):
            atomically(self._store, Transaction.put, key, value)

    def _step(self, step: Callable[[Transaction[K, V], *Ts], T], *args: *Ts) -> T:
        return atomically(self._store, step, *args)

    def _index_functions(self) -> Mapping[str, IndexFunction[V]]:
        return self._store.table.indexes.functions

    def get_or_load(self, key: K, loader: Callable[[K], V], timeout: float | None = None) -> V:
        """Return the value of `key`, storing `loader(key)` first if there is none.

        Threads that miss together share one call, and its exception too; `timeout` bounds the
        wait for another thread's call. The loader runs without the lock. A value that is stored
        meanwhile wins over the loaded one, and so does a delete.
        """
        primitives.check_timeout(timeout)
        value = self.get(key, MISSING)
        if value is not MISSING:
            return value

        def load(load: Load) -> V:
            value = self.get(key, MISSING)
            if value is not MISSING:
                return value
            loaded = refuse_async(loader(key), "loader")
            return self._step(lambda txn: loaded if load.cancelled else txn.setdefault(key, loaded))

        if self._lock.is_writing():
            return load(Load())  # another thread's load could not finish while we hold the lock
        if self._lock.is_reading():
            raise upgrade_error()
        return self._store.loads.share(key, load, timeout)

    def subscribe(
        self, callback: Callable[[CacheEvent[K, V]], object], *, initial: bool = False
    ) -> Subscription:
        """Call `callback` for each change from now on, in order, on a thread of its own.

        With `initial`, the items that are there already come first, as added.
        """
        narrator: CacheNarrator[K, V] = CacheNarrator()
        return subscribe(self, narrator, callback, initial)

    def wait_for(
        self, predicate: Callable[[CacheVersion[K, V]], T | None], timeout: float | None = None
    ) -> T:
        """Return the first true result of `predicate(version)`, asked now and after commits."""
        return self._store_versions.wait_for(predicate, timeout)

    def copy(self) -> Self:
        """Return a cache with the same items and indexes, and a new lock of the same backend."""
        clone = object.__new__(type(self))
        clone.__setstate__(self.__getstate__())
        return clone

    __copy__ = copy

    def __getstate__(self) -> dict[str, Any]:
        attributes, slots = cast("tuple[Any, Any]", object.__getstate__(self))
        ours = (*RWCache.__slots__, *Guarded.__slots__)
        return {
            "format": _PICKLE_FORMAT,
            "data": self.snapshot(),
            "indexes": self._index_functions(),
            "backend": self._lock.backend,
            "warn_after": self._store.lock.waiters.warn_after,
            "attributes": attributes or {},
            "slots": {name: value for name, value in slots.items() if name not in ours},
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format"] > _PICKLE_FORMAT:
            raise ValueError(f"this pickle has format {state['format']}: upgrade rwcache")
        lock = RWLock(state["backend"], warn_after=state["warn_after"])
        RWCache.__init__(self, state["data"], indexes=state["indexes"], lock=lock)
        if state["attributes"]:
            vars(self).update(state["attributes"])
        for name, value in state.get("slots", {}).items():
            object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {describe(self, 'items')}>"


def _size(table: Table[K, V]) -> int:
    return len(table.items)


def _give_up(reference: weakref.ref[RWCache[K, V]], cause: Exception) -> None:
    complaint = (
        f"this cache is unusable: a write could not be finished or undone ({cause!r}). "
        "A key's hash and comparison must keep working until its transaction has ended"
    )
    if (cache := reference()) is not None:
        withdraw(cache, lambda: RuntimeError(complaint))


# What the layers above need of a cache, beyond its public methods.


def peek(cache: RWCache[K, V], read: Callable[[Source[K, V]], T]) -> T:
    """Return `read` of one state. It must be quick, and safe to run twice and beside a writer."""
    store = cache._store
    store.offer_gil()
    return store.peek(read, store.table)


def subscribe(
    cache: RWCache[K, V],
    narrator: Narrator[K, V, T],
    callback: Callable[[T], object],
    initial: bool,
) -> Subscription:
    return Subscription(cache._store, narrator, callback, initial)


def wait_for(
    cache: RWCache[K, V],
    predicate: Callable[[CacheVersion[K, V]], T | None],
    timeout: float | None,
    ask_every: float,
) -> T:
    return cache._store_versions.wait_for(predicate, timeout, ask_every)


def describe(cache: RWCache[K, V], things: str) -> str:
    """Never blocks."""
    store = cache._store
    if isinstance(store, Withdrawn):
        return str(store.make_error())
    stamp = store.lock.stamp
    text = f"{_size(store.table)} {things}, generation {store.generation}"
    return "being written" if stamp is None or stamp is not store.lock.stamp else text


def close_subscriptions(cache: RWCache[K, V], deadline: float) -> None:
    """Stop them all at once, and wait for their callbacks until that `time.monotonic()`."""
    subscriptions = [
        each for each in cache._store.listeners.copy() if isinstance(each, Subscription)
    ]
    for subscription in subscriptions:
        subscription.close(0)
    for subscription in subscriptions:
        subscription.close(max(deadline - primitives.now(), 0))


class Withdrawn:
    """Stands in for the parts of a cache that must not be used any more."""

    def __init__(self, make_error: Callable[[], Exception]) -> None:
        self.make_error = make_error

    def __getattr__(self, name: str) -> NoReturn:
        raise self.make_error()


def withdraw(cache: RWCache[K, V], make_error: Callable[[], Exception]) -> None:
    """Make every later use raise."""
    withdrawn: Any = Withdrawn(make_error)
    cache._store_lock = cache._store = cache._store_versions = withdrawn
    cache._read_guard = cache._write_guard = withdrawn
