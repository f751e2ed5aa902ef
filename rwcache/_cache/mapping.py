"""The reading half of a mapping, shared by the cache, its views and its transactions."""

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
    Sequence,
    ValuesView,
)
from typing import TYPE_CHECKING, Any, TypeVar

from rwcache._cache.store import Store

K = TypeVar("K")
V = TypeVar("V")

Part = Callable[[dict[Any, Any]], Iterator[Any]]


class Readable(Mapping[K, V]):
    """Builds what looks at many entries on one iterator, so that it sees one version."""

    __slots__ = ()

    def _lend(self, part: Part) -> Iterator[Any]:
        raise NotImplementedError

    def lookup(self, index: str, key: Hashable) -> Sequence[V]:
        """Return the values that `index` files under `key`, in no promised order."""
        raise NotImplementedError

    def snapshot(self) -> dict[K, V]:
        """Return the contents as a new dict."""
        raise NotImplementedError

    def __iter__(self) -> Iterator[K]:
        return self._lend(iter)

    def __reversed__(self) -> Iterator[K]:
        return self._lend(reversed)

    def keys(self) -> KeysView[K]:
        return _Keys(self)

    def values(self) -> ValuesView[V]:
        return _Values(self)

    def items(self) -> ItemsView[K, V]:
        return _Items(self)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Mapping):
            return NotImplemented
        return other is self or self.snapshot() == as_dict(other)

    __hash__ = None  # type: ignore[assignment]


def as_dict(source: Mapping[K, V] | Iterable[tuple[K, V]]) -> dict[K, V]:
    """dict() would read one of our mappings key by key, across versions."""
    return source.snapshot() if isinstance(source, Readable) else dict(source)


def iter_values(table: dict[Any, Any]) -> Iterator[Any]:
    return iter(table.values())


def _iter_items(table: dict[Any, Any]) -> Iterator[Any]:
    return iter(table.items())


def _on_one_version(operation: Callable[[Any, Any], Any], *, swap: bool = False) -> Any:
    def method(self: _SetOperations, other: object) -> Any:
        mine = self._frozen()
        theirs = other._frozen() if isinstance(other, _SetOperations) else other
        return operation(theirs, mine) if swap else operation(mine, theirs)

    return method


class _SetOperations:
    """The inherited ones would visit the cache once for each element."""

    __slots__ = ()

    def _frozen(self) -> Any:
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
    _mapping: Readable[K, Any]

    def __iter__(self) -> Iterator[K]:
        return self._mapping._lend(iter)

    def _frozen(self) -> Any:
        return self._mapping.snapshot().keys()


class _Items(_SetOperations, ItemsView[K, V]):
    __slots__ = ()
    _mapping: Readable[K, V]

    def __iter__(self) -> Iterator[tuple[K, V]]:
        return self._mapping._lend(_iter_items)

    def _frozen(self) -> Any:
        return self._mapping.snapshot().items()


class _Values(ValuesView[V]):
    __slots__ = ()
    _mapping: Readable[Any, V]

    def __iter__(self) -> Iterator[V]:
        return self._mapping._lend(iter_values)

    def __contains__(self, value: object) -> bool:
        return any(item is value or item == value for item in self)


class LockedMapping(Readable[K, V]):
    """Reads a store directly: `_store` raises unless the lock is held."""

    __slots__ = ()
    if TYPE_CHECKING:

        @property
        def _store(self) -> Store: ...

    def __getitem__(self, key: K) -> V:
        return self._store.table[key]  # type: ignore[no-any-return]

    def __contains__(self, key: object) -> bool:
        return key in self._store.table

    def __len__(self) -> int:
        return len(self._store.table)

    def get(self, key: K, default: Any = None) -> Any:
        return self._store.table.get(key, default)

    def lookup(self, index: str, key: Hashable) -> Sequence[V]:
        return self._store.lookup(index, key)

    def snapshot(self) -> dict[K, V]:
        return self._store.table.copy()

    def _lend(self, part: Part) -> Iterator[Any]:
        return self._store.lend(part)
