"""Which row a key stands for, when the database lets several rows have it."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any, Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Claims(Generic[K, V]):
    """The values that claim each key. The one with the lowest `rank(key, value)` has it.

    The rank must depend on the value alone, so that all clients agree whatever they saw first.
    """

    def __init__(self, rank: Callable[[K, V], Any]) -> None:
        self._rank = rank
        self._first: dict[K, V] = {}
        self._rivals: dict[K, dict[int, V]] = {}  # all the claims to a contested key, by id()
        self.first = self._first.get  # gives the value that has a key, or None

    def __iter__(self) -> Iterator[K]:
        return iter(self._first)

    def all(self, key: K) -> tuple[V, ...]:
        """Return the claims to a key, the best one first."""
        if rivals := self._rivals.get(key):
            return tuple(sorted(rivals.values(), key=lambda value: self._rank(key, value)))
        return (self._first[key],) if key in self._first else ()

    def is_contested(self, key: K) -> bool:
        return key in self._rivals

    def add(self, key: K, value: V) -> None:
        first = self._first.setdefault(key, value)
        if first is value:
            return
        self._rivals.setdefault(key, {id(first): first})[id(value)] = value
        if self._rank(key, value) < self._rank(key, first):
            self._first[key] = value

    def remove(self, key: K, value: V) -> None:
        """`value` is the very object that was added."""
        rivals = self._rivals.get(key)
        if rivals is None:
            del self._first[key]
            return
        del rivals[id(value)]
        if self._first[key] is value:
            self._first[key] = min(rivals.values(), key=lambda rival: self._rank(key, rival))
        if len(rivals) == 1:
            del self._rivals[key]
