"""What stands behind the four mappings: the cache, a view, a transaction and a version."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final, TypeVar

from rwcache._cache.store.entries import MISSING, Key, Value
from rwcache._cache.store.queries import Query
from rwcache._cache.store.table import Table
from rwcache._cache.store.transaction import Transaction
from rwcache._mypyc import mypyc_attr, trait

T = TypeVar("T")

Step = Callable[[Transaction, Table], T]

_allocate: Final[Any] = object.__new__


@trait
class Source:
    __slots__ = ()

    def get(self, key: object, default: object) -> Value:
        raise NotImplementedError

    def size(self) -> int:
        raise NotImplementedError

    def ask(self, query: Query[T], a: object, b: object) -> T:
        """Put a query to one state."""
        raise NotImplementedError

    def describe(self, things: str) -> str:
        """For a repr, so it never waits or raises."""
        raise NotImplementedError

    # The cache and a transaction can also be written.

    def put(self, key: Key, value: Value) -> None:
        raise NotImplementedError

    def pop(self, key: Key, default: object) -> Value:
        raise NotImplementedError

    def change(self, step: Step[T]) -> T:
        """Any other change, as one step of a transaction."""
        raise NotImplementedError

    def writable_table(self) -> Table:
        raise NotImplementedError


@mypyc_attr(allow_interpreted_subclasses=True)
class Reader:
    """The operators of the four mappings. Their named methods are interpreted, for `mock`."""

    __slots__ = ("_backing",)
    _backing: Source

    def __getitem__(self, key: Key) -> Value:
        value: Value = self._backing.get(key, MISSING)
        if value is MISSING:
            raise KeyError(key)
        return value

    def __contains__(self, key: object) -> bool:
        return self._backing.get(key, MISSING) is not MISSING

    def __len__(self) -> int:
        return self._backing.size()


@mypyc_attr(allow_interpreted_subclasses=True)
class Writer(Reader):
    __slots__ = ()

    def __setitem__(self, key: Key, value: Value) -> None:
        self._backing.put(key, value)

    def __delitem__(self, key: Key) -> None:
        if self._backing.pop(key, MISSING) is MISSING:
            raise KeyError(key)


def new_mapping(kind: type, source: Source) -> Any:
    """Quicker than calling the class."""
    mapping: Reader = _allocate(kind)
    mapping._backing = source
    return mapping
