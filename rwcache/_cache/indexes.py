"""Secondary indexes: which cache keys are filed under which index keys."""

from __future__ import annotations

import dataclasses
import itertools
import weakref
from collections.abc import Callable, Collection, Container, Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from rwcache.errors import DuplicateKeyError

K = TypeVar("K")
V = TypeVar("V")

if TYPE_CHECKING:
    import typing_extensions

    # mypy cannot infer the argument of a lambda that is wrapped, and would reject it.
    Wrapped = typing_extensions.TypeVar("Wrapped", default=Any)
else:
    Wrapped = TypeVar("Wrapped")

IndexFunction = Callable[[V], Hashable]

# One entry for each index: a value's key there or None, or for a MultiIndex a tuple of keys.
Filing = tuple[Hashable, ...]

# Up to this many cache keys go in a tuple, which is a quarter of a dict's size.
_SMALL = 8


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

    function: Callable[[Wrapped], Hashable]

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise TypeError(f"UniqueIndex needs a function, not {self.function!r}")

    def __call__(self, value: Wrapped) -> Hashable:
        return self.function(value)


class Index(Generic[K]):
    """Buckets hold cache keys, not values, so a new value with the same filing costs nothing.

    Adding and removing are safe to repeat, so that a change can be undone from half-way.
    """

    __slots__ = ("buckets", "multi", "unique")

    def __init__(self, function: object) -> None:
        self.buckets: dict[Hashable, tuple[K, ...] | dict[K, None]] = {}
        self.unique = isinstance(function, UniqueIndex)
        self.multi = isinstance(
            function.function if isinstance(function, UniqueIndex) else function, MultiIndex
        )

    def keys_in(self, entry: Hashable) -> Iterable[Hashable]:
        if entry is None:
            return ()
        return entry if self.multi else (entry,)  # type: ignore[return-value]

    def add(self, index_key: Hashable, key: K) -> None:
        if index_key is None:
            return
        bucket = self.buckets.get(index_key)
        if bucket is None:
            self.buckets[index_key] = (key,)
        elif isinstance(bucket, dict):
            bucket[key] = None
        else:
            for other in bucket:
                if other is key:  # `==` would compare keys that a dict never does
                    return
            bucket += (key,)
            self.buckets[index_key] = bucket if len(bucket) <= _SMALL else dict.fromkeys(bucket)

    def remove(self, index_key: Hashable, key: K) -> None:
        bucket = self.buckets.get(index_key, ())
        if isinstance(bucket, dict):
            bucket.pop(key, None)
        else:
            for at, other in enumerate(bucket):
                if other is key:
                    bucket = self.buckets[index_key] = bucket[:at] + bucket[at + 1 :]
                    break
        if not bucket:
            self.buckets.pop(index_key, None)


def is_same_key(one: Hashable, other: Hashable) -> bool:
    """As a dict decides it, so that `__eq__` meets no key that it does not expect."""
    return one is other or (hash(one) == hash(other) and one == other)


