"""The mapping methods that the cache shares with its views, transactions and versions."""

from __future__ import annotations

import operator
from collections.abc import (
    Callable,
    Hashable,
    ItemsView,
    Iterable,
    Iterator,
    KeysView,
    Mapping,
    MutableMapping,
    Sequence,
    Set,
    ValuesView,
)
from typing import TYPE_CHECKING, Any, TypeVar, overload

from rwcache._cache.store import queries
from rwcache._cache.store.contents import Contents
from rwcache._cache.store.entries import MISSING
from rwcache._cache.store.loans import ITEMS, KEYS, VALUES
from rwcache._cache.store.sources import Reader, Source, Writer
from rwcache._cache.store.transaction import Transaction

if TYPE_CHECKING:
    from _typeshed import SupportsKeysAndGetItem

K = TypeVar("K")
V = TypeVar("V")
T = TypeVar("T")

# A compiled class refuses `object.__new__`, which old pickles and users' subclasses call.
for _base in (Reader, Writer):
    _base.__new__ = staticmethod(lambda cls, *_, **__: object.__new__(cls))  # type: ignore[method-assign]


class Readable(Reader, Mapping[K, V]):
    """Whatever looks at many entries asks one question of its source, so it sees one state."""

    __slots__ = ()
    _backing: Source

    if TYPE_CHECKING:

        def __getitem__(self, key: K) -> V: ...

    @overload
    def get(self, key: K) -> V | None: ...
    @overload
    def get(self, key: K, default: V) -> V: ...
    @overload
    def get(self, key: K, default: T) -> V | T: ...
    def get(self, key: K, default: object = None) -> object:
        return self._backing.get(key, default)

    def lookup(self, index: str, key: Hashable) -> Sequence[V]:
        """Return the values that `index` files under `key`, in no promised order.

        The result is empty if there are none. An unknown index is a KeyError.
        """
        return self._backing.ask(queries.lookup, index, key)

    def lookup_keys(self, index: str, key: Hashable) -> Sequence[K]:
        """Return the cache keys that `index` files under `key`, in no promised order."""
        return self._backing.ask(queries.lookup_keys, index, key)

    def count(self, index: str, key: Hashable) -> int:
        """Return how many values `index` files under `key`, without visiting them."""
        return self._backing.ask(queries.count, index, key)

    def index_keys(self, index: str) -> Sequence[Any]:
        """Return the distinct keys of `index`. Those of a SortedIndex are in ascending order."""
        return self._backing.ask(queries.index_keys, index, None)

    def range(
        self,
        index: str,
        low: object = None,
        high: object = None,
        reverse: bool = False,
        limit: int | None = None,
        *,
        inclusive: tuple[bool, bool] = (True, False),
    ) -> Sequence[V]:
        """Return the values with `low <= index key < high`, in the order of a SortedIndex.

        `inclusive` says whether `low` and `high` themselves count, and None leaves a bound open.
        Values with equal keys come in the cache's own order. `reverse` reverses all of that, and
        `limit` keeps only that many from the front. A value that a MultiIndex files several times
        comes once, at the first of its keys.
        """
        return self._backing.ask(
            queries.range_values, index, (low, high, reverse, limit, inclusive)
        )

    def range_keys(
        self,
        index: str,
        low: object = None,
        high: object = None,
        reverse: bool = False,
        limit: int | None = None,
        *,
        inclusive: tuple[bool, bool] = (True, False),
    ) -> Sequence[K]:
        """As `range`, but return the cache keys."""
        return self._backing.ask(queries.range_keys, index, (low, high, reverse, limit, inclusive))

    def snapshot(self) -> dict[K, V]:
        """Return the contents as a new dict, in one step. `dict(cache)` reads key by key."""
        return self._backing.ask(queries.snapshot, None, None)

    def __iter__(self) -> Iterator[K]:
        return self._backing.ask(queries.loop, KEYS, False)

    def __reversed__(self) -> Iterator[K]:
        return self._backing.ask(queries.loop, KEYS, True)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {describe(self, 'items')}>"

    def keys(self) -> _Keys[K]:
        return _Keys(self)

    def values(self) -> _Values[V]:
        return _Values(self)

    def items(self) -> _Items[K, V]:
        return _Items(self)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Mapping):
            return NotImplemented
        return other is self or self.snapshot() == as_dict(other)

    __hash__ = None  # type: ignore[assignment]


