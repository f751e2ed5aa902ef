"""What stands behind the four mappings: the cache, a view, a transaction and a version."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, Final, Protocol, TypeVar

from rwcache._cache.loans import Loan
from rwcache._cache.values import MISSING, Key, Value
from rwcache._mypyc import mypyc_attr, trait

T = TypeVar("T")

EXPIRED: Final = "a view or transaction cannot be used after its with block"
_MISSING: Final[Any] = MISSING
_allocate: Final[Any] = object.__new__


class State(Protocol):
    """One state, which does not change while it is being read."""

    def lend(self) -> Loan: ...
    def snapshot(self) -> dict[Key, Value]: ...
    def values(self) -> list[Value]: ...
    def lookup(self, index: object, index_key: object) -> list[Value]: ...
    def lookup_keys(self, index: object, index_key: object) -> list[Key]: ...
    def index_keys(self, index: object) -> list[Hashable]: ...


@trait
class Source:
    __slots__ = ()

    def get(self, key: object, default: object) -> Value:
        raise NotImplementedError

    def size(self) -> int:
        raise NotImplementedError

    def read(self, question: Callable[[State], T]) -> T:
        """Ask one state. The question must be safe to ask twice, and beside a writer."""
        raise NotImplementedError

    def describe(self, things: str) -> str:
        """For a repr, so it never waits or raises."""
        raise NotImplementedError

    # The cache and a transaction can also be written.

    def put(self, key: Key, value: Value) -> None:
        raise NotImplementedError

    def pop(self, key: Key, default: object) -> Value:
        raise NotImplementedError


@mypyc_attr(allow_interpreted_subclasses=True)
class Reader:
    """The operators of the four mappings. Their named methods are interpreted, for `mock`."""

    __slots__ = ("_backing",)
    _backing: Source

    def __getitem__(self, key: Key) -> Value:
        value: Value = self._backing.get(key, _MISSING)
        if value is _MISSING:
            raise KeyError(key)
        return value

    def __contains__(self, key: object) -> bool:
        return self._backing.get(key, _MISSING) is not _MISSING

    def __len__(self) -> int:
        return self._backing.size()


@mypyc_attr(allow_interpreted_subclasses=True)
class Writer(Reader):
    __slots__ = ()

    def __setitem__(self, key: Key, value: Value) -> None:
        self._backing.put(key, value)

    def __delitem__(self, key: Key) -> None:
        if self._backing.pop(key, _MISSING) is _MISSING:
            raise KeyError(key)


def new_mapping(kind: type, source: Source) -> Any:
    """Quicker than calling the class."""
    mapping: Reader = _allocate(kind)
    mapping._backing = source
    return mapping
