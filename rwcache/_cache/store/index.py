"""One secondary index: the keys that it gives an entry, and how those are filed."""

from __future__ import annotations

from collections.abc import Callable, Collection
from types import CoroutineType, GeneratorType
from typing import Any, Final, cast

from rwcache._cache.indexes import AnyIndex, Unsortable, kind_of
from rwcache._cache.store.buckets import Buckets
from rwcache._cache.store.entries import Entry, Key
from rwcache._cache.store.ordering import INCOMPARABLE, Order, tree_of
from rwcache._locking.gil import pace
from rwcache.errors import DuplicateKeyError

# These can be hashed, but equal only themselves, so no lookup would ever find them.
_LAZY: Final = (GeneratorType, CoroutineType, map, filter)
_HINT: Final = "to file a value under several keys, use rwcache.MultiIndex"


class Index:
    """A sorted index has no use for its `buckets`. Each state of the table has a tree for it."""

    __slots__ = (
        "buckets",
        "by_key",
        "function",
        "multi",
        "name",
        "position",
        "sorted",
        "tree",
        "unique",
    )

    def __init__(self, name: str, position: int, given: AnyIndex[Any]) -> None:
        if not callable(given):
            raise TypeError(f"index {name!r} must be a function, not {given!r}")
        kind = kind_of(given)
        self.name: Final = name
        self.position: Final = position  # in an entry's `index_keys`
        self.tree = 0  # which of a state's `orders` is its own
        self.function: Final[Callable[[Any], object]] = kind.function
        self.by_key: Final = kind.by_key
        self.multi: Final = kind.multi
        self.unique: Final = kind.unique
        self.sorted: Final = kind.sorted
        self.buckets: Final = Buckets()

    def keys_of(self, entry: Entry | None) -> tuple[object, ...]:
        """Its index keys, each once."""
        result = None if entry is None else entry.index_keys[self.position]
        if result is None:
            return ()
        if not self.multi:
            return (result,)
        several = cast("tuple[object, ...]", result)
        if not several or (len(several) == 1 and several[0] is not None):
            return several
        distinct = dict.fromkeys(several)
        distinct.pop(None, None)
        return tuple(distinct)

    def check(self, now: object, was: object) -> bool:
        """Let a key's methods raise while there is nothing to undo. Return `now == was`."""
        if (type(now) is str or type(now) is int) and (was is None or type(was) is type(now)):
            return now == was  # neither type can raise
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
        for index_key in cast("tuple[object, ...]", now) if self.multi else (now,):
            self.buckets.by_index_key.get(index_key)
        return False

    def refuse_duplicates(self, index_key: object, filed: Collection[Key]) -> None:
        if len(filed) > 1:
            first, second = list(filed)[:2]
            error = DuplicateKeyError(
                f"the unique index {self.name!r} would have {index_key!r} twice: "
                f"for the keys {first!r} and {second!r}"
            )
            error.index, error.key, error.cache_keys = self.name, index_key, (first, second)
            raise error

    # If it is not sorted

    def refile(self, key: Key, old: Entry | None, new: Entry | None) -> None:
        was = None if old is None else old.index_keys[self.position]
        now = None if new is None else new.index_keys[self.position]
        if was is now:
            return
        if not self.multi:
            self.buckets.remove(was, key)
            self.buckets.add(now, key)
            return
        before, after = self.keys_of(old), self.keys_of(new)
        staying = set(before).intersection(after) if before and after else ()
        for index_key in before:
            if index_key not in staying:
                self.buckets.remove(index_key, key)
        for index_key in after:
            self.buckets.add(index_key, key)

    # If it is sorted

    def sort(self, entries: list[Entry]) -> Order:
        """`entries` are in the order of their places."""
        keys, filed = [], []
        for step, entry in enumerate(entries):
            pace(step)
            for index_key in self.keys_of(entry):
                keys.append(index_key)
                filed.append(entry)
        try:
            return tree_of(keys, filed)
        except INCOMPARABLE as error:
            raise Unsortable.of(self.name, error) from None

    def reordered(self, order: Order, old: Entry | None, new: Entry | None, undo: bool) -> Order:
        """Return the tree with one entry in place of another. An `undo` may be so already."""
        before, after = self.keys_of(old), self.keys_of(new)
        size = order.size - len(before) + len(after)
        try:
            if old is not None and (new is None or new.index_keys is not old.index_keys):
                for index_key in before:
                    order = order.changed(index_key, old, False)
            if new is not None:
                for index_key in after:
                    order = order.changed(index_key, new, True)
        except INCOMPARABLE as error:
            raise Unsortable.of(self.name, error) from None
        if order.size != size and not undo:
            raise RuntimeError(
                f"the sorted index {self.name!r} cannot find a value again, since one of its keys "
                "was changed in place. Use immutable index keys; replace() builds the index anew"
            )
        return order
