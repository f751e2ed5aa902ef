"""The mappings that `read()`, `write()` and `version()` give."""

from __future__ import annotations

from typing import NoReturn, Self, TypeVar, cast

from rwcache._cache.mapping import Readable, Writable
from rwcache._cache.store.versions import Version

K = TypeVar("K")
V = TypeVar("V")


class _OfBlock(Readable[K, V]):
    __slots__ = ()

    def __bool__(self) -> bool:
        """`logging` asks this of a mapping before it calls `repr`, so it must not raise."""
        try:
            return len(self) > 0
        except RuntimeError:
            return True  # so that the use which follows says what is wrong

    def __reduce__(self) -> NoReturn:
        raise TypeError("a view or transaction cannot be copied or pickled: use its snapshot()")


class CacheView(_OfBlock[K, V]):
    """What `RWCache.read()` gives: a read-only mapping with the cache's queries.

    It raises RuntimeError once its block has ended.
    """

    __slots__ = ()


class CacheTransaction(Writable[K, V], _OfBlock[K, V]):
    """What `RWCache.write()` gives: a mapping whose changes stand or fall together.

    It has the cache's queries and `replace`. It raises RuntimeError once its block has ended, and
    on any other thread.
    """

    __slots__ = ()


class CacheVersion(Readable[K, V]):
    """What `RWCache.version()` gives: one committed state, with the cache's queries.

    It holds no lock, so any thread may keep it. It keeps its own values alive. Since it shares
    entries with its cache, it also keeps the cache's last contents if the cache is dropped.
    """

    __slots__ = ("__weakref__",)

    @property
    def generation(self) -> int:
        """The cache's generation when it was in this state."""
        return cast("Version", self._backing).generation

    def __copy__(self) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("a version cannot be pickled or deep-copied: use its snapshot()")
