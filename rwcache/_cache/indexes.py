"""The kinds of index that a user can ask for."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeAlias, TypeVar

V = TypeVar("V")

if TYPE_CHECKING:
    import typing_extensions

    Wrapped = typing_extensions.TypeVar("Wrapped", default=Any, contravariant=True)
else:
    Wrapped = TypeVar("Wrapped")

IndexFunction = Callable[[V], Hashable]

# The wrappers are functions too. A type checker that knew would no longer check what they wrap.


@dataclasses.dataclass(frozen=True)
class ByKey:
    """An index of the cache's keys: `function` gets a value's key, and not the value.

    Without a function, the index key is the key itself. The other kinds can wrap it, so
    `SortedIndex(ByKey())` has the cache's keys in order.
    """

    function: Callable[[Any], Any] | None = None

    def __post_init__(self) -> None:
        if self.function is not None:
            _check_function(self, self.function)

    if not TYPE_CHECKING:

        def __call__(self, key):
            return key if self.function is None else self.function(key)


@dataclasses.dataclass(frozen=True)
class MultiIndex(Generic[Wrapped]):
    """An index that files a value under each of the keys that `keys(value)` gives."""

    keys: ByKey | Callable[[Wrapped], Iterable[Hashable] | None]

    def __post_init__(self) -> None:
        _check_function(self, self.keys)

    if not TYPE_CHECKING:

        def __call__(self, value):
            keys = self.keys(value)
            if isinstance(keys, (str, bytes)):
                raise TypeError(
                    f"a MultiIndex function must give several keys, not the text {keys!r}"
                )
            return () if keys is None else tuple(keys)


@dataclasses.dataclass(frozen=True)
class UniqueIndex(Generic[Wrapped]):
    """An index in which no two values may share a key. It can wrap the other kinds.

    That is judged when the outermost `write()` block ends, so two values can swap their keys. A
    clash raises DuplicateKeyError there, and undoes the transaction.
    """

    function: ByKey | MultiIndex[Wrapped] | SortedIndex[Wrapped] | Callable[[Wrapped], Hashable]

    def __post_init__(self) -> None:
        _check_function(self, self.function)

    if not TYPE_CHECKING:

        def __call__(self, value):
            return self.function(value)


@dataclasses.dataclass(frozen=True)
class SortedIndex(Generic[Wrapped]):
    """An index that also keeps its keys in order, for `range`. It can wrap the other kinds.

    Values with equal keys are in the cache's own order. The keys must be hashable. One that cannot
    be compared with the others is a TypeError, which leaves the cache as it was.
    """

    function: ByKey | MultiIndex[Wrapped] | UniqueIndex[Wrapped] | Callable[[Wrapped], Hashable]

    def __post_init__(self) -> None:
        _check_function(self, self.function)

    if not TYPE_CHECKING:

        def __call__(self, value):
            return self.function(value)


def _check_function(wrapper: object, function: object) -> None:
    if not callable(function):
        raise TypeError(f"{type(wrapper).__name__} needs a function, not {function!r}")


AnyIndex: TypeAlias = ByKey | MultiIndex[V] | UniqueIndex[V] | SortedIndex[V] | IndexFunction[V]
Indexes: TypeAlias = Mapping[str, AnyIndex[V]]


class IndexKind(NamedTuple):
    """What an index's wrappers add up to. With `multi`, the function gives a tuple of keys."""

    function: IndexFunction[Any]
    by_key: bool = False
    multi: bool = False
    unique: bool = False
    sorted: bool = False


def kind_of(index: Any) -> IndexKind:
    """The wrappers may come in any order."""
    if isinstance(index, ByKey):
        return kind_of(_itself if index.function is None else index.function)._replace(by_key=True)
    if isinstance(index, MultiIndex):
        wrapper: Any = index
        return kind_of(index.keys)._replace(function=wrapper.__call__, multi=True)  # a quicker call
    if isinstance(index, UniqueIndex):
        return kind_of(index.function)._replace(unique=True)
    if isinstance(index, SortedIndex):
        return kind_of(index.function)._replace(sorted=True)
    return IndexKind(index)


def _itself(key: Hashable) -> Hashable:
    return key


class Unsortable(TypeError):
    """A key has no place in the order of the sorted index of this name."""

    index: str

    @classmethod
    def of(cls, index: str, cause: Exception) -> Unsortable:
        error = cls(f"the keys of the sorted index {index!r} cannot be compared: {cause}")
        error.index = index
        return error
