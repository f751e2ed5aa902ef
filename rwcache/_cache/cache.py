"""RWCache: a mapping whose every method is one atomic step."""

from __future__ import annotations

import functools
from collections.abc import (
    Callable,
    Hashable,
    Iterable,
    Iterator,
    Mapping,
    MutableMapping,
    Sequence,
)
from contextlib import AbstractContextManager
from typing import Any, Self, TypeVar, overload

from rwcache._cache.blocks import CacheTransaction, CacheView
from rwcache._cache.indexes import IndexFunction
from rwcache._cache.loads import Loads
from rwcache._cache.mapping import Part, Readable, as_dict
from rwcache._cache.store import MISSING, Contents, Store
from rwcache._locking.guards import Guard
from rwcache._locking.lock import RWLock, upgrade_error

K = TypeVar("K")
V = TypeVar("V")
T = TypeVar("T")

_PICKLE_FORMAT = 1


class RWCache(Readable[K, V], MutableMapping[K, V]):
    """A mapping that threads can share, with transactions and secondary indexes.

    `indexes` maps a name to a function that gives a value's key in that index, or None; wrap the
    function in MultiIndex if it gives several. Caches that share a `lock` can change together.
    """

    __slots__ = ("__weakref__", "_loads", "_lock", "_store")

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
        contents = Contents.build({} if data is None else as_dict(data), indexes or {})
        self._lock = RWLock() if lock is None else lock
        self._store = Store(self._lock, contents)
        self._loads = Loads()

    @property
    def lock(self) -> RWLock:
        return self._lock

    @property
    def generation(self) -> int:
        """How many transactions have changed the cache."""
        return self._store.generation

    def read(self, timeout: float | None = None) -> AbstractContextManager[CacheView[K, V], None]:
        """Share the lock for a `with` block, and see the cache without a copy."""
        return Guard(self._lock, functools.partial(CacheView, self._store), timeout)

    def write(
        self, timeout: float | None = None
    ) -> AbstractContextManager[CacheTransaction[K, V], None]:
        """Hold the lock alone for a `with` block. An exception undoes the block's changes."""
        return Guard(self._lock, functools.partial(CacheTransaction, self._store), timeout)

    # A short read skips the lock. Its result counts only if the lock's stamp shows that no write
    # overlapped it; otherwise it is done again under the lock.

    def __getitem__(self, key: K) -> V:
        lock = self._lock
        stamp = lock._stamp
        try:
            value = self._store.table[key]
            if stamp is lock._stamp and stamp is not None:
                return value  # type: ignore[no-any-return]
        except KeyError:
            if stamp is lock._stamp and stamp is not None:
                raise
        with lock._reader:
            return self._store.table[key]  # type: ignore[no-any-return]

    @overload
    def get(self, key: K, /) -> V | None: ...
    @overload
    def get(self, key: K, default: V | T) -> V | T: ...
    def get(self, key: K, default: Any = None) -> Any:
        lock = self._lock
        stamp = lock._stamp
        value = self._store.table.get(key, default)
        if stamp is lock._stamp and stamp is not None:
            return value
        with lock._reader:
            return self._store.table.get(key, default)

    def __contains__(self, key: Any) -> bool:
        return self.get(key, MISSING) is not MISSING

    def __len__(self) -> int:
        return self._peek(_size)

    def lookup(self, index: str, key: Hashable) -> Sequence[V]:
        return self._peek(Store.lookup, index, key)

    def _peek(self, read: Callable[..., T], *args: Any) -> T:
        """Return `read(store, *args)`, which must be safe to run twice and beside a writer."""
        lock = self._lock
        stamp = lock._stamp
        if stamp is not None:
            try:
                result = read(self._store, *args)
                if stamp is lock._stamp:
                    return result
            except (KeyError, RuntimeError):  # how a dict that is changing shows it
                if stamp is lock._stamp:
                    raise
        with lock._reader:
            return read(self._store, *args)

    def snapshot(self) -> dict[K, V]:
        with self._lock._reader:
            return self._store.table.copy()

    def _lend(self, part: Part) -> Iterator[Any]:
        with self._lock._reader:
            return self._store.lend(part)

    def _atomically(self, step: Callable[..., T], *args: Any) -> T:
        return CacheTransaction(self._store)._run(step, *args)

    def __setitem__(self, key: K, value: V) -> None:
        self._atomically(CacheTransaction.__setitem__, key, value)

    def __delitem__(self, key: K) -> None:
        self._atomically(CacheTransaction.pop, key)

    @overload
    def pop(self, key: K, /) -> V: ...
    @overload
    def pop(self, key: K, default: V | T) -> V | T: ...
    def pop(self, key: K, default: Any = MISSING) -> Any:
        return self._atomically(CacheTransaction.pop, key, default)

    def popitem(self) -> tuple[K, V]:
        """Remove and return the newest item, as a dict does."""
        return self._atomically(CacheTransaction.popitem)

    def setdefault(self, key: K, default: Any = None) -> Any:
        return self._atomically(CacheTransaction.setdefault, key, default)

    def update(self, other: Any = (), /, **more: V) -> None:
        # `other` is read before we lock: it may be slow, or have a lock of its own.
        self._atomically(CacheTransaction._put_all, as_dict(other) | more)

    def clear(self) -> None:
        self.replace({})

    def replace(self, contents: Mapping[K, V] | Iterable[tuple[K, V]]) -> None:
        """Make `contents` the whole of the cache. Its indexes are built before locking."""
        built = Contents.build(as_dict(contents), self._store.indexes.functions)
        self._atomically(CacheTransaction._install, built)

    def get_or_load(self, key: K, loader: Callable[[K], V]) -> V:
        """Return the value of `key`, storing `loader(key)` first if there is none.

        Threads that miss together share one call, and its exception too. The loader runs
        without the lock, and a value that is stored meanwhile wins over the loaded one.
        """

        def load() -> Any:
            value = self.get(key, MISSING)
            return self.setdefault(key, loader(key)) if value is MISSING else value

        value: V = self.get(key, MISSING)
        if value is not MISSING:
            return value
        if self._lock._seats.seat.writes:
            # Another thread's load could not finish while we hold the lock.
            return load()  # type: ignore[no-any-return]
        if self._lock._is_held_by_caller():
            raise upgrade_error()
        return self._loads.share(key, load)  # type: ignore[no-any-return]

    def copy(self) -> Self:
        """Return a cache with the same items and indexes, and a new lock of the same backend."""
        clone = object.__new__(type(self))
        clone.__setstate__(self.__getstate__())
        return clone

    __copy__ = copy

    def __getstate__(self) -> dict[str, Any]:
        return {
            "format": _PICKLE_FORMAT,
            "data": self.snapshot(),
            "indexes": self._store.indexes.functions,
            "backend": self._lock.backend,
            "warn_after": self._lock._warn_after,
            "attributes": getattr(self, "__dict__", {}),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format"] > _PICKLE_FORMAT:
            raise ValueError(f"this pickle has format {state['format']}: upgrade rwcache")
        lock = RWLock(state["backend"], warn_after=state["warn_after"])
        RWCache.__init__(self, state["data"], indexes=state["indexes"], lock=lock)
        if state["attributes"]:
            vars(self).update(state["attributes"])

    def __repr__(self) -> str:
        stamp = self._lock._stamp
        state = f"{_size(self._store)} items, generation {self.generation}"
        if stamp is None or stamp is not self._lock._stamp:
            state = "being written"
        return f"<{type(self).__name__}: {state}>"


def _size(store: Store) -> int:
    return len(store.table)
