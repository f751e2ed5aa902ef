"""An index that is not sorted: which cache keys are filed under which index keys."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, Final

from rwcache._cache.store.entries import Key

# Up to this many cache keys go in a tuple, which is a quarter of a dict's size.
_SMALL: Final = 8


class Buckets:
    """Buckets hold cache keys, not values, so a new value with the same index key costs nothing.

    A bucket is a dict, a tuple, or one bare key that is neither of those nor None. Keys join it at
    its end. Adding and removing are safe to repeat, so that a change can be undone from half-way.
    """

    __slots__ = ("by_index_key",)

    def __init__(self) -> None:
        self.by_index_key: dict[object, Any] = {}

    def get(self, index_key: object) -> Collection[Key]:
        bucket: Any = self.by_index_key.get(index_key)
        if bucket is None:
            return ()
        keys: Collection[Key] = bucket if isinstance(bucket, (tuple, dict)) else (bucket,)
        return keys

    def add(self, index_key: object, key: Key) -> None:
        if index_key is None:
            return
        bucket = self.get(index_key)
        if isinstance(bucket, dict):
            bucket[key] = None
        elif isinstance(bucket, tuple) and _find(bucket, key) < 0:
            self.by_index_key[index_key] = _packed(bucket + (key,))  # noqa: RUF005 - it is quicker

    def remove(self, index_key: object, key: Key) -> None:
        if index_key is None:
            return
        bucket = self.get(index_key)
        if isinstance(bucket, dict):
            bucket.pop(key, None)
            if not bucket:
                del self.by_index_key[index_key]
        elif isinstance(bucket, tuple) and (at := _find(bucket, key)) >= 0:
            if len(bucket) == 1:
                del self.by_index_key[index_key]
            else:
                self.by_index_key[index_key] = _packed(bucket[:at] + bucket[at + 1 :])

    def compact(self) -> None:
        """A dict keeps its room when keys leave it, but its copy does not."""
        self.by_index_key = {
            index_key: bucket.copy() if type(bucket) is dict else bucket
            for index_key, bucket in self.by_index_key.items()
        }


def _packed(keys: tuple[object, ...]) -> object:
    if len(keys) == 1 and keys[0] is not None and not isinstance(keys[0], (tuple, dict)):
        return keys[0]
    return keys if len(keys) <= _SMALL else dict.fromkeys(keys)


def _find(keys: tuple[object, ...], key: object) -> int:
    """By identity: `==` would compare keys that a dict never does."""
    for at, other in enumerate(keys):
        if other is key:
            return at
    return -1
