"""The questions that a mapping can ask, each written once for the present and for versions."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Final, TypeVar

from rwcache._cache.store.entries import NO_LIMIT, Entry, Key, Value
from rwcache._cache.store.index import Index
from rwcache._cache.store.loans import Loan
from rwcache._cache.store.ordering import INCOMPARABLE, Order, Span
from rwcache._mypyc import trait

T = TypeVar("T")

Bounds = tuple[object, object, object, object, object]  # the arguments of `range`, unchecked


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

    def order(self, index: Index) -> Order:
        """The tree of a sorted index. The methods below are for the other indexes."""
        raise NotImplementedError

    def filed(self, index: Index, index_key: object) -> list[Entry]:
        raise NotImplementedError

    def count(self, index: Index, index_key: object) -> int:
        raise NotImplementedError

    def used_keys(self, index: Index) -> list[object]:
        """The index keys that have entries."""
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


def count(state: State, name: object, index_key: object) -> int:
    index = state.index(name)
    return state.order(index).count(index_key) if index.sorted else state.count(index, index_key)


def index_keys(state: State, name: object, _b: None) -> list[object]:
    index = state.index(name)
    return state.order(index).distinct_keys([]) if index.sorted else state.used_keys(index)


def range_values(state: State, name: object, bounds: Bounds) -> list[Value]:
    return [entry.value for entry in _between(state, state.index(name), bounds)]


def range_keys(state: State, name: object, bounds: Bounds) -> list[Key]:
    return [entry.key for entry in _between(state, state.index(name), bounds)]


def _filed(state: State, name: object, index_key: object) -> list[Entry]:
    index = state.index(name)
    if index.sorted:
        return state.order(index).under(index_key, NO_LIMIT)
    return state.filed(index, index_key)


def _between(state: State, index: Index, bounds: Bounds) -> list[Entry]:
    if not index.sorted:
        raise TypeError(f"index {index.name!r} has no order: wrap it in rwcache.SortedIndex")
    low, high, reverse, given_limit, inclusive = bounds
    span, limit = _span(low, high, inclusive, reverse), _limit(given_limit)
    wanted = limit
    while True:
        try:
            if low != low or high != high:
                raise TypeError("a NaN has no place in an order")
            found = state.order(index).between(span, wanted)
        except INCOMPARABLE as error:
            raise TypeError(f"a bound does not fit the index {index.name!r}: {error}") from None
        if not index.multi:
            return found
        distinct = list(dict.fromkeys(found))  # an entry may have come several times
        if len(found) < wanted or len(distinct) >= limit:
            return distinct[:limit]
        wanted *= 2


def _span(low: object, high: object, inclusive: object, reverse: object) -> Span:
    pair = tuple(inclusive) if isinstance(inclusive, list) else inclusive
    if not isinstance(pair, tuple) or len(pair) != 2:
        raise TypeError(f"inclusive must be a pair, such as (True, False), not {inclusive!r}")
    return Span(low, high, bool(pair[0]), bool(pair[1]), bool(reverse))


def _limit(limit: object) -> int:
    if limit is None:
        return NO_LIMIT
    if not isinstance(limit, int):
        raise TypeError(f"limit must be a number of values or None, not {limit!r}")
    if limit < 0:
        raise ValueError(f"limit must be zero or more, not {limit!r}")
    return limit
