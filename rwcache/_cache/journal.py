"""Changes to a cache's contents, with the log that can undo them. It knows nothing of locks."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Final

from rwcache._cache.contents import Contents, Entry
from rwcache._cache.loans import Loan
from rwcache._cache.values import MISSING, Key, Value

# What one commit did to each key: its value before, and after.
Changes = dict[Key, tuple[Value, Value]]


class Edit:
    """One link of the log: a key's old and new entry or, for `replace`, the former contents."""

    __slots__ = ("earlier", "former", "new", "old")

    def __init__(
        self, earlier: Edit | None, old: Entry | None, new: Entry | None, former: Contents | None
    ) -> None:
        self.earlier: Final = earlier
        self.old: Final = old
        self.new: Final = new
        self.former: Final = former


class Revision:
    """The latest commit, and the edits since. A commit swaps in the next one, in one step."""

    __slots__ = ("contents", "generation", "log", "size")

    def __init__(self, generation: int, contents: Contents) -> None:
        self.generation: Final = generation
        self.contents: Final = contents
        self.size: Final = len(contents.items)
        self.log: Edit | None = None  # the latest edit

    def edits(self) -> list[Edit]:
        """Oldest first."""
        edits, edit = [], self.log
        while edit is not None:
            edits.append(edit)
            edit = edit.earlier
        edits.reverse()
        return edits


class Journal:
    """Changes are made in place, each after its edit is in the log.

    Undoing an edit is safe however much of its change, or of an earlier undo, took place.
    """

    __slots__ = ("changing", "contents", "revision")

    def __init__(self, contents: Contents) -> None:
        self.contents = contents
        self.revision = Revision(0, contents)
        self.changing = False  # entries and indexes may disagree

    def refuse_if_changing(self) -> None:
        if self.changing:
            raise RuntimeError(
                "a finaliser, signal handler or key method used the cache in the middle of a change"
            )

    def _whole_contents(self) -> Contents:
        self.refuse_if_changing()
        return self.contents

    def lend(self) -> Loan:
        return self._whole_contents().lend()

    def snapshot(self) -> dict[Key, Value]:
        return self.contents.items.copy()

    def values(self) -> list[Value]:
        return list(self.contents.items.values())

    def lookup(self, index: object, index_key: object) -> list[Value]:
        contents = self._whole_contents()
        items = contents.items
        return [items[key] for key in contents.index(index).bucket(index_key)]

    def lookup_keys(self, index: object, index_key: object) -> list[Key]:
        return list(self._whole_contents().index(index).bucket(index_key))

    def index_keys(self, index: object) -> list[Hashable]:
        return list(self._whole_contents().index(index).buckets)

    def new_entry(self, key: Key, value: Value) -> Entry:
        return Entry(key, value, self.contents.index_keys_of(value), self.revision.generation + 1)

    # The caller of all that follows has set `changing`.

    def put(self, new: Entry) -> None:
        contents = self.contents
        old = contents.entries.get(new.key)
        if old is None:
            contents.place_last(new)
            contents.check_index_keys(new.index_keys, ())
        else:
            new.place = old.place
            if new.key is not old.key:
                new.key = old.key
            was = old.index_keys
            if new.index_keys is not was and contents.check_index_keys(new.index_keys, was):
                new.index_keys = was
        self._edit(old, new, False)

    def put_all(self, entries: list[Entry]) -> None:
        for entry in entries:
            self.put(entry)

    def pop(self, key: Key) -> Entry | None:
        old = self.contents.entries.get(key)
        if old is not None:
            self._edit(old, None, False)
        return old

    def pop_newest(self, _nothing: None) -> Entry:
        if not self.contents.items:
            raise KeyError("popitem(): the cache is empty")
        old = self.contents.entries[next(reversed(self.contents.items))]
        self._edit(old, None, True)
        return old

    def _edit(self, old: Entry | None, new: Entry | None, is_newest: bool) -> None:
        # A new version is listed first and then reads the log, so it learns of `old` either way.
        revision, contents = self.revision, self.contents
        revision.log = Edit(revision.log, old, new, None)
        if old is not None:
            contents.removals += 1
            if contents.notes:
                contents.note_for_versions(old)
        contents.swap(old, new, is_newest)

    def replace(self, contents: Contents) -> None:
        if self.contents.items or contents.items:
            self.revision.log = Edit(self.revision.log, None, None, self.contents)
            self.contents = contents

    def undo(self, mark: Edit | None) -> None:
        """Undo the edits that came after `mark`."""
        revision = self.revision
        while (edit := revision.log) is not None and edit is not mark:
            if edit.former is not None:
                self.contents = edit.former
            else:
                if edit.old is not None and edit.old.key not in self.contents.items:
                    self.contents.out_of_order = True
                self.contents.swap(edit.new, edit.old, False)
            revision.log = edit.earlier
        if self.contents.out_of_order:
            self.contents.restore_order()

    def commit(self) -> None:
        revision, contents = self.revision, self.contents
        if revision.log is not None:
            self.revision = Revision(revision.generation + 1, contents)

    def check_unique(self) -> None:
        for edit in self.revision.edits():
            if edit.former is not None:
                self.contents.check_all_unique()
                return
            if edit.new is not None:
                self.contents.check_unique(edit.new)

    def changes_since(self, previous: Revision) -> Changes:
        """What the latest commit did."""
        changes: Changes = {}
        for edit in previous.edits():
            old, new = edit.old, edit.new
            if edit.former is not None:
                before, after = edit.former.items, self.contents.items
                for key in before | after:
                    _record(changes, key, before.get(key, MISSING), after.get(key, MISSING))
                break
            if old is not None:
                _record(changes, old.key, old.value, MISSING if new is None else new.value)
            elif new is not None:
                _record(changes, new.key, MISSING, new.value)
        return changes


def _record(changes: Changes, key: Key, old: Value, new: Value) -> None:
    if (earlier := changes.get(key)) is not None:
        old = earlier[0]
    if old is new and old is MISSING:
        del changes[key]
    else:
        changes[key] = (old, new)
