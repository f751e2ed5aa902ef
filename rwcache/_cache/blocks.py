"""The mappings that `read()` and `write()` give their blocks."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypeVar, TypeVarTuple

from rwcache._cache.indexes import IndexFunction
from rwcache._cache.mapping import OneState, Writable
from rwcache._cache.store import Store
from rwcache._cache.table import Table
from rwcache._cache.transaction import EXPIRED, Transaction
from rwcache._locking.holds import Hold

K = TypeVar("K")
V = TypeVar("V")
T = TypeVar("T")
Ts = TypeVarTuple("Ts")


class CacheView(OneState[K, V]):
    """What `RWCache.read()` gives: a read-only mapping, valid until the block ends."""

    __slots__ = ("_hold", "_table")

    def __init__(self, table: Table[K, V], hold: Hold) -> None:
        self._table, self._hold = table, hold
        hold.value = self

    def _source(self) -> Table[K, V]:
        if self._hold.value is not self:
            raise RuntimeError(EXPIRED)
        return self._table


class CacheTransaction(OneState[K, V], Writable[K, V]):
    """What `RWCache.write()` gives: a mapping whose changes stand or fall together."""

    __slots__ = ("_transaction",)

    def __init__(self, store: Store[K, V], hold: Hold) -> None:
        self._transaction = Transaction(store, hold)

    def _source(self) -> Table[K, V]:
        return self._transaction.table()

    def _step(self, step: Callable[[Transaction[K, V], *Ts], T], *args: *Ts) -> T:
        return step(self._transaction, *args)

    def _index_functions(self) -> Mapping[str, IndexFunction[V]]:
        return self._source().indexes.functions

    def __setitem__(self, key: K, value: V) -> None:
        self._transaction.put(key, value)
