"""The exceptions of the lock and the cache."""

from typing import Any


class LockTimeout(TimeoutError):
    """The lock was not free in time. The message says who holds it."""


class LockUpgradeError(RuntimeError):
    """A thread asked to write while it was reading. Its read is still held."""


class DuplicateKeyError(ValueError):
    """A write would file two values under one key of a UniqueIndex. It has been undone.

    `index` is the index's name, `key` the index key, and `cache_keys` the keys of the two values.
    """

    index: str
    key: Any
    cache_keys: tuple[Any, Any]
