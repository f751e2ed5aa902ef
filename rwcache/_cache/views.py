"""The mappings that `read()`, `write()` and `version()` give."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NoReturn, Self, TypeVar, cast

from rwcache._cache.indexes import IndexFunction
from rwcache._cache.mapping import Readable, Writable
from rwcache._cache.transaction import Transaction
from rwcache._cache.versions import Version

K = TypeVar("K")
V = TypeVar("V")
T = TypeVar("T")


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
    """What `RWCache.read()` gives: a read-only mapping, valid until the block ends."""

    __slots__ = ()


class CacheTransaction(Writable[K, V], _OfBlock[K, V]):
    """What `RWCache.write()` gives: a mapping whose changes stand or fall together."""

    __slots__ = ()

    def _step(self, step: Callable[[Transaction], T]) -> T:
        return step(cast("Transaction", self._backing))

    def _index_functions(self) -> Mapping[str, IndexFunction[V]]:
        return self._step(Transaction.index_functions)


class CacheVersion(Readable[K, V]):
    """What `RWCache.version()` gives: one committed state, indexes included. It holds no lock."""

    __slots__ = ("__weakref__",)

    @property
    def generation(self) -> int:
        """The cache's generation when it was in this state."""
        return cast("Version", self._backing).generation

    def __copy__(self) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("a version cannot be pickled or deep-copied: use its snapshot()")
