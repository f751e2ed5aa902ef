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
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, TypeVarTuple, overload

from rwcache._cache.indexes import IndexFunction
from rwcache._cache.table import MISSING, Missing, build, iter_values
from rwcache._cache.transaction import Transaction

if TYPE_CHECKING:
    from _typeshed import SupportsKeysAndGetItem

K = TypeVar("K")
V = TypeVar("V")
T = TypeVar("T")
Ts = TypeVarTuple("Ts")


class Readable(Mapping[K, V]):
    """Whatever looks at many entries is built on `_lend`, so that it sees one version."""

    __slots__ = ()

    def _lend(self, take: Callable[[dict[K, V]], T]) -> T:
        raise NotImplementedError

    def lookup(self, index: str, key: Hashable) -> Sequence[V]:
        """Return the values that `index` files under `key`, in no promised order."""
        raise NotImplementedError

    def lookup_keys(self, index: str, key: Hashable) -> Sequence[K]:
        """Return the cache keys that `index` files under `key`, in no promised order."""
        raise NotImplementedError

    def index_keys(self, index: str) -> Sequence[Hashable]:
        """Return the distinct keys of `index`, in no promised order."""
        raise NotImplementedError

    def snapshot(self) -> dict[K, V]:
        """Return the contents as a new dict."""
        return self._lend(dict.copy)

    def __iter__(self) -> Iterator[K]:
        return self._lend(iter)

    def __reversed__(self) -> Iterator[K]:
        return self._lend(reversed)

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


class Source(Protocol[K, V]):
    """One state, which does not change while it is being read."""

    items: dict[K, V]

    def lend(self, take: Callable[[dict[K, V]], T]) -> T: ...
    def lookup(self, index: str, key: Hashable) -> list[V]: ...
    def lookup_keys(self, index: str, key: Hashable) -> list[K]: ...
    def index_keys(self, index: str) -> list[Hashable]: ...


class OneState(Readable[K, V]):
    """A mapping that needs no lock of its own."""

    __slots__ = ()

    def _source(self) -> Source[K, V]:
        raise NotImplementedError

    def _lend(self, take: Callable[[dict[K, V]], T]) -> T:
        return self._source().lend(take)

    def __getitem__(self, key: K) -> V:
        return self._source().items[key]

    def __contains__(self, key: object) -> bool:
        return key in self._source().items

    def __len__(self) -> int:
        return len(self._source().items)

    @overload
    def get(self, key: K) -> V | None: ...
    @overload
    def get(self, key: K, default: V) -> V: ...
    @overload
    def get(self, key: K, default: T) -> V | T: ...
    def get(self, key: K, default: object = None) -> object:
        return self._source().items.get(key, default)

    def snapshot(self) -> dict[K, V]:
        return self._source().items.copy()

    def lookup(self, index: str, key: Hashable) -> Sequence[V]:
        return self._source().lookup(index, key)

    def lookup_keys(self, index: str, key: Hashable) -> Sequence[K]:
        return self._source().lookup_keys(index, key)

    def index_keys(self, index: str) -> Sequence[Hashable]:
        return self._source().index_keys(index)


class Writable(Readable[K, V], MutableMapping[K, V]):
    """Each method is one step of a transaction."""

    __slots__ = ()

    def _step(self, step: Callable[[Transaction[K, V], *Ts], T], *args: *Ts) -> T:
        raise NotImplementedError

    def _index_functions(self) -> Mapping[str, IndexFunction[V]]:
        raise NotImplementedError

    def __setitem__(self, key: K, value: V) -> None:
        self._step(Transaction.put, key, value)

    def __delitem__(self, key: K) -> None:
        if self._step(Transaction.pop, key) is MISSING:
            raise KeyError(key)

    @overload
    def pop(self, key: K) -> V: ...
    @overload
    def pop(self, key: K, default: V) -> V: ...
    @overload
    def pop(self, key: K, default: T) -> V | T: ...
    def pop(self, key: K, default: object = MISSING) -> object:
        value: V | Missing = self._step(Transaction.pop, key)
        if value is MISSING and default is MISSING:
            raise KeyError(key)
        return default if value is MISSING else value

    def popitem(self) -> tuple[K, V]:
        """Remove and return the newest item, as a dict does."""
        return self._step(Transaction.pop_newest)

    @overload
    def setdefault(self: Writable[K, T | None], key: K, default: None = None) -> T | None: ...
    @overload
    def setdefault(self, key: K, default: V) -> V: ...
    def setdefault(self, key: K, default: Any = None) -> object:
        return self._step(Transaction.setdefault, key, default)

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
        self._step(Transaction.put_all, items)

    def clear(self) -> None:
        self.replace({})

    def replace(self, contents: Mapping[K, V] | Iterable[tuple[K, V]]) -> None:
        """Make `contents` the whole of the cache. Its indexes are built before locking."""
        self._step(Transaction.replace, build(as_dict(contents), self._index_functions()))


def as_dict(source: Mapping[K, V] | Iterable[tuple[K, V]]) -> dict[K, V]:
    """dict() would read one of our mappings key by key, across versions."""
    return source.snapshot() if isinstance(source, Readable) else dict(source)


def loop_over_values(mapping: Readable[K, V]) -> Iterator[V]:
    """`iter(mapping.values())`, without the object in between."""
    return mapping._lend(iter_values)


def _on_one_version(operation: Callable[[Any, Any], object], *, swap: bool = False) -> Any:
    def method(self: _SetOperations, other: object) -> object:
        mine = self._frozen()
        theirs = other._frozen() if isinstance(other, _SetOperations) else other
        return operation(theirs, mine) if swap else operation(mine, theirs)

    return method


class _SetOperations:
    """The inherited ones would visit the cache once for each element."""

    __slots__ = ()

    def _frozen(self) -> Set[object]:
        raise NotImplementedError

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

    def __iter__(self) -> Iterator[K]:
        return iter(self._mapping)

    def __reversed__(self) -> Iterator[K]:
        return reversed(self._mapping)

    def _frozen(self) -> Set[object]:
        return self._mapping._lend(dict.keys)


class _Items(_SetOperations, ItemsView[K, V]):
    __slots__ = ()
    _mapping: Readable[K, V]

    def __iter__(self) -> Iterator[tuple[K, V]]:
        return iter(self._mapping._lend(dict.items))

    def __reversed__(self) -> Iterator[tuple[K, V]]:
        return reversed(self._mapping._lend(dict.items))

    def _frozen(self) -> Set[object]:
        return self._mapping._lend(dict.items)


class _Values(ValuesView[V]):
    __slots__ = ()
    _mapping: Readable[object, V]

    def __iter__(self) -> Iterator[V]:
        return self._mapping._lend(iter_values)

    def __reversed__(self) -> Iterator[V]:
        return reversed(self._mapping._lend(dict.values))

    def __contains__(self, value: object) -> bool:
        return any(item is value or item == value for item in self)
