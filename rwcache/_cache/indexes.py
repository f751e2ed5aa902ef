"""The kinds of index that a user can ask for."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Iterable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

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
        if not callable(self.keys):
            raise TypeError(f"MultiIndex needs a function, not {self.keys!r}")

    def __call__(self, value: Wrapped) -> tuple[Hashable, ...]:
        keys = self.keys(value)
        if isinstance(keys, (str, bytes)):
            raise TypeError(f"a MultiIndex function must give several keys, not the text {keys!r}")
        return () if keys is None else tuple(keys)


@dataclasses.dataclass(frozen=True)
class UniqueIndex(Generic[Wrapped]):
    """An index in which no two values may share a key. That is judged when a write commits."""

    function: MultiIndex[Any] | Callable[[Wrapped], Hashable]

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise TypeError(f"UniqueIndex needs a function, not {self.function!r}")

    def __call__(self, value: Wrapped) -> Hashable:
        return self.function(value)
