"""A table's entries and indexes as they are now. This file knows nothing of locks or of undoing."""

from __future__ import annotations

from typing import Final

from rwcache._cache.indexes import Indexes
from rwcache._cache.store.entries import PLACE, Entry, IndexKeys, Key, Value
from rwcache._cache.store.history import History
from rwcache._cache.store.index import Index
from rwcache._cache.store.loans import Lender, Loan, SplicedLoan
from rwcache._cache.store.ordering import Order, tree_of
from rwcache._cache.store.queries import State
from rwcache._locking.gil import pace

_FEW: Final = 32


class Contents(Lender, State):
    """`items` has the values alone, for loops and the quickest reads.

    Its keys are in the order of their places, except for the `displaced` ones, which an undone
    delete has put back at its end. Putting that right takes O(n), so it waits for the next loop.
    """

    __slots__ = (
        "_by_name",
        "_next_place",
        "_tidied",
        "change_count",
        "displaced",
        "entries",
        "functions",
        "has_by_key",
        "has_unique",
        "history",
        "indexes",
        "orders",
        "sorted",
        "unsorted",
    )

    def __init__(self, items: dict[Key, Value], functions: Indexes[Value]) -> None:
        """Takes over `items`."""
        super().__init__(items)
        self.functions: Final = functions
        self._by_name: Final[dict[object, Index]] = {}
        for name in functions:
            self._by_name[name] = Index(name, len(self._by_name), functions[name])
        self.indexes: Final[tuple[Index, ...]] = tuple(self._by_name.values())
        self.sorted: Final = [index for index in self.indexes if index.sorted]
        self.unsorted: Final = [index for index in self.indexes if not index.sorted]
        for at, index in enumerate(self.sorted):
            index.tree = at
        self.has_by_key: Final = any(index.by_key for index in self.indexes)
        self.has_unique: Final = any(index.unique for index in self.indexes)
        self.entries: dict[Key, Entry] = {}
        self.history: Final = History()
        self.change_count = 0  # odd during a change, and greater after it
        self.displaced: dict[Key, None] = {}  # a version may be reading it, so it only grows
        self._tidied: tuple[int, dict[Key, Value]] | None = None  # `items` in order, at that count
        self._next_place = 0
        for key, value in items.items():
            pace(self._next_place)
            entry = self.entries[key] = self.new_entry(key, value)
            self.place_last(entry)
            self.check_index_keys(entry.index_keys, ())
            self._refile(key, None, entry)
        self.orders = self.sorted_anew()  # revisions share this list, so it is only ever replaced

    # Reading

    def entry(self, key: Key) -> Entry | None:
        return self.entries.get(key)

    def size(self) -> int:
        return len(self.items)

    def lend(self) -> Loan:
        return Loan(self._ordered_items()) if self.displaced else self.lend_items()

    def index(self, name: object) -> Index:
        index = self._by_name.get(name)
        if index is None:
            known = ", ".join(map(repr, self._by_name)) or "none"
            raise KeyError(f"no index named {name!r}; this cache has: {known}")
        return index

    def filed(self, index: Index, index_key: object) -> list[Entry]:
        bucket = index.buckets.get(index_key)
        if isinstance(bucket, tuple):  # it is small, and the compiler has a quick loop for it
            return [self.entries[key] for key in bucket]
        return [self.entries[key] for key in bucket]

    def count(self, index: Index, index_key: object) -> int:
        return len(index.buckets.get(index_key))

    def used_keys(self, index: Index) -> list[object]:
        return list(index.buckets.by_index_key)

    def order(self, index: Index) -> Order:
        return self.orders[index.tree]

    def newest(self) -> Entry | None:
        if len(self.displaced) > _FEW:
            self._tidy()
        newest = None
        for key in reversed(self.items):
            entry = self.entries[key]
            if newest is None or entry.place > newest.place:
                newest = entry
            if key not in self.displaced:
                break
        return newest

    def _ordered_items(self) -> dict[Key, Value]:
        """A reader may not change `items`, so it leaves the result for the next writer."""
        count, tidied = self.change_count, self._tidied
        if tidied is not None and tidied[0] == count:
            return tidied[1]
        displaced = self.displaced  # first, since `_tidy` replaces it last
        items = self.items.copy()
        missing = [self.entries[key] for key in list(displaced) if key in items]
        for entry in missing:
            del items[entry.key]
        items = SplicedLoan(items, missing, self._place_of).as_dict()
        if count % 2 == 0 and count == self.change_count:
            self._tidied = (count, items)
        return items

    def _place_of(self, key: Key) -> int:
        entry = self.entries.get(key)
        return 0 if entry is None else entry.place  # a key whose hash has changed is not found

    # Before a change

    def new_entry(self, key: Key, value: Value) -> Entry:
        if self.has_by_key and (old := self.entries.get(key)) is not None:
            key = old.key  # an equal one may differ in what a function reads
        index_keys: IndexKeys = ()
        for index in self.indexes:
            try:
                index_keys += (index.function(key if index.by_key else value),)
            except Exception as error:
                # add_note() would fail on a frozen dataclass.
                note = f"The function of the index {index.name!r} raised this for the key {key!r}."
                vars(error)["__notes__"] = [*getattr(error, "__notes__", ()), note]
                raise
        return Entry(key, value, index_keys)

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

    def reordered(self, old: Entry | None, new: Entry | None, undo: bool) -> list[Order]:
        """The `orders` that go with a `swap`."""
        return [index.reordered(self.order(index), old, new, undo) for index in self.sorted]

    def sorted_anew(self) -> list[Order]:
        """The `orders` that go with the entries as they are."""
        entries = list(self.entries.values()) if self.sorted else []
        entries.sort(key=PLACE)
        return [index.sort(entries) for index in self.sorted]

    # Changing. Whatever may have finalisers goes into `garbage`. The caller sets `orders` last.

    def swap(self, old: Entry | None, new: Entry | None, last: bool, garbage: list[object]) -> None:
        """Put one entry in place of another. `last` says that `old` is at the end of `items`."""
        if self._tidied is not None:
            self._adopt_tidied(self._tidied, garbage)
        self.change_count = (self.change_count + 1) | 1
        if self.lent:
            self.reclaim()
        if old is not None:
            self.history.note(old, garbage)
        if new is not None:
            self.items[new.key] = new.value
            self.entries[new.key] = new
            if old is None or old.index_keys is not new.index_keys:
                self._refile(new.key, old, new)
        elif old is not None:
            if last:  # pop() leaves a gap, which each later search for the newest would cross
                self.items.popitem()
            else:
                self.items.pop(old.key, None)
            self.entries.pop(old.key, None)
            self._refile(old.key, old, None)
        self.change_count += 1

    def swap_back(self, old: Entry | None, new: Entry | None, garbage: list[object]) -> None:
        """Undo a `swap`, however much of it took place, or of an earlier `swap_back`."""
        if self._tidied is not None:
            self._adopt_tidied(self._tidied, garbage)
        if len(self.displaced) > len(self.items) + _FEW:  # most of those are gone for good
            self._tidy()
        if old is not None and old.key not in self.items:
            self.change_count |= 1
            self.displaced[old.key] = None
        self.swap(new, old, False, garbage)

    def _refile(self, key: Key, old: Entry | None, new: Entry | None) -> None:
        for index in self.unsorted:
            index.refile(key, old, new)

    def _adopt_tidied(self, tidied: tuple[int, dict[Key, Value]], garbage: list[object]) -> None:
        garbage.append(tidied[1])
        if tidied[0] == self.change_count:
            self._tidy()
        self._tidied = None

    def _tidy(self) -> None:
        self.items = self._ordered_items().copy()
        self.displaced = {}

    def keep_for_versions(self, garbage: list[object]) -> None:
        """These contents were replaced. Keep only what the versions that still read them see."""
        if (oldest := self.history.oldest(garbage)) is None:
            return
        unseen_by_some = [entry for entry in self.entries.values() if entry.born > oldest]
        garbage.append(unseen_by_some)
        if unseen_by_some:
            self.change_count |= 1
            self.orders = [tree_of([], []) for _ in self.sorted]  # each version has its own
        for step, entry in enumerate(unseen_by_some):
            pace(step)
            self.swap(entry, None, False, garbage)
        if self.displaced:
            self._tidy()
        if len(unseen_by_some) > len(self.entries):
            self.items, self.entries = self.items.copy(), self.entries.copy()
            for index in self.unsorted:
                index.buckets.compact()

    # Before a commit

    def check_unique(self, entry: Entry) -> None:
        for index in self.indexes:
            if index.unique:
                for index_key in index.keys_of(entry):
                    self._check_unique(index, index_key)

    def check_all_unique(self) -> None:
        for index in self.indexes:
            if index.unique:
                used = (
                    self.order(index).distinct_keys([]) if index.sorted else self.used_keys(index)
                )
                if not index.sorted or len(used) < self.order(index).size:
                    for step, index_key in enumerate(used):
                        pace(step)
                        self._check_unique(index, index_key)

    def _check_unique(self, index: Index, index_key: object) -> None:
        if index.sorted:
            keys = [entry.key for entry in self.order(index).under(index_key, 2)]
            index.refuse_duplicates(index_key, keys)
        else:
            index.refuse_duplicates(index_key, index.buckets.get(index_key))
