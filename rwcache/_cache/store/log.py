"""The undo log. A lock has one, for all its tables, and whoever holds the lock alone writes it.

Changes are made in place, each after its edit is in the log. Undoing an edit is safe however much
of its change, or of an earlier undo, took place.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Final, Protocol

from rwcache._cache.store.contents import Contents
from rwcache._cache.store.entries import Entry, Key
from rwcache._cache.store.ordering import Order
from rwcache._cache.store.table import Revision, Table
from rwcache._cache.wakeups import Bells, ring
from rwcache._locking import primitives
from rwcache._locking.gil import STRIDE, pace
from rwcache._locking.primitives import Reentered

if TYPE_CHECKING:
    from mypy_extensions import i64

EVERY_KEY: Final = object()  # the key of an edit that replaces the contents
# To change a sorted index for one value costs as much as to sort this many anew.
_BULK_SHARE: Final = 10

# What a commit did to each key of a table: its entry before, and after.
Changes = dict[Key, tuple[Entry | None, Entry | None]]


class Edit:
    """One link of the log."""

    __slots__ = (
        "before",
        "contents",
        "depth",
        "earlier",
        "key",
        "new",
        "number",
        "old",
        "orders",
        "serial",
        "table",
    )

    def __init__(
        self, log: Log, table: Table, key: Key, old: Entry | None, new: Entry | None
    ) -> None:
        self.earlier: Final = log.last
        self.number: i64 = 0 if log.last is None else log.last.number + 1
        self.before: dict[Table, Any] | None = None  # see `VersionedLog`
        self.serial: Final = log.serial + 1  # of the commit that it will be part of
        self.depth: Final = log.depth
        self.table: Final = table
        # What it found there. None if it changed nothing: a delete that only listeners care about.
        self.contents: Contents | None = table.contents
        self.key: Final = key
        self.old: Final = old
        self.new: Final = new
        self.orders: list[Order] | None = None  # in a bulk of puts, those from before it

    def back(self) -> Edit | None:
        """The step of a walk through the whole log."""
        if self.before is not None:
            primitives.let_others_run()
        return self.earlier


class Committed:
    """What listeners are told of a commit."""

    __slots__ = ("_changes", "bells", "last", "merged", "serial", "told")

    def __init__(self, last: Edit, merged: bool) -> None:
        self.last: Final[Edit | None] = last
        self.serial: Final = last.serial
        self.merged: Final = merged  # it sums up several transactions of the data's source
        self.told: Final[list[Revision]] = []  # of the tables whose listeners have had it
        self.bells: Final[Bells] = {}  # to be rung when all of them have
        self._changes: Final[dict[Table, Changes]] = {}

    def changes(self, table: Table) -> Changes:
        """The listeners share the result."""
        changes = self._changes.get(table)
        if changes is None:
            changes = self._changes[table] = self._sum_up(table)
        return changes

    def _sum_up(self, table: Table) -> Changes:
        edits, edit = [], self.last
        while edit is not None:
            if edit.table is table:
                edits.append(edit)
            edit = edit.back()
        changes: Changes = {}
        while edits:
            pace(len(edits))
            edit = edits.pop()
            if edit.contents is None:
                continue
            if edit.key is EVERY_KEY:
                before, after = edit.contents.entries, table.contents.entries
                for count, key in enumerate(before | after):
                    pace(count)
                    _record(changes, key, before.get(key), after.get(key))
                break
            _record(changes, edit.key, edit.old, edit.new)
        return changes


def _record(changes: Changes, key: Key, old: Entry | None, new: Entry | None) -> None:
    if (earlier := changes.get(key)) is not None:
        old = earlier[0]
    if old is None and new is None:
        del changes[key]
    else:
        changes[key] = (old, new)


class Listener(Protocol):
    """Is called under the lock, and may be called again for the same commit."""

    def prepare(self, edit: Edit) -> None:
        """This edit is about to be committed. Raising undoes the transaction."""

    def committed(self, table: Table, commit: Committed, garbage: list[object]) -> None:
        """A commit has changed the table."""


class Log:
    __slots__ = ("changing", "depth", "garbage", "has_undone", "last", "serial")

    def __init__(self) -> None:
        self.serial = 0  # how many commits there have been
        self.last: Edit | None = None
        self.changing = False  # entries and indexes may disagree
        self.has_undone = False  # some of the open write
        self.depth = 0  # how many blocks are around the one that is making a change
        self.garbage: list[object] = []  # to be dropped once the lock is released

    def refuse_if_changing(self) -> None:
        if self.changing:
            raise Reentered(
                "a finaliser, signal handler or key method used the cache in the middle of a change"
            )

    def last_commit(self, table: Table) -> Revision:
        """For any thread, at any time."""
        serial = self.serial
        revision = table.revision
        previous = revision.previous
        return previous if previous is not None and revision.serial > serial else revision

    def has_changed(self, table: Table) -> bool:
        """Whether the open transaction has."""
        edit = self.last
        while edit is not None and (edit.table is not table or edit.contents is None):
            edit = edit.earlier
        return edit is not None

    # The caller of all that follows has set `changing`.

    def put(self, table: Table, new: Entry, bulk: list[Order] | None) -> None:
        contents = table.contents
        old = contents.entries.get(new.key)
        new.born = table.revision.generation + 1
        if old is None:
            contents.place_last(new)
            contents.check_index_keys(new.index_keys, ())
        else:
            new.key, new.place = old.key, old.place
            was = old.index_keys
            if new.index_keys is not was and contents.check_index_keys(new.index_keys, was):
                new.index_keys = was
        self._swap(table, new.key, old, new, False, bulk)

    def put_all(self, table: Table, entries: list[Entry]) -> None:
        """A bulk of puts leaves the sorted indexes until its end, and is undone only as a whole."""
        contents = table.contents
        is_bulk = contents.orders and len(entries) * _BULK_SHARE > len(contents.items) + 100
        bulk = contents.orders if is_bulk else None
        for entry in entries:
            self.put(table, entry, bulk)
        if is_bulk:
            contents.orders = contents.sorted_anew()

    def pop(self, table: Table, key: Key) -> Entry | None:
        old = table.contents.entries.get(key)
        if old is None:
            self._delete_nothing(table, key)
        else:
            self._swap(table, old.key, old, None, False, None)
        return old

    def pop_newest(self, table: Table, _nothing: None) -> Entry:
        if (old := table.contents.newest()) is None:
            raise KeyError("popitem(): the cache is empty")
        is_last = old.key is next(reversed(table.contents.items))
        self._swap(table, old.key, old, None, is_last, None)
        return old

    def replace(self, table: Table, contents: Contents) -> None:
        if table.contents.items or contents.items:
            self._append(Edit(self, table, EVERY_KEY, None, None))
            table.contents = contents
        else:
            self._delete_nothing(table, EVERY_KEY)

    def _swap(
        self,
        table: Table,
        key: Key,
        old: Entry | None,
        new: Entry | None,
        last: bool,
        bulk: list[Order] | None,
    ) -> None:
        contents, edit = table.contents, Edit(self, table, key, old, new)
        orders = None
        if bulk is not None:
            edit.orders = bulk
        elif contents.orders:
            orders = contents.reordered(old, new, False)
        # A new version enlists first and then reads the log, so it learns of `old` either way.
        self._append(edit)
        contents.swap(old, new, last, self.garbage)
        if orders is not None:
            contents.orders = orders

    def _delete_nothing(self, table: Table, key: Key) -> None:
        edit = Edit(self, table, key, None, None)
        edit.contents = None
        self._append(edit)

    def _append(self, edit: Edit) -> None:
        if edit.number & (STRIDE - 1) == STRIDE - 1:
            self.checkpoint(edit)
            primitives.let_others_run()
        self.last = edit

    def checkpoint(self, edit: Edit) -> None:
        """A long write calls this every `STRIDE` edits, before that edit is in the log."""

    def undo(self, mark: Edit | None) -> None:
        """Undo the edits that came after `mark`."""
        self.garbage.append(self.last)  # the new values may have finalisers
        while (edit := self.last) is not None and edit is not mark:
            self.has_undone = True
            table = edit.table
            table.revision = self.last_commit(table)  # a commit may have been cut short
            if edit.contents is not None:
                if edit.key is EVERY_KEY:
                    self.garbage.append(table.contents)
                    table.contents = edit.contents
                else:
                    edit.contents.swap_back(edit.old, edit.new, self.garbage)
                    edit.contents.orders = _orders_before(edit, edit.contents, mark)
            self.last = edit.back()
        self.has_undone &= mark is not None

    def commit(self) -> None:
        """The caller must `tell` afterwards. If this raises, it must undo instead."""
        edit = self.last
        while edit is not None:
            if edit.table.contents.has_unique:
                _check_unique(edit)
            edit = edit.back()
        edit, serial = self.last, self.serial
        while edit is not None:
            table = edit.table
            if table.listeners:
                for listener in _listeners(table):
                    listener.prepare(edit)
            if edit.contents is not None and table.revision.serial != edit.serial:
                serial = edit.serial
                table.revision = Revision(table.contents, serial, table.revision)
            edit = edit.back()
        self.serial = serial  # this one assignment makes the new revisions of all tables stand

    def tell(self, merged: bool) -> None:
        """Tell the listeners of the commit, and empty the log. This is safe to repeat."""
        last, commit = self.last, None
        edit = last
        while edit is not None and last is not None:
            table, revision = edit.table, edit.table.revision
            if not table.listeners:
                revision.previous = None
            elif revision.previous is not None:
                commit = commit or Committed(last, merged)
                if revision.told_with is not commit:
                    revision.told_with = commit
                    commit.told.append(revision)
                    for listener in _listeners(table):
                        listener.committed(table, commit, self.garbage)
            if edit.key is EVERY_KEY and edit.contents is not None:
                edit.contents.keep_for_versions(self.garbage)
            edit = edit.back()
        if commit is not None:
            if commit.bells:
                ring(commit.bells)
            for revision in commit.told:
                revision.told_with = revision.previous = None
        self.last, self.has_undone = None, False


def _orders_before(edit: Edit, contents: Contents, mark: Edit | None) -> list[Order]:
    """Trees are not kept for each edit, since a long write would keep a path for each."""
    if mark is None:
        return edit.table.revision.orders
    return edit.orders or contents.reordered(edit.new, edit.old, True)


def _listeners(table: Table) -> list[Listener]:
    return table.listeners


def _check_unique(edit: Edit) -> None:
    """A bulk of puts is checked once, at its first edit."""
    if edit.orders is not None:
        if edit.earlier is None or edit.earlier.orders is not edit.orders:
            edit.table.contents.check_all_unique()
    elif edit.new is not None:
        edit.table.contents.check_unique(edit.new)
    elif edit.key is EVERY_KEY:
        edit.table.contents.check_all_unique()
