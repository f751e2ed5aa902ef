"""The lifetime of a read or a write on a store, and the mappings that are handed out for it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from typing import Any, NoReturn, Self, TypeVar

from rwcache._cache.mapping import LockedMapping, as_dict
from rwcache._cache.store import MISSING, Contents, Store
from rwcache._locking.guards import Block
from rwcache._locking.lock import RWLock
from rwcache._locking.seat import Seat

K = TypeVar("K")
V = TypeVar("V")
T = TypeVar("T")


class _Expired:
    def __getattr__(self, name: str) -> NoReturn:
        raise RuntimeError("a view or transaction cannot be used after its with block")


_EXPIRED: Any = _Expired()


class ReadBlock(Block):
    __slots__ = ("_holding", "_store")

    def __init__(self, store: Store) -> None:
        self._store = store
        self._holding = False

    def _open(self, lock: RWLock, seat: Seat, timeout: float | None) -> Self:
        reader = lock._reader if timeout is None else lock.read(timeout)
        reader.__enter__()
        self._holding = True
        return self

    def _close(self, lock: RWLock, seat: Seat, failed: bool) -> None:
        self._store = _EXPIRED
        if self._holding:
            self._holding = False
            seat.hold.release()


class WriteBlock(Block):
    __slots__ = ("_mark", "_seat", "_target", "_token")

    def __init__(self, store: Store) -> None:
        self._target = store
        self._token = object()
        self._seat: Seat | None = None  # set for as long as the block may be used
        self._mark = 0

    @property
    def _store(self) -> Store:
        seat = self._seat
        if seat is None:
            return _EXPIRED  # type: ignore[no-any-return]
        if seat.ident != threading.get_ident() or self._target.lock._owner is not seat:
            raise RuntimeError("a transaction can be used only by the thread that began it")
        return self._target

    def _open(self, lock: RWLock, seat: Seat, timeout: float | None) -> Self:
        store = self._target
        lock._acquire_write(seat, self._token, timeout)
        self._mark = len(store.log)
        self._seat = seat
        store.transactions.append(self._token)
        return self

    def _close(self, lock: RWLock, seat: Seat, failed: bool) -> None:
        store, token = self._target, self._token
        self._seat = None
        if lock._owner is seat and token in store.transactions:
            if failed:
                store.rollback(self._mark)
            elif len(store.transactions) == 1:
                store.commit()
            store.announce()
            store.transactions.remove(token)
        lock._release_write(seat, token)

    def _run(self, step: Callable[..., T], *args: Any) -> T:
        """Be a whole `with` block around `step(self, *args)`."""
        lock = self._target.lock
        seat = lock._seats.seat
        try:
            self._open(lock, seat, None)
            result = step(self, *args)
            self._close(lock, seat, False)
        except BaseException:
            try:
                self._close(lock, seat, True)
            finally:
                self._close(lock, seat, True)  # in case a signal cut the first call short
            raise
        return result


class CacheView(ReadBlock, LockedMapping[K, V]):
    """What `RWCache.read()` gives: a read-only mapping, valid until the block ends."""

    __slots__ = ()


class CacheTransaction(WriteBlock, LockedMapping[K, V], MutableMapping[K, V]):
    """What `RWCache.write()` gives: a mapping whose changes stand or fall together."""

    __slots__ = ()

    def __setitem__(self, key: K, value: V) -> None:
        self._store.put(key, value)

    def __delitem__(self, key: K) -> None:
        self.pop(key)

    def pop(self, key: K, default: Any = MISSING) -> Any:
        value = self._store.pop(key)
        if value is not MISSING:
            return value
        if default is MISSING:
            raise KeyError(key)
        return default

    def popitem(self) -> tuple[K, V]:
        """Remove and return the newest item, as a dict does."""
        return self._store.pop_newest()

    def update(self, other: Any = (), /, **more: V) -> None:
        items = as_dict(other) | more
        CacheTransaction(self._store)._run(CacheTransaction._put_all, items)

    def clear(self) -> None:
        self.replace({})

    def replace(self, contents: Mapping[K, V] | Iterable[tuple[K, V]]) -> None:
        """Make `contents` the whole of the cache."""
        self._install(Contents.build(as_dict(contents), self._store.indexes.functions))

    def _install(self, contents: Contents) -> None:
        self._store.replace(contents)

    def _put_all(self, items: dict[K, V]) -> None:
        for key, value in items.items():
            self[key] = value