class Indexes(Generic[K, V]):
    """All the indexes of one table."""

    __slots__ = ("_all", "_calls", "by_name", "functions", "has_unique", "pasts")

    def __init__(self, functions: Mapping[str, IndexFunction[V]]) -> None:
        for name, function in functions.items():
            if not callable(function):
                raise TypeError(f"index {name!r} must be a function, not {function!r}")
        self.functions = dict(functions)
        # The bound method of a wrapper is quicker to call than the wrapper.
        self._calls = [
            function.__call__ if isinstance(function, MultiIndex | UniqueIndex) else function
            for function in functions.values()
        ]
        self.by_name: dict[str, Index[K]] = {
            name: Index(function) for name, function in functions.items()
        }
        self._all = tuple(self.by_name.values())
        self.has_unique = any(index.unique for index in self._all)
        self.pasts: dict[weakref.ref[PastIndexes[K, V]], None] = {}

    def filing(self, value: V) -> Filing:
        """Run the index functions. Whatever can fail does so here, before anything changes."""
        if not self._calls:
            return ()
        filing = tuple([call(value) for call in self._calls])
        try:
            hash(filing)
        except TypeError as error:
            name = next(n for n, k in zip(self.functions, filing, strict=True) if _unhashable(k))
            raise TypeError(
                f"index {name!r} gave a key that cannot be hashed ({error}); "
                "to file a value under several keys, use rwcache.MultiIndex"
            ) from None
        return filing

    def probe(self, filing: Filing) -> None:
        """Let an index key's `__eq__` raise now, when there is nothing to undo."""
        for position, index in enumerate(self._all):
            for index_key in index.keys_in(filing[position]):
                index.buckets.get(index_key)

    def tell_pasts(self, key: K, filing: Filing) -> None:
        """Call this before the key leaves that filing."""
        for reference in self.pasts.copy():
            if (past := reference()) is not None:
                past.remember(key, filing)

    def refile(self, key: K, old: Filing, new: Filing) -> None:
        """An empty filing is that of a key that is not in the table."""
        for index, was, now in itertools.zip_longest(self._all, old, new):
            if was is now:
                continue
            if index.multi:
                for index_key in index.keys_in(was):
                    index.remove(index_key, key)
                for index_key in index.keys_in(now):
                    index.add(index_key, key)
                continue
            if was is not None:
                index.remove(was, key)
            if now is not None:
                index.add(now, key)

    def named(self, name: str) -> Index[K]:
        try:
            return self.by_name[name]
        except KeyError:
            known = ", ".join(map(repr, self.by_name)) or "none"
            raise KeyError(f"no index named {name!r}; this cache has: {known}") from None

    def lookup_keys(self, name: str, index_key: Hashable) -> Collection[K]:
        return self.named(name).buckets.get(index_key, ())

    def check_unique(self, filings: Collection[Filing]) -> None:
        for position, (name, index) in enumerate(self.by_name.items()):
            for filing in filings if index.unique else ():
                for index_key in index.keys_in(filing[position]):
                    if len(bucket := index.buckets.get(index_key, ())) > 1:
                        first, second, *_ = bucket
                        raise DuplicateKeyError(
                            f"the unique index {name!r} would have {index_key!r} twice: "
                            f"for the keys {first!r} and {second!r}"
                        )


class PastIndexes(Generic[K, V]):
    """The indexes as they were for one version: today's, corrected for the keys that have moved.

    So no writer copies an index. Readers take no lock: a writer calls `remember` before it
    changes a bucket, and a reader copies the bucket before it looks at what was remembered.
    """

    __slots__ = ("__weakref__", "_before", "_moved", "_present", "_table")

    def __init__(self, present: Indexes[K, V], table: Container[K]) -> None:
        self._present, self._table = present, table
        self._moved: set[K] = set()
        self._before: dict[str, Index[K]] = {}  # where the moved keys were
        if present.by_name:
            present.pasts[weakref.ref(self, present.pasts.pop)] = None

    def remember(self, key: K, filing: Filing) -> None:
        if key in self._moved or key not in self._table:
            return
        for (name, function), entry in zip(self._present.functions.items(), filing, strict=True):
            index = self._before.get(name) or self._before.setdefault(name, Index(function))
            for index_key in index.keys_in(entry):
                index.add(index_key, key)
        self._moved.add(key)

    def lookup_keys(self, name: str, index_key: Hashable) -> list[K]:
        present = list(self._present.lookup_keys(name, index_key))
        keys = [key for key in present if key not in self._moved and key in self._table]
        if (before := self._before.get(name)) and (moved := before.buckets.get(index_key)):
            return list(dict.fromkeys(keys + list(moved)))
        return keys

    def index_keys(self, name: str) -> list[Hashable]:
        candidates = dict.fromkeys(self._present.named(name).buckets.copy())
        if before := self._before.get(name):
            candidates.update(dict.fromkeys(before.buckets.copy()))
        return [index_key for index_key in candidates if self.lookup_keys(name, index_key)]


def _unhashable(key: object) -> bool:
    try:
        hash(key)
    except TypeError:
        return True
    return False
