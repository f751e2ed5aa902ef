"""Secondary indexes: which cache keys are filed under which index keys."""

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, Generic, TypeVar

V = TypeVar("V")

# One entry for each index: its key or None, or for a MultiIndex a tuple of keys.
Filing = tuple[Any, ...]

# A few text keys go in a tuple, which is a third of a dict's size. Other keys do not: a search
# of a tuple would call their `__eq__` on keys that a dict never compares.
Bucket = tuple[str, ...] | dict[Any, None]
_SMALL = 8


@dataclasses.dataclass(frozen=True)
class MultiIndex(Generic[V]):
    """An index that files a value under each of the keys that `keys(value)` gives."""

    keys: Callable[[V], Iterable[Hashable] | None]

    def __post_init__(self) -> None:
        if not callable(self.keys):
            raise TypeError(f"MultiIndex needs a function, not {self.keys!r}")

    def __call__(self, value: V) -> tuple[Hashable, ...]:
        keys = self.keys(value)
        if isinstance(keys, str | bytes):
            raise TypeError(f"a MultiIndex function must give several keys, not the text {keys!r}")
        return () if keys is None else tuple(keys)


IndexFunction = Callable[[V], Hashable]


class Indexes:
    """Buckets hold cache keys, not values, so a new value with the same filing costs nothing."""

    def __init__(self, functions: Mapping[str, IndexFunction[Any]]) -> None:
        for name, function in functions.items():
            if not callable(function):
                raise TypeError(f"index {name!r} must be a function, not {function!r}")
        self.functions = dict(functions)
        self._buckets: dict[str, dict[Hashable, Bucket]] = {n: {} for n in functions}
        self._calls = tuple(functions.values())
        self._shelves = [
            (self._buckets[name], isinstance(function, MultiIndex))
            for name, function in functions.items()
        ]
        self._nowhere: Filing = tuple(() if multi else None for _, multi in self._shelves)

    def filing(self, value: object) -> Filing:
        """Run the index functions. Whatever can fail does so here, before anything changes."""
        if not self._calls:
            return ()
        filing = tuple([call(value) for call in self._calls])
        try:
            hash(filing)
        except TypeError as error:
            name = next(
                n for n, key in zip(self.functions, filing, strict=True) if _unhashable(key)
            )
            raise TypeError(
                f"index {name!r} gave a key that cannot be hashed ({error}); "
                "to file a value under several keys, use rwcache.MultiIndex"
            ) from None
        return filing

    def bucket(self, name: str, index_key: Hashable) -> Iterable[Any]:
        try:
            buckets = self._buckets[name]
        except KeyError:
            known = ", ".join(map(repr, self._buckets)) or "none"
            raise KeyError(f"no index named {name!r}; this cache has: {known}") from None
        return buckets.get(index_key, ())

    def probe(self, filing: Filing) -> None:
        """Let a key's `__eq__` raise now, when there is nothing to undo."""
        for (buckets, multi), entry in zip(self._shelves, filing, strict=True):
            for index_key in entry if multi else (entry,):
                buckets.get(index_key)

    def refile(self, key: Any, old: Filing | None, new: Filing | None) -> None:
        """Move a key. Works from any half-way state, so that it can undo itself."""
        nowhere = self._nowhere
        for (buckets, multi), was, now in zip(
            self._shelves, old or nowhere, new or nowhere, strict=True
        ):
            if was is now or was == now:
                continue
            for index_key in was if multi else (was,):
                _take_out(buckets, index_key, key)
            for index_key in now if multi else (now,):
                if index_key is not None:
                    _put_in(buckets, index_key, key)


def _put_in(buckets: dict[Hashable, Bucket], index_key: Hashable, key: Any) -> None:
    bucket = buckets.get(index_key, ())
    if isinstance(bucket, dict):
        bucket[key] = None
    elif type(key) is not str or len(bucket) == _SMALL:
        buckets[index_key] = dict.fromkeys((*bucket, key))
    elif key not in bucket:
        buckets[index_key] = (*bucket, key)


def _take_out(buckets: dict[Hashable, Bucket], index_key: Hashable, key: Any) -> None:
    bucket = buckets.get(index_key, ())
    if isinstance(bucket, dict):
        bucket.pop(key, None)
    elif isinstance(key, str) and key in bucket:
        at = bucket.index(key)
        bucket = buckets[index_key] = bucket[:at] + bucket[at + 1 :]
    if not bucket:
        buckets.pop(index_key, None)


def _unhashable(key: object) -> bool:
    try:
        hash(key)
    except TypeError:
        return True
    return False
