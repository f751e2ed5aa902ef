"""A table with its indexes and its undo log. It knows nothing of locks."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping
from sys import getrefcount
from typing import Final, Generic, NamedTuple, TypeVar, cast

from rwcache._cache.indexes import Filing, Indexes, IndexFunction, is_same_key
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


# A key's place in the order of insertion, the key object that was stored, and its filing. They are
# kept because an undone delete must restore the first two, and a mutable value may give another
# filing by the time it is removed.
Entry = tuple[int, K, Filing]


class Contents(NamedTuple, Generic[K, V]):
    items: dict[K, V]
    entries: dict[K, Entry[K]]
    indexes: Indexes[K, V]


def build(items: dict[K, V], functions: Mapping[str, IndexFunction[V]]) -> Contents[K, V]:
    """Takes over `items`."""
    indexes: Indexes[K, V] = Indexes(functions)
    entries = {key: (next(PLACES), key, indexes.filing(value)) for key, value in items.items()}
    for _, key, filing in entries.values() if functions else ():
        indexes.refile(key, (), filing)
    return Contents(items, entries, indexes)


# A key, its old and new value, and its old and new entry.
Edit = tuple[K, V | Missing, V | Missing, Entry[K] | None, Entry[K] | None]


class Table(Generic[K, V]):
    """Changes are made in place, each after its entry in `log`: an Edit, or the former Contents.

    Undoing an entry is safe however much of its change, or of an earlier undo, took place.
    """

    __slots__ = ("_out_of_order", "changing", "entries", "indexes", "items", "lent", "log")

    def __init__(self, contents: Contents[K, V]) -> None:
        self.items, self.entries, self.indexes = contents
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

    def snapshot(self) -> dict[K, V]:
        return self.items.copy()

    # The caller of all that follows has set `changing`.

    def put(self, key: K, value: V, filing: Filing) -> None:
        old = self.items.get(key, MISSING)
        was = now = None if old is MISSING else self.entries[key]
        if was is None or not is_same_key(was[2], filing):
            self.indexes.probe(filing)
            now = (next(PLACES), key, filing) if was is None else (was[0], was[1], filing)
        self._edit(key, old, value, was, now)

    def pop(self, key: K, newest: bool = False) -> V | Missing:
        old = self.items.get(key, MISSING)
        if old is not MISSING:
            self._edit(key, old, MISSING, self.entries[key], None, newest)
        return old

    def pop_newest(self) -> tuple[K, V]:
        if not self.items:
            raise KeyError("popitem(): the cache is empty")
        key = next(reversed(self.items))
        return key, cast("V", self.pop(key, newest=True))

    def _edit(
        self,
        key: K,
        old: V | Missing,
        new: V | Missing,
        was: Entry[K] | None,
        now: Entry[K] | None,
        newest: bool = False,
    ) -> None:
        if was is not None:
            key = was[1]
            if now is not was and self.indexes.pasts:
                self.indexes.tell_pasts(key, was[2])
        self.log.append((key, old, new, was, now))
        self._set(key, new, was, now, newest)

    def replace(self, contents: Contents[K, V]) -> None:
        if self.items or contents.items:
            self.log.append(Contents(self.items, self.entries, self.indexes))
            self.items, self.entries, self.indexes = contents

    def undo(self, mark: int) -> None:
        """Undo all but the first `mark` entries of the log."""
        while len(self.log) > mark:
            entry = self.log[-1]
            if isinstance(entry, Contents):
                self.lent = True
                self.items, self.entries, self.indexes = entry
            else:
                key, old, _, was, now = entry
                if old is not MISSING and key not in self.items:
                    self._out_of_order = True  # it comes back at the end
                self._set(key, old, now, was)
            del self.log[-1]
        if self._out_of_order:
            entries = self.entries
            self.items = dict(sorted(self.items.items(), key=lambda i: entries.get(i[0], (0,))[0]))
            self._out_of_order = False

    def _set(
        self,
        key: K,
        value: V | Missing,
        was: Entry[K] | None,
        now: Entry[K] | None,
        newest: bool = False,
    ) -> None:
        if self.lent:
            self.reclaim()
        if value is MISSING or now is None:
            # pop() leaves a gap at the end, which each later search for the newest would cross.
            self.items.popitem() if newest else self.items.pop(key, None)
            self.entries.pop(key, None)
        else:
            self.items[key] = value
            self.entries[key] = now
        if was is not now and self.indexes.by_name:
            self.indexes.refile(key, was[2] if was else (), now[2] if now else ())

    def reclaim(self) -> None:
        """Make a lent `items` safe to change."""
        # A version refers to its dict, and so does an iterator until it is finished or dropped.
        if getrefcount(self.items) != UNREFERENCED:
            self.items = self.items.copy()
        self.lent = False

    def check_unique(self) -> None:
        if self.indexes.has_unique:
            changed = filter(None, map(self.entries.get, self.changes(self.log)))
            self.indexes.check_unique([filing for _, _, filing in changed])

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