class Writable(Writer, Readable[K, V], MutableMapping[K, V]):
    """Each method is one step of a transaction."""

    __slots__ = ()

    if TYPE_CHECKING:

        def __setitem__(self, key: K, value: V) -> None: ...
        def __delitem__(self, key: K) -> None: ...

    @overload
    def pop(self, key: K) -> V: ...
    @overload
    def pop(self, key: K, default: V) -> V: ...
    @overload
    def pop(self, key: K, default: T) -> V | T: ...
    def pop(self, key: K, default: object = MISSING) -> object:
        value = self._backing.pop(key, default)
        if value is MISSING:
            raise KeyError(key)
        return value

    def popitem(self) -> tuple[K, V]:
        """Remove and return the newest item, as a dict does."""
        return self._backing.change(Transaction.pop_newest)

    @overload
    def setdefault(self: Writable[K, T | None], key: K, default: None = None) -> T | None: ...
    @overload
    def setdefault(self, key: K, default: V) -> V: ...
    def setdefault(self, key: K, default: Any = None) -> object:
        return self._backing.change(lambda txn, table: txn.setdefault(table, key, default))

    @overload
    def update(self, other: SupportsKeysAndGetItem[K, V] | Iterable[tuple[K, V]], /) -> None: ...
    @overload
    def update(
        self: Writable[str, V],
        other: SupportsKeysAndGetItem[str, V] | Iterable[tuple[str, V]] = (),
        /,
        **more: V,
    ) -> None: ...
    def update(self, other: Any = (), /, **more: V) -> None:
        # `other` is read before we lock: it may be slow, or have a lock of its own.
        items = as_dict(other)
        items.update(more)
        self._backing.change(lambda txn, table: txn.put_all(table, items))

    def clear(self) -> None:
        self.replace({})

    def replace(self, contents: Mapping[K, V] | Iterable[tuple[K, V]]) -> None:
        """Make `contents` the whole of the cache. Its indexes are built before locking."""
        built = Contents(as_dict(contents), self._backing.writable_table().contents.functions)
        self._backing.change(lambda txn, table: txn.replace(table, built))


def as_dict(source: Mapping[K, V] | Iterable[tuple[K, V]]) -> dict[K, V]:
    """dict() would read one of our mappings key by key, across versions."""
    return source.snapshot() if isinstance(source, Readable) else dict(source)


def loop_over_values(mapping: Readable[K, V]) -> Iterator[V]:
    """`iter(mapping.values())`, without the object in between."""
    return mapping._backing.ask(queries.loop, VALUES, False)


def ask(mapping: Readable[K, V], query: queries.Query[T], argument: object) -> T:
    return mapping._backing.ask(query, argument, None)


def describe(mapping: Readable[K, V], things: str) -> str:
    """Never waits or raises."""
    return mapping._backing.describe(things)


def _on_one_version(operation: Callable[[Any, Any], object], *, swap: bool = False) -> Any:
    def method(self: _SetOperations, other: object) -> object:
        loans = [ask(self._mapping, queries.lend, None)]  # kept until we return
        mine, theirs = self._of(loans[0].as_dict()), other
        if isinstance(other, _SetOperations):
            loans.append(ask(other._mapping, queries.lend, None))
            theirs = other._of(loans[1].as_dict())
        return operation(theirs, mine) if swap else operation(mine, theirs)

    return method


class _SetOperations:
    """The inherited ones would visit the cache once for each element."""

    __slots__ = ()
    _mapping: Readable[Any, Any]
    _of: Callable[[dict[Any, Any]], Set[object]]

    __eq__ = _on_one_version(operator.eq)
    __le__ = _on_one_version(operator.le)
    __lt__ = _on_one_version(operator.lt)
    __ge__ = _on_one_version(operator.ge)
    __gt__ = _on_one_version(operator.gt)
    __and__ = __rand__ = _on_one_version(operator.and_)
    __or__ = __ror__ = _on_one_version(operator.or_)
    __xor__ = __rxor__ = _on_one_version(operator.xor)
    __sub__ = _on_one_version(operator.sub)
    __rsub__ = _on_one_version(operator.sub, swap=True)
    isdisjoint = _on_one_version(lambda mine, theirs: mine.isdisjoint(theirs))
    __hash__ = None  # type: ignore[assignment]


class _Keys(_SetOperations, KeysView[K]):
    __slots__ = ()
    _mapping: Readable[K, object]
    _of = staticmethod(dict.keys)

    def __iter__(self) -> Iterator[K]:
        return iter(self._mapping)

    def __reversed__(self) -> Iterator[K]:
        return reversed(self._mapping)


class _Items(_SetOperations, ItemsView[K, V]):
    __slots__ = ()
    _mapping: Readable[K, V]
    _of = staticmethod(dict.items)

    def __iter__(self) -> Iterator[tuple[K, V]]:
        return self._mapping._backing.ask(queries.loop, ITEMS, False)

    def __reversed__(self) -> Iterator[tuple[K, V]]:
        return self._mapping._backing.ask(queries.loop, ITEMS, True)


class _Values(ValuesView[V]):
    __slots__ = ()
    _mapping: Readable[object, V]

    def __iter__(self) -> Iterator[V]:
        return loop_over_values(self._mapping)

    def __reversed__(self) -> Iterator[V]:
        return self._mapping._backing.ask(queries.loop, VALUES, True)

    def __contains__(self, value: object) -> bool:
        return any(item is value or item == value for item in self)
