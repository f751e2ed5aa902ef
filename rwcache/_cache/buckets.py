"""One secondary index: which cache keys are filed under which index keys."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any, Final, cast

from rwcache._cache.indexes import IndexFunction, MultiIndex, UniqueIndex
from rwcache._cache.values import Key
from rwcache.errors import DuplicateKeyError

# Up to this many cache keys go in a tuple, which is a quarter of a dict's size.
_SMALL: Final = 8


class Index:
    """Buckets hold cache keys, not values, so a new value with the same index key costs nothing.

    Adding and removing are safe to repeat, so that a change can be undone from half-way.
    """

    __slots__ = ("buckets", "function", "multi", "name", "position", "unique")

    def __init__(self, name: object, position: int, function: IndexFunction[Any]) -> None:
        if not callable(function):
            raise TypeError(f"index {name!r} must be a function, not {function!r}")
        inner = function.function if isinstance(function, UniqueIndex) else function
        self.name: Final = name
        self.position: Final = position  # in an entry's `index_keys`
        self.unique: Final = inner is not function
        self.multi: Final = isinstance(inner, MultiIndex)
        self.function: Final[Callable[[Any], object]] = _quickest_call(function)
        self.buckets: Final[dict[object, tuple[Key, ...] | dict[Key, None]]] = {}

    def each_of(self, result: object) -> tuple[object, ...]:
        """The index keys in what the function gave."""
        if result is None:
            return ()
        return cast("tuple[object, ...]", result) if self.multi else (result,)

    def bucket(self, index_key: object) -> Collection[Key]:
        return self.buckets.get(index_key, ())

    def check(self, now: object, was: object) -> bool:
        """Let `__hash__` and `__eq__` raise while there is nothing to undo. Return `now == was`."""
        if type(now) is type(was) and (type(now) is str or type(now) is int):  # neither can raise
            return now == was
        try:
            hashed = hash(now)
        except TypeError as error:
            raise TypeError(
                f"index {self.name!r} gave a key that cannot be hashed ({error}); "
                "to file a value under several keys, use rwcache.MultiIndex"
            ) from None
        # As a dict decides it, so that `__eq__` meets no key that it does not expect.
        if was is not None and hashed == hash(was) and now == was:
            return True
        for index_key in self.each_of(now):
            self.buckets.get(index_key)
        return False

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
            self.buckets[index_key] = (key,)
        elif isinstance(bucket, dict):
            bucket[key] = None
        elif _find(bucket, key) < 0:
            bucket += (key,)
            self.buckets[index_key] = bucket if len(bucket) <= _SMALL else dict.fromkeys(bucket)

    def _remove(self, index_key: object, key: Key) -> None:
        bucket = None if index_key is None else self.buckets.get(index_key)
        if bucket is None:
            return
        if isinstance(bucket, dict):
            bucket.pop(key, None)
            if not bucket:
                del self.buckets[index_key]
        elif (at := _find(bucket, key)) >= 0:
            if len(bucket) == 1:
                del self.buckets[index_key]
            else:
                self.buckets[index_key] = bucket[:at] + bucket[at + 1 :]

    def check_unique(self, result: object) -> None:
        for index_key in self.each_of(result):
            if len(bucket := self.bucket(index_key)) > 1:
                first, second = list(bucket)[:2]
                raise DuplicateKeyError(
                    f"the unique index {self.name!r} would have {index_key!r} twice: "
                    f"for the keys {first!r} and {second!r}"
                )


def _quickest_call(function: IndexFunction[Any]) -> IndexFunction[Any]:
    """A wrapper's bound method is quicker to call than the wrapper."""
    return function.__call__ if isinstance(function, (MultiIndex, UniqueIndex)) else function


def _find(keys: tuple[object, ...], key: object) -> int:
    """By identity: `==` would compare keys that a dict never does."""
    for at, other in enumerate(keys):
        if other is key:
            return at
    return -1
