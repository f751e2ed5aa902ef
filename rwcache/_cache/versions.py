"""One committed state, read from today's contents and from notes on what has changed since.

Readers take no lock. A writer notes an entry before it changes anything about it, and a reader
looks at the contents before it looks at the notes. So what the first look misses, the second finds.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable
from typing import Any, Final, TypeVar

from rwcache._cache.buckets import Index
from rwcache._cache.contents import Entry, Notes
from rwcache._cache.journal import Journal, Revision
from rwcache._cache.loans import Loan
from rwcache._cache.sources import Source, State
from rwcache._cache.values import MISSING, Key, Missing, Value
from rwcache._locking.raw import RawLock

T = TypeVar("T")


def try_read(lock: RawLock, journal: Journal, question: Callable[[Journal], T]) -> T | Missing:
    """Ask without the lock. The answer counts if the stamp shows that no write overlapped (I3)."""
    stamp = lock.stamp
    if stamp is not None:
        try:
            answer = question(journal)
            if stamp is lock.stamp:
                return answer
        except (KeyError, RuntimeError):  # how contents that are changing show it
            if stamp is lock.stamp:
                raise
    return MISSING


class Version(Notes, Source):
    __slots__ = (
        "_contents",
        "_items",
        "_journal",
        "_lock",
        "_noted_buckets",
        "_size",
        "reference",
    )

    def __init__(self, lock: RawLock, journal: Journal, revision: Revision) -> None:
        """It is right only if `revision` is still the latest when this returns."""
        super().__init__(revision.generation)
        contents = revision.contents
        self._lock: Final = lock
        self._journal: Final = journal
        self._contents: Final = contents
        self._size: Final = revision.size
        self._items: dict[Key, Value] | None = None  # made for the first loop that needs it
        self._noted_buckets: Final[dict[Index, _NotedBuckets]] = {}
        self.reference: Final[weakref.ref[Any]] = weakref.ref(self, contents.notes.pop)
        self.removals_seen = contents.removals
        contents.notes[self.reference] = None
        for edit in revision.edits():  # what an open write has changed already
            if edit.former is not None:
                break
            if edit.old is not None:
                self.add(edit.old)

    def get(self, key: object, default: object) -> Value:
        any_key: Any = key
        entry = self._contents.entries.get(any_key)
        if entry is None or entry.generation > self.generation:
            entry = self.by_key.get(any_key)
            self._check_notes()
        return default if entry is None else entry.value

    def size(self) -> int:
        return self._size

    def describe(self, things: str) -> str:
        return f"{self._size} {things}, generation {self.generation}"

    def read(self, question: Callable[[State], T]) -> T:
        """Until the next commit, the cache itself has the answer."""
        revision = self._journal.revision
        if revision.generation == self.generation and revision.log is None:
            answer = try_read(self._lock, self._journal, question)
            if not isinstance(answer, Missing) and self._journal.revision is revision:
                return answer
        answer = question(self)
        self._check_notes()
        return answer

    def _check_notes(self) -> None:
        """The collector clears weak references before it runs finalisers."""
        if self.reference() is None and self.removals_seen != self._contents.removals:
            raise RuntimeError("this version was garbage when the cache was last written")

    def lend(self) -> Loan:
        items = self._items
        if items is None:
            items = self._items = self.snapshot()
        return Loan(items)

    def snapshot(self) -> dict[Key, Value]:
        entries = list(self._contents.entries.values()) + self.in_order
        by_place = {entry.place: entry for entry in entries if entry.generation <= self.generation}
        return {entry.key: entry.value for entry in [by_place[at] for at in sorted(by_place)]}

    def values(self) -> list[Value]:
        return list(self.lend().items.values())

    def lookup(self, index: object, index_key: object) -> list[Value]:
        return [entry.value for entry in self._filed(self._contents.index(index), index_key)]

    def lookup_keys(self, index: object, index_key: object) -> list[Key]:
        return [entry.key for entry in self._filed(self._contents.index(index), index_key)]

    def index_keys(self, index: object) -> list[Hashable]:
        named = self._contents.index(index)
        found = dict.fromkeys([key for key in list(named.buckets) if self._has_any(named, key)])
        return list(found | dict.fromkeys(list(self._noted(named))))

    def _filed(self, index: Index, index_key: object) -> dict[Entry, None]:
        found: dict[Entry, None] = {}
        for key in list(index.bucket(index_key)):
            if (entry := self._untouched(key)) is not None:
                found[entry] = None
        for noted in list(self._noted(index).get(index_key, ())):
            found[noted] = None
        return found

    def _has_any(self, index: Index, index_key: object) -> bool:
        try:  # the first key mostly settles it, so a large bucket need not be copied
            for key in index.bucket(index_key):
                if self._untouched(key) is not None:
                    return True
        except RuntimeError:  # a writer has changed the bucket
            pass
        return bool(self._filed(index, index_key))

    def _untouched(self, key: Key) -> Entry | None:
        """A noted key may have been in another bucket meanwhile, even if that was undone."""
        entry = self._contents.entries.get(key)
        if entry is None or entry.generation > self.generation or key in self.by_key:
            return None
        return entry

    def _noted(self, index: Index) -> dict[object, dict[Entry, None]]:
        noted = self._noted_buckets.setdefault(index, _NotedBuckets())
        start = noted.filed
        fresh = self.in_order[start:]
        for entry in fresh:  # another reader may be doing the same, which does no harm
            for index_key in index.each_of(entry.index_keys[index.position]):
                if index_key is not None:
                    noted.buckets.setdefault(index_key, {})[entry] = None
        noted.filed = start + len(fresh)
        return noted.buckets


class _NotedBuckets:
    """An index of the noted entries. Readers keep it, so that the writer need not."""

    def __init__(self) -> None:
        self.buckets: Final[dict[object, dict[Entry, None]]] = {}
        self.filed = 0


def last_committed(lock: RawLock, journal: Journal) -> Version:
    while True:
        revision = journal.revision
        version = Version(lock, journal, revision)
        if journal.revision is revision:
            return version
