"""A cache's entries and indexes. This file knows nothing of locks, or of undoing."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from typing import Final

from rwcache._cache.buckets import Index
from rwcache._cache.indexes import IndexFunction
from rwcache._cache.loans import Lender
from rwcache._cache.values import Key, Value
from rwcache._mypyc import mypyc_attr

IndexKeys = tuple[object, ...]  # what each index function gave for one value


class Entry:
    """One stored value. It never changes once it is in `Contents.entries`."""

    __slots__ = ("generation", "index_keys", "key", "place", "value")

    def __init__(self, key: Key, value: Value, index_keys: IndexKeys, generation: int) -> None:
        self.key = key  # the object that was stored first, as in a dict
        self.value: Final = value
        self.index_keys = index_keys  # a mutable value may give others by the time it is removed
        self.generation: Final = generation  # no earlier version has this entry
        self.place = 0  # in the order of insertion


@mypyc_attr(weakrefs=True)
class Notes:
    """The entries of one generation that writers have replaced or deleted since."""

    __slots__ = ("__weakref__", "by_key", "generation", "in_order", "removals_seen")

    def __init__(self, generation: int) -> None:
        self.generation: Final = generation
        self.by_key: Final[dict[Key, Entry]] = {}
        self.in_order: Final[list[Entry]] = []  # lets a reader see which ones are new
        self.removals_seen = 0

    def add(self, entry: Entry) -> None:
        if entry.generation <= self.generation and entry.key not in self.by_key:
            self.in_order.append(entry)
            self.by_key[entry.key] = entry


class Contents(Lender):
    """`items` has the values alone and in order, for loops and the quickest reads."""

    __slots__ = (
        "_by_name",
        "_next_place",
        "entries",
        "functions",
        "has_unique",
        "indexes",
        "notes",
        "out_of_order",
        "removals",
    )

    def __init__(
        self, items: dict[Key, Value], functions: Mapping[str, IndexFunction[Value]]
    ) -> None:
        """Takes over `items`."""
        super().__init__(items)
        self.functions: Final = functions
        self._by_name: Final[dict[object, Index]] = {}
        for name in functions:
            self._by_name[name] = Index(name, len(self._by_name), functions[name])
        self.indexes: Final[tuple[Index, ...]] = tuple(self._by_name.values())
        self.has_unique: Final = any(index.unique for index in self.indexes)
        self.entries: Final[dict[Key, Entry]] = {}
        self.notes: Final[dict[weakref.ref[Notes], None]] = {}  # of the live versions
        self.removals = 0  # how many entries have been replaced or deleted
        self.out_of_order = False
        self._next_place = 0
        for key, value in items.items():
            entry = self.entries[key] = Entry(key, value, self.index_keys_of(value), 0)
            self.place_last(entry)
            self.check_index_keys(entry.index_keys, ())
            self._refile(key, (), entry.index_keys)

    def index(self, name: object) -> Index:
        index = self._by_name.get(name)
        if index is None:
            known = ", ".join(map(repr, self._by_name)) or "none"
            raise KeyError(f"no index named {name!r}; this cache has: {known}")
        return index

    def index_keys_of(self, value: Value) -> IndexKeys:
        index_keys: IndexKeys = ()
        for index in self.indexes:
            index_keys += (index.function(value),)
        return index_keys

    def check_index_keys(self, new: IndexKeys, old: IndexKeys) -> bool:
        """Let a bad index key raise now, before any change. Return whether they are the same."""
        are_same = True
        for index in self.indexes:
            now, was = new[index.position], old[index.position] if old else None
            if now is not was and not index.check(now, was):
                are_same = False
        return are_same

    def place_last(self, entry: Entry) -> None:
        entry.place = self._next_place
        self._next_place += 1

    def note_for_versions(self, entry: Entry) -> None:
        """Call this before the entry is replaced or deleted."""
        for reference in list(self.notes):
            if (notes := reference()) is not None:
                notes.add(entry)
                notes.removals_seen = self.removals

    def swap(self, old: Entry | None, new: Entry | None, is_newest: bool) -> None:
        """Put one entry in place of another. `swap(new, old)` undoes any part of that."""
        if self.lent:
            self.reclaim()
        if new is not None:
            self.items[new.key] = new.value
            self.entries[new.key] = new
            if old is None:
                self._refile(new.key, (), new.index_keys)
            elif old.index_keys is not new.index_keys:
                self._refile(new.key, old.index_keys, new.index_keys)
        elif old is not None:
            if is_newest:  # pop() leaves a gap, which each later search for the newest would cross
                self.items.popitem()
            else:
                self.items.pop(old.key, None)
            self.entries.pop(old.key, None)
            self._refile(old.key, old.index_keys, ())

    def _refile(self, key: Key, old: IndexKeys, new: IndexKeys) -> None:
        for index in self.indexes:
            was = old[index.position] if old else None
            now = new[index.position] if new else None
            if was is not now:
                index.refile(key, was, now)

    def restore_order(self) -> None:
        """An undone delete has put its key back at the end."""
        places = {key: entry.place for key, entry in self.entries.items()}
        self.items = dict(sorted(self.items.items(), key=lambda item: places.get(item[0], 0)))
        self.out_of_order = False

    def check_unique(self, entry: Entry) -> None:
        for index in self.indexes:
            if index.unique:
                index.check_unique(entry.index_keys[index.position])

    def check_all_unique(self) -> None:
        if self.has_unique:
            for entry in self.entries.values():
                self.check_unique(entry)
