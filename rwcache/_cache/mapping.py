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

from rwcache._cache.contents import Contents
from rwcache._cache.indexes import IndexFunction
from rwcache._cache.loans import Loan
from rwcache._cache.sources import Reader, Source, Writer
from rwcache._cache.transaction import Transaction
from rwcache._cache.values import MISSING

if TYPE_CHECKING:
    from _typeshed import SupportsKeysAndGetItem

K = TypeVar("K")
V = TypeVar("V")
T = TypeVar("T")

_LEND = operator.methodcaller("lend")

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
        """Return the values that `index` files under `key`, in no promised order."""
        return self._backing.read(lambda state: state.lookup(index, key))

    def lookup_keys(self, index: str, key: Hashable) -> Sequence[K]:
        """Return the cache keys that `index` files under `key`, in no promised order."""
        return self._backing.read(lambda state: state.lookup_keys(index, key))

    def index_keys(self, index: str) -> Sequence[Hashable]:
        """Return the distinct keys of `index`, in no promised order."""
        return self._backing.read(lambda state: state.index_keys(index))

    def snapshot(self) -> dict[K, V]:
        """Return the contents as a new dict."""
        return self._backing.read(lambda state: state.snapshot())

    def __iter__(self) -> Iterator[K]:
        loan = _borrow(self)
        return loan.loop(iter(loan.items))

    def __reversed__(self) -> Iterator[K]:
        loan = _borrow(self)
        return loan.loop(reversed(loan.items))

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

    def _step(self, step: Callable[[Transaction], T]) -> T:
        raise NotImplementedError

    def _index_functions(self) -> Mapping[str, IndexFunction[V]]:
        raise NotImplementedError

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
        return self._step(Transaction.pop_newest)

    @overload
    def setdefault(self: Writable[K, T | None], key: K, default: None = None) -> T | None: ...
    @overload
    def setdefault(self, key: K, default: V) -> V: ...
    def setdefault(self, key: K, default: Any = None) -> object:
        return self._step(lambda transaction: transaction.setdefault(key, default))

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
        self._step(lambda transaction: transaction.put_all(items))

    def clear(self) -> None:
        self.replace({})

    def replace(self, contents: Mapping[K, V] | Iterable[tuple[K, V]]) -> None:
        """Make `contents` the whole of the cache. Its indexes are built before locking."""
        built = Contents(as_dict(contents), self._index_functions())
        self._step(lambda transaction: transaction.replace(built))


def as_dict(source: Mapping[K, V] | Iterable[tuple[K, V]]) -> dict[K, V]:
    """dict() would read one of our mappings key by key, across versions."""
    return source.snapshot() if isinstance(source, Readable) else dict(source)


def loop_over_values(mapping: Readable[K, V]) -> Iterator[V]:
    """`iter(mapping.values())`, without the object in between."""
    loan: Loan = mapping._backing.read(_LEND)
    return loan.loop(iter(loan.items.values()))


def describe(mapping: Readable[K, V], things: str) -> str:
    """Never waits or raises."""
    return mapping._backing.describe(things)


def _borrow(mapping: Readable[K, V]) -> Loan:
    loan: Loan = mapping._backing.read(_LEND)
    return loan


def _on_one_version(operation: Callable[[Any, Any], object], *, swap: bool = False) -> Any:
    def method(self: _SetOperations, other: object) -> object:
        loans = [_borrow(self._mapping)]  # kept until we return
        mine, theirs = self._of(loans[0].items), other
        if isinstance(other, _SetOperations):
            loans.append(_borrow(other._mapping))
            theirs = other._of(loans[1].items)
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
    _of = staticmethod(dict.items)

    def __iter__(self) -> Iterator[tuple[K, V]]:
        loan = _borrow(self._mapping)
        return loan.loop(iter(loan.items.items()))

    def __reversed__(self) -> Iterator[tuple[K, V]]:
        loan = _borrow(self._mapping)
        return loan.loop(reversed(loan.items.items()))


class _Values(ValuesView[V]):
    __slots__ = ()
    _mapping: Readable[object, V]

    def __iter__(self) -> Iterator[V]:
        return loop_over_values(self._mapping)

    def __reversed__(self) -> Iterator[V]:
        loan = _borrow(self._mapping)
        return loan.loop(reversed(loan.items.values()))

    def __contains__(self, value: object) -> bool:
        return any(item is value or item == value for item in self)
