"""The kinds of index that a user can ask for."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

V = TypeVar("V")

if TYPE_CHECKING:
    import typing_extensions

    # mypy cannot infer the argument of a lambda that is wrapped, and would reject it.
    Wrapped = typing_extensions.TypeVar("Wrapped", default=Any)
else:
    Wrapped = TypeVar("Wrapped")

IndexFunction = Callable[[V], Hashable]


@dataclasses.dataclass(frozen=True)
class MultiIndex(Generic[Wrapped]):
    """An index that files a value under each of the keys that `keys(value)` gives."""

    keys: Callable[[Wrapped], Iterable[Hashable] | None]

    def __post_init__(self) -> None:
        _check_function(self, self.keys)

    def __call__(self, value: Wrapped) -> tuple[Hashable, ...]:
        keys = self.keys(value)
        if isinstance(keys, (str, bytes)):
            raise TypeError(f"a MultiIndex function must give several keys, not the text {keys!r}")
        return () if keys is None else tuple(keys)


@dataclasses.dataclass(frozen=True)
class UniqueIndex(Generic[Wrapped]):
    """An index in which no two values may share a key. It can wrap the other kinds.

    That is judged when the outermost `write()` block ends, so two values can swap their keys. A
    clash raises DuplicateKeyError there, and undoes the transaction.
    """

    function: MultiIndex[Any] | SortedIndex[Any] | Callable[[Wrapped], Hashable]

    def __post_init__(self) -> None:
        _check_function(self, self.function)

    def __call__(self, value: Wrapped) -> Hashable:
        return self.function(value)


@dataclasses.dataclass(frozen=True)
class SortedIndex(Generic[Wrapped]):
    """An index that also keeps its keys in order, for `range`. It can wrap the other kinds.

    Its keys must be hashable. One that cannot be compared with the others is a TypeError, which
    leaves the cache as it was.
    """

    function: MultiIndex[Any] | UniqueIndex[Any] | Callable[[Wrapped], Hashable]

    def __post_init__(self) -> None:
        _check_function(self, self.function)

    def __call__(self, value: Wrapped) -> Hashable:
        return self.function(value)


def _check_function(wrapper: object, function: object) -> None:
    if not callable(function):
        raise TypeError(f"{type(wrapper).__name__} needs a function, not {function!r}")


# The wrappers are functions too, but pyright would take their lambdas to be of `object`.
Indexes = Mapping[str, MultiIndex[Any] | UniqueIndex[Any] | SortedIndex[Any] | IndexFunction[V]]


class IndexKind(NamedTuple):
    """What an index's wrappers add up to. With `multi`, the function gives a tuple of keys."""

    function: IndexFunction[Any]
    multi: bool
    unique: bool
    sorted: bool


def kind_of(index: IndexFunction[Any]) -> IndexKind:
    """The wrappers may come in any order."""
    if isinstance(index, MultiIndex):
        inner: Any = index.keys
        return kind_of(inner)._replace(function=index.__call__, multi=True)  # a quicker call
    if isinstance(index, UniqueIndex):
        return kind_of(index.function)._replace(unique=True)
    if isinstance(index, SortedIndex):
        return kind_of(index.function)._replace(sorted=True)
    return IndexKind(index, False, False, False)
