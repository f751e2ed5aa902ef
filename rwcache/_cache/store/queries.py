"""The questions that a mapping can ask, each written once for the present and for versions."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Final, TypeVar

from rwcache._cache.store.buckets import Index
from rwcache._cache.store.entries import NO_LIMIT, Entry, Key, Value
from rwcache._cache.store.loans import Loan
from rwcache._cache.store.ordering import INCOMPARABLE, Order
from rwcache._mypyc import trait

T = TypeVar("T")

Bounds = tuple[object, object, bool, int]  # low, high, reverse and limit


@trait
class State:
    """One state of a table: its present contents, or a version."""

    __slots__ = ()

    def entry(self, key: Key) -> Entry | None:
        raise NotImplementedError

    def size(self) -> int:
        raise NotImplementedError

    def lend(self) -> Loan:
        raise NotImplementedError

    def index(self, name: object) -> Index:
        raise NotImplementedError

    def collect(self, index: Index, index_key: object, enough: int, found: list[Entry]) -> None:
        """Add the entries under an index key to `found`. It may stop once that has `enough`."""
        raise NotImplementedError

    def used_keys(self, index: Index) -> list[object]:
        """The index keys that have entries."""
        raise NotImplementedError

    def order(self, index: Index) -> Order | None:
        raise NotImplementedError


# Each takes two arguments, since a closure would cost a quick one a third of its time. A query
# must be safe to ask twice, and beside a writer.
Query = Callable[[State, Any, Any], T]

# How contents show that a writer is changing them under a query.
TORN: Final = (KeyError, RuntimeError)


def get(state: State, key: Key, default: object) -> Value:
    entry = state.entry(key)
    return default if entry is None else entry.value


def size(state: State, _a: None, _b: None) -> int:
    return state.size()


def lend(state: State, _a: None, _b: None) -> Loan:
    return state.lend()


def loop(state: State, part: int, reverse: bool) -> Iterator[Any]:
    return state.lend().loop(part, reverse)


def snapshot(state: State, _a: None, _b: None) -> dict[Key, Value]:
    return state.lend().as_dict().copy()


def lookup(state: State, name: object, index_key: object) -> list[Value]:
    return [entry.value for entry in _filed(state, name, index_key)]


def lookup_keys(state: State, name: object, index_key: object) -> list[Key]:
    return [entry.key for entry in _filed(state, name, index_key)]


def index_keys(state: State, name: object, _b: None) -> list[object]:
    index = state.index(name)
    if (order := state.order(index)) is None:
        return state.used_keys(index)
    found: list[object] = []
    order.collect(None, None, False, NO_LIMIT, found)
    return found


def range_values(state: State, name: object, bounds: Bounds) -> list[Value]:
    return [entry.value for entry in _between(state, state.index(name), bounds)]


def range_keys(state: State, name: object, bounds: Bounds) -> list[Key]:
    return [entry.key for entry in _between(state, state.index(name), bounds)]


def _filed(state: State, name: object, index_key: object) -> list[Entry]:
    found: list[Entry] = []
    state.collect(state.index(name), index_key, NO_LIMIT, found)
    return found


def _between(state: State, index: Index, bounds: Bounds) -> list[Entry]:
    if (order := state.order(index)) is None:
        raise TypeError(f"index {index.name!r} has no order: wrap it in rwcache.SortedIndex")
    low, high, reverse, limit = bounds
    wanted = limit
    while True:
        in_range: list[object] = []
        try:
            if low != low or high != high:
                raise TypeError("a NaN has no place in an order")
            order.collect(low, high, reverse, wanted, in_range)
        except INCOMPARABLE as error:
            raise TypeError(f"a bound does not fit the index {index.name!r}: {error}") from None
        found: list[Entry] = []
        for index_key in in_range:
            if len(found) < wanted:
                state.collect(index, index_key, wanted, found)
        is_all = len(found) < wanted
        if index.multi:  # an entry may have come several times
            found = list(dict.fromkeys(found))
        if is_all or len(found) >= limit:
            return found if len(found) <= limit else found[:limit]
        wanted *= 2
