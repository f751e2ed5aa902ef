"""One secondary index: which cache keys are filed under which index keys."""

from __future__ import annotations

from collections.abc import Callable, Collection
from types import CoroutineType, GeneratorType
from typing import Any, Final, cast

from rwcache._cache.indexes import IndexFunction, kind_of
from rwcache._cache.store.entries import Key
from rwcache._cache.store.ordering import INCOMPARABLE, Order, tree_of
from rwcache.errors import DuplicateKeyError

# Up to this many cache keys go in a tuple, which is a quarter of a dict's size.
_SMALL: Final = 8
# These can be hashed, but equal only themselves, so no lookup would ever find them.
_LAZY: Final = (GeneratorType, CoroutineType, map, filter)
_HINT: Final = "to file a value under several keys, use rwcache.MultiIndex"


class Index:
    """Buckets hold cache keys, not values, so a new value with the same index key costs nothing.

    Adding and removing are safe to repeat, so that a change can be undone from half-way.
    """

    __slots__ = ("buckets", "function", "multi", "name", "order", "position", "sorted", "unique")

    def __init__(self, name: str, position: int, function: IndexFunction[Any]) -> None:
        if not callable(function):
            raise TypeError(f"index {name!r} must be a function, not {function!r}")
        kind = kind_of(function)
        self.name: Final = name
        self.position: Final = position  # in an entry's `index_keys`
        self.function: Final[Callable[[Any], object]] = kind.function
        self.multi: Final = kind.multi
        self.unique: Final = kind.unique
        self.sorted: Final = kind.sorted
        self.buckets: dict[object, tuple[Key, ...] | dict[Key, None]] = {}
        self.order: Order | None = None  # the keys of `buckets`, once `sort` has run

    def sort(self) -> None:
        try:
            self.order = tree_of(list(self.buckets))
        except INCOMPARABLE as error:
            raise self._not_comparable(error) from None

    def each_of(self, result: object) -> tuple[object, ...]:
        """The index keys in what the function gave."""
        if result is None:
            return ()
        return cast("tuple[object, ...]", result) if self.multi else (result,)

    def bucket(self, index_key: object) -> Collection[Key]:
        return self.buckets.get(index_key, ())

    def check(self, now: object, was: object) -> bool:
        """Let a key's methods raise while there is nothing to undo. Return `now == was`."""
        if type(now) is type(was) and (type(now) is str or type(now) is int):  # neither can raise
            return now == was
        try:
            hashed = hash(now)
        except TypeError as error:
            raise TypeError(
                f"index {self.name!r} gave a key that cannot be hashed ({error}); {_HINT}"
            ) from None
        # As a dict decides it, so that `__eq__` meets no key that it does not expect.
        if was is not None and hashed == hash(was) and now == was:
            return True
        if isinstance(now, _LAZY):
            raise TypeError(f"index {self.name!r} gave a {type(now).__name__} as a key; {_HINT}")
        new = [key for key in self.each_of(now) if key is not None and key not in self.buckets]
        if self.order is not None:
            self._check_order(self.order, new)
        return False

    def _check_order(self, order: Order, new: list[object]) -> None:
        try:
            for index_key in new:
                order.check(index_key)
            if len(new) > 1:
                tree_of(list(set(new)))
        except INCOMPARABLE as error:
            raise self._not_comparable(error) from None

    def _not_comparable(self, error: Exception) -> TypeError:
        return TypeError(f"the keys of the sorted index {self.name!r} cannot be compared: {error}")

    def refile(self, key: Key, was: object, now: object) -> None:
        """`was` and `now` are what the function gave, or None."""
        if not self.multi:
            self._remove(was, key)
            self._add(now, key)
            return
        before, after = self.each_of(was), self.each_of(now)
        if before and after:
            old_keys, new_keys = set(before), set(after)
            before, after = tuple(old_keys - new_keys), tuple(new_keys - old_keys)
        for index_key in before:
            self._remove(index_key, key)
        for index_key in after:
            self._add(index_key, key)

    def _add(self, index_key: object, key: Key) -> None:
        if index_key is None:
            return
        bucket = self.buckets.get(index_key)
        if bucket is None:
            if self.order is not None:
                self.order = self.order.changed(index_key, True)
            self.buckets[index_key] = (key,)
        elif isinstance(bucket, dict):
            bucket[key] = None
        elif _find(bucket, key) < 0:
            bucket += (key,)
            self.buckets[index_key] = bucket if len(bucket) <= _SMALL else dict.fromkeys(bucket)

    def _remove(self, index_key: object, key: Key) -> None:
        if index_key is None:
            return
        bucket = self.buckets.get(index_key)
        if isinstance(bucket, dict):
            bucket.pop(key, None)
        elif bucket is not None and (at := _find(bucket, key)) >= 0:
            if len(bucket) > 1:
                self.buckets[index_key] = bucket[:at] + bucket[at + 1 :]
                return
            bucket = ()
        if not bucket:
            if bucket is not None:
                del self.buckets[index_key]
            if self.order is not None:
                self.order = self.order.changed(index_key, False)

    def compact(self) -> None:
        """A dict keeps its room when keys leave it, but its copy does not."""
        self.buckets = {
            index_key: bucket.copy() if isinstance(bucket, dict) else bucket
            for index_key, bucket in self.buckets.items()
        }

    def check_unique(self, result: object) -> None:
        for index_key in self.each_of(result):
            if len(bucket := self.bucket(index_key)) > 1:
                first, second = list(bucket)[:2]
                error = DuplicateKeyError(
                    f"the unique index {self.name!r} would have {index_key!r} twice: "
                    f"for the keys {first!r} and {second!r}"
                )
                error.index, error.key, error.cache_keys = self.name, index_key, (first, second)
                raise error


def _find(keys: tuple[object, ...], key: object) -> int:
    """By identity: `==` would compare keys that a dict never does."""
    for at, other in enumerate(keys):
        if other is key:
            return at
    return -1
