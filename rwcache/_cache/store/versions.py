"""One committed state, read from today's contents and from notes on what has changed since.

Readers take no lock. A writer notes an entry before it changes anything about it, and a reader
looks at the contents before it looks at the notes. So what the first look misses, the second finds.
"""

from __future__ import annotations

from typing import Final, TypeVar

from rwcache._cache.store.entries import Entry, Key, Value
from rwcache._cache.store.history import Notes
from rwcache._cache.store.index import Index
from rwcache._cache.store.loans import Loan, SplicedLoan
from rwcache._cache.store.log import Edit, Log
from rwcache._cache.store.ordering import Order
from rwcache._cache.store.queries import TORN, Query, State
from rwcache._cache.store.sources import Source
from rwcache._cache.store.table import Revision, Table
from rwcache._locking.gil import pace

T = TypeVar("T")

_TRIES: Final = 5  # of a quick count, beside a busy writer


class Version(Notes, Source, State):
    __slots__ = ("_contents", "_knows_order", "_loan", "generation", "reference", "revision")

    def __init__(self, revision: Revision) -> None:
        """Only `last_version` can make one that is right."""
        super().__init__(revision.generation, revision.generation)
        self.revision: Final = revision
        self.generation: Final = revision.generation
        self._contents: Final = revision.contents
        self._loan: Loan | None = None  # made for the first loop that needs it
        self._knows_order = False  # see `_count_by_changes`
        self.reference: Final = self._contents.history.enlist(self)

    def catch_up(self, log: Log, table: Table) -> Version:
        """Note what an open write has done so far, or give the version that it keeps itself."""
        edit = log.last
        while edit is not None and edit.serial > self.revision.serial:
            old = edit.old
            if edit.contents is self._contents and old is not None and old.born <= self.generation:
                self.add(old)
            if edit.before is not None and table in edit.before:
                kept: Version = edit.before[table]
                return kept
            edit = edit.earlier if edit.before is None else None
        self._knows_order = not log.has_undone
        return self

    def entry(self, key: Key) -> Entry | None:
        entry = self._contents.entries.get(key)
        return self.find(key) if entry is None or entry.born > self.generation else entry

    def get(self, key: object, default: object) -> Value:
        if (entry := self.entry(key)) is not None:
            return entry.value
        self._check_notes()
        return default

    def size(self) -> int:
        return self.revision.size

    def describe(self, things: str) -> str:
        return f"{self.revision.size} {things}, generation {self.generation}"

    def ask(self, query: Query[T], a: object, b: object) -> T:
        """Until their next change, the contents themselves have the answer."""
        contents, count = self._contents, self.revision.change_count
        if contents.change_count == count:
            try:
                answer = query(contents, a, b)
                if contents.change_count == count:
                    return answer
            except TORN:
                if contents.change_count == count:
                    raise
        self._check_notes()
        return query(self, a, b)

    def _check_notes(self) -> None:
        """The collector clears weak references before it runs finalisers, which may still read."""
        if self.reference() is None:
            mine = {entry for entry in self.candidates() if entry.born <= self.generation}
            if len(mine) != self.size():
                raise RuntimeError("this version was garbage when the cache was last written")

    def candidates(self) -> list[Entry]:
        """Each of its entries once or twice, among others that were born later."""
        return list(self._contents.entries.values()) + self._noted()

    def _noted(self) -> list[Entry]:
        noted: list[Entry] = []
        for notes in self.with_ancestors():
            noted += notes.as_added
        return noted

    # Loops

    def lend(self) -> Loan:
        while (loan := self._loan) is None:
            self._loan = self._patched_copy()
        return loan

    def _patched_copy(self) -> Loan | None:
        """Return None if a writer got in the way."""
        contents = self._contents
        displaced = contents.displaced
        try:
            items = contents.items.copy()
        except RuntimeError:  # a key's `__eq__` has let the writer run
            if (
                contents.displaced is displaced
                and contents.change_count == self.revision.change_count
            ):
                raise
            return None
        missing: dict[Entry, None] = {}
        for step, entry in enumerate(self._noted()):
            pace(step)
            now = contents.entries.get(entry.key)
            if now is not None and now.place == entry.place and entry.key in items:
                items[entry.key] = entry.value
            else:
                items.pop(entry.key, None)
                missing[entry] = None
        for key in list(displaced):
            items.pop(key, None)
            if (mine := self.entry(key)) is not None:
                missing[mine] = None
        if contents.displaced is not displaced:
            return None
        for _ in range(len(items) + len(missing) - self.size()):  # later keys are at the end
            items.popitem()
        return SplicedLoan(items, missing, self._place_of) if missing else Loan(items)

    def _place_of(self, key: Key) -> int:
        entry = self.entry(key)
        return 0 if entry is None else entry.place

    # Indexes

    def index(self, name: object) -> Index:
        return self._contents.index(name)

    def index_notes(self) -> None:
        """Do now what the first lookup would."""
        for index in self._contents.unsorted:
            for notes in self.with_ancestors():
                notes.buckets(index)

    def order(self, index: Index) -> Order:
        return self.revision.orders[index.tree]

    def filed(self, index: Index, index_key: object) -> list[Entry]:
        found: dict[Entry, None] = {}
        for key in list(index.buckets.get(index_key)):
            if (entry := self._untouched(key)) is not None:
                found[entry] = None
        return list(found | self._noted_under(index, index_key))

    def _untouched(self, key: Key) -> Entry | None:
        """A noted key may have been in another bucket meanwhile, even if that was undone."""
        entry = self._contents.entries.get(key)
        if entry is not None and entry.born <= self.generation and self.find(key) is None:
            return entry
        return None

    def _noted_under(self, index: Index, index_key: object) -> dict[Entry, None]:
        found: dict[Entry, None] = {}
        for notes in self.with_ancestors():
            if notes.as_added and (noted := notes.buckets(index).get(index_key)):
                found |= noted.copy()
        return found

    def count(self, index: Index, index_key: object) -> int:
        contents = self._contents
        for _ in range(_TRIES if self._knows_order else 0):
            changes, bucket = contents.change_count, index.buckets.get(index_key)
            if not isinstance(bucket, dict):
                break
            size = len(bucket)  # one change can only add to a bucket, or take from it
            try:
                count = self._count_by_changes(index, index_key, bucket)
            except RuntimeError:  # a writer has changed it
                continue
            if len(bucket) == size and contents.change_count == changes:
                return count
        return len(self.filed(index, index_key))

    def _count_by_changes(self, index: Index, index_key: object, bucket: dict[Key, None]) -> int:
        """Keys join a bucket at its end, so all up to the last untouched one were there before.

        That fails only for a version that was taken in a write which had undone something.
        """
        later: set[Key] = set()
        for key in reversed(bucket):
            if self._untouched(key) is not None:
                break
            later.add(key)
        noted = self._noted_under(index, index_key)
        left = sum(entry.key in later or entry.key not in bucket for entry in noted)
        return len(bucket) - len(later) + left

    def used_keys(self, index: Index) -> list[object]:
        found = {key: None for key in list(index.buckets.by_index_key) if self._uses(index, key)}
        for notes in self.with_ancestors():
            found |= dict.fromkeys(list(notes.buckets(index)))
        return list(found)

    def _uses(self, index: Index, index_key: object) -> bool:
        """The first key of the bucket mostly shows it, and then that need not be copied."""
        try:
            if any(self._untouched(key) is not None for key in index.buckets.get(index_key)):
                return True
        except RuntimeError:  # a writer has changed it
            pass
        return bool(self.filed(index, index_key))


