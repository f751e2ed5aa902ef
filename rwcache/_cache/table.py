"""A table with its indexes and its undo log. It knows nothing of locks."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping
from sys import getrefcount
from typing import Final, Generic, NamedTuple, TypeVar

from rwcache._cache.indexes import Filing, Indexes, IndexFunction
from rwcache._locking.holds import UNREFERENCED

K = TypeVar("K")
V = TypeVar("V")
T = TypeVar("T")


class Missing(enum.Enum):
    MISSING = enum.auto()


MISSING: Final = Missing.MISSING
PLACES = itertools.count()

# What one commit did to each key: its value before, and after.
Changes = dict[K, tuple[V | Missing, V | Missing]]


class Contents(NamedTuple, Generic[K, V]):
    items: dict[K, V]
    places: dict[K, int]  # the order of insertion, so that an undone delete can restore it
    indexes: Indexes[K, V]


def build(items: dict[K, V], functions: Mapping[str, IndexFunction[V]]) -> Contents[K, V]:
    """Takes over `items`."""
    indexes: Indexes[K, V] = Indexes(functions)
    if functions:
        for key, value in items.items():
            indexes.refile(None, (*indexes.filing(value), key))
    return Contents(items, dict(zip(items, PLACES, strict=False)), indexes)


# The key, its old and new value, its place, and its old and new entry in `Indexes.filed`.
Edit = tuple[K, V | Missing, V | Missing, int, Filing | None, Filing | None]


class Table(Generic[K, V]):
    """Changes are made in place, each after its entry in `log`: an Edit, or the former Contents.

    Undoing an entry is safe however much of its change, or of an earlier undo, took place.
    """

    __slots__ = ("_out_of_order", "changing", "indexes", "items", "lent", "log", "places")

    def __init__(self, contents: Contents[K, V]) -> None:
        self.items, self.places, self.indexes = contents
        self.log: list[Edit[K, V] | Contents[K, V]] = []
        self.lent = False  # a loop or version has been given `items` since the last change
        self.changing = False  # items and indexes may disagree
        self._out_of_order = False

    def refuse_if_changing(self) -> None:
        if self.changing:
            raise RuntimeError(
                "a finaliser, signal handler or key method used the cache in the middle of a change"
            )

    def lend(self, take: Callable[[dict[K, V]], T]) -> T:
        """Return `take(items)`. No change reaches that dict for as long as it is referred to."""
        self.refuse_if_changing()
        taken = take(self.items)
        self.lent = True
        return taken

    def lookup(self, index: str, key: Hashable) -> list[V]:
        self.refuse_if_changing()
        items = self.items
        return [items[each] for each in self.indexes.lookup_keys(index, key)]

    def lookup_keys(self, index: str, key: Hashable) -> list[K]:
        self.refuse_if_changing()
        return list(self.indexes.lookup_keys(index, key))

    def index_keys(self, index: str) -> list[Hashable]:
        self.refuse_if_changing()
        return list(self.indexes.named(index).buckets)

    # The caller of all that follows has set `changing`.

    def put_unlogged(self, key: K, value: V) -> V | Missing:
        """For a table without indexes, where one dict assignment is the whole change."""
        if self.lent:
            self._reclaim()
        old = self.items.get(key, MISSING)
        if old is MISSING:
            self.places[key] = next(PLACES)
        self.items[key] = value
        return old

    def edit(
        self, key: K, value: V | Missing, filing: Filing | None, newest: bool = False
    ) -> V | Missing:
        """Store a value, or with MISSING delete it. Return the old one."""
        old = self.items.get(key, MISSING)
        place = next(PLACES) if old is MISSING else self.places[key]
        was = now = None
        if self.indexes.by_name:
            was = self.indexes.filed.get(key)
            now = self.indexes.prepare(key, filing, was)
        if old is not MISSING or value is not MISSING:
            self.log.append((key, old, value, place, was, now))
            self._set(key, value, place, was, now, newest)
        return old

    def replace(self, contents: Contents[K, V]) -> None:
        if self.items or contents.items:
            self.log.append(Contents(self.items, self.places, self.indexes))
            self.items, self.places, self.indexes = contents

    def undo(self, mark: int) -> None:
        """Undo all but the first `mark` entries of the log."""
        while len(self.log) > mark:
            entry = self.log[-1]
            if isinstance(entry, Contents):
                self.lent = True
                self.items, self.places, self.indexes = entry
            else:
                key, old, _, place, was, now = entry
                if old is not MISSING and key not in self.items:
                    self._out_of_order = True  # it comes back at the end
                self._set(key, old, place, now, was)
            del self.log[-1]
        if self._out_of_order:
            in_order = sorted(self.items, key=self.places.__getitem__)
            self.items = {key: self.items[key] for key in in_order}
            self._out_of_order = False

    def _set(
        self,
        key: K,
        value: V | Missing,
        place: int,
        was: Filing | None,
        now: Filing | None,
        newest: bool = False,
    ) -> None:
        if self.lent:
            self._reclaim()
        if value is not MISSING:
            self.places[key] = place
            self.items[key] = value
        else:
            # pop() leaves a gap at the end, which each later search for the newest would cross.
            self.items.popitem() if newest else self.items.pop(key, None)
            self.places.pop(key, None)
        if was is not now:
            self.indexes.refile(was, now)

    def _reclaim(self) -> None:
        # A version refers to its dict, and so does an iterator until it is finished or dropped.
        if getrefcount(self.items) != UNREFERENCED:
            self.items = self.items.copy()
        self.lent = False

    def check_unique(self) -> None:
        if self.indexes.has_unique:
            self.indexes.check_unique(self.changes(self.log))

    def changes(self, log: list[Edit[K, V] | Contents[K, V]]) -> Changes[K, V]:
        before: dict[K, V | Missing] = {}
        for entry in log:
            if isinstance(entry, Contents):
                for key in (*entry.items, *self.items):
                    before.setdefault(key, entry.items.get(key, MISSING))
                break
            before.setdefault(entry[0], entry[1])
        pairs = ((key, (old, self.items.get(key, MISSING))) for key, old in before.items())
        return {key: pair for key, pair in pairs if not (pair[0] is pair[1] is MISSING)}


def iter_values(items: dict[K, V]) -> Iterator[V]:
    return iter(items.values())