class VersionedLog(Log):
    """A long write keeps the state before it up to date, so that no reader has to work that out.

    Each checkpoint's edit has those versions, of all the tables that earlier edits have named.
    """

    __slots__ = ()

    def checkpoint(self, edit: Edit) -> None:
        tables, earlier = {edit.table}, edit.earlier
        while earlier is not None and earlier.before is None:
            tables.add(earlier.table)
            earlier = earlier.earlier
        before = {} if earlier is None or earlier.before is None else earlier.before.copy()
        for table in tables:
            version = before[table] = before.get(table) or last_version(self, table)
            version.index_notes()
        edit.before = before


def last_version(log: Log, table: Table) -> Version:
    """The table's last committed state, at once."""
    while True:
        revision = log.last_commit(table)
        reference = revision.version
        version: Version | None = None if reference is None else reference()
        if version is not None:
            return version
        version = Version(revision).catch_up(log, table)
        if log.last_commit(table) is version.revision:
            version.revision.version = version.reference
            return version


def last_versions(log: Log, tables: tuple[Table, ...]) -> list[Version]:
    """One committed state of several tables: none had a commit while the others were taken."""
    while True:
        versions = [last_version(log, table) for table in tables]
        if all(log.last_commit(tables[at]) is versions[at].revision for at in range(len(tables))):
            return versions


def last_serial(versions: list[Version]) -> int:
    """The number, among the commits of their lock, of the last one that changed any of them."""
    return max([version.revision.serial for version in versions])
