"""A write block: a mark in its lock's log, and what becomes of the edits beyond that mark.

A block is CLOSED until it has the lock, and again once it has ended. In between it is OPEN, or
SPOILED if it can no longer commit. The lock calls `finish` when the block ends, and releases the
block's hold only when that returns. The first row that fits says what `finish` does:

    The block                            Its edits, on all tables      It becomes
    -----------------------------------  ----------------------------  ------------------------
    has committed, but was cut short     stand; listeners are told     CLOSED
    has failed                           are undone, back to the mark  CLOSED
    is SPOILED                           -                             failed: RuntimeError
    is inside another block              are left to that block        CLOSED
    breaks a unique index                -                             failed: DuplicateKeyError
    is the outermost                     commit; listeners are told    CLOSED

"Failed" is the hold's flag. The lock sets it for an exception in the block or in `finish`, and then
calls `finish` again (see `RawLock.end`). If that call raises too, the next thread that wants the
lock repeats it.

A log cannot be undone out of order. So before any of those rows, a block that ends out of order
makes all open blocks SPOILED, and moves their marks to the start.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Final

from rwcache._cache.store.contents import Contents
from rwcache._cache.store.entries import Entry, Key, Value
from rwcache._cache.store.log import Edit, Log
from rwcache._cache.store.table import Table
from rwcache._locking.atomic import exclusively
from rwcache._locking.blocks import Entrance
from rwcache._locking.gil import pace
from rwcache._locking.holds import Hold, Seat
from rwcache._locking.raw import RawLock
from rwcache._locking.tasks import current_task

CLOSED: Final = 0
OPEN: Final = 1
SPOILED: Final = 2

EXPIRED: Final = "a view or transaction cannot be used after its with block"
_OUT_OF_ORDER: Final = (
    "write() blocks on this lock did not end in the order in which they began, so all of them "
    "are undone: is a generator suspended inside one?"
)


class Transaction(Hold):
    """Each change is made under the seat's mutex, because another thread may end the block."""

    state = CLOSED
    depth = 0  # how many blocks are around it
    mark: Edit | None = None  # where the log stood when it began
    serial = 0  # of the last commit before it
    merged = False  # see `Committed.merged`
    _stuck_at: Edit | None = None  # where the log stood when `finish` last raised

    def __init__(
        self,
        lock: RawLock,
        log: Log,
        tables: tuple[Table, ...],
        seat: Seat,
        entrance: Entrance | None,
    ) -> None:
        Hold.__init__(self, seat, True, entrance)
        self.lock: Final = lock
        self.log: Final = log
        self.tables: Final = tables  # what it was opened on. It covers the lock's others too.

    def open(self) -> None:
        """The lock is held."""
        self.log.refuse_if_changing()
        if len(self.seat.writes) == 1:
            self.serial, self.state = self.log.serial, OPEN
        else:  # another thread may be ending a block around this one
            exclusively(self.seat.mutex, self._open_inside_others)

    def _open_inside_others(self) -> None:
        around, log = open_blocks(self.seat), self.log
        if any(block.state == SPOILED or block.serial != log.serial for block in around):
            raise RuntimeError(_OUT_OF_ORDER)
        self.depth, self.mark, self.serial, self.state = len(around), log.last, log.serial, OPEN

    def check_open(self) -> None:
        if self.state == CLOSED or self.failed:
            raise RuntimeError(EXPIRED)
        if not self.alone and not self.lock.is_mine(self.seat):
            raise RuntimeError("a transaction can be used only by the thread that began it")
        writes = self.seat.writes
        if len(writes) > 1 and any(hold.is_abandoned() for hold in writes):
            self.lock.sweep()  # a block inside this one must be undone first
        if self.state == SPOILED:
            raise RuntimeError(_OUT_OF_ORDER)

    # Changing. The index functions run first, when they may still use the cache.

    def put(self, table: Table, key: Key, value: Value) -> None:
        self._change(None, table, table.contents.new_entry(key, value))

    def put_inside(self, table: Table, key: Key, value: Value) -> None:
        """As a block of one put inside this one would, which needs no mark of its own."""
        self._change(None, table, table.contents.new_entry(key, value), 1)

    def put_all(self, table: Table, items: dict[Key, Value]) -> None:
        entries: list[Entry] = []
        for key, value in items.items():
            pace(len(entries))
            entries.append(table.contents.new_entry(key, value))
        self._change(Log.put_all, table, entries)

    def setdefault(self, table: Table, key: Key, default: Value) -> Value:
        self.check_open()
        entry = table.contents.entries.get(key)
        if entry is not None:
            return entry.value
        self.put(table, key, default)
        return default

    def pop(self, table: Table, key: Key, default: object) -> Value:
        old = self._change(Log.pop, table, key)
        return default if old is None else old.value

    def pop_newest(self, table: Table) -> tuple[Key, Value]:
        old = self._change(Log.pop_newest, table, None)
        return old.key, old.value

    def replace(self, table: Table, contents: Contents) -> None:
        self._change(Log.replace, table, contents)

    def _change(
        self, change: Callable[..., Any] | None, table: Table, argument: Any, deeper: int = 0
    ) -> Any:
        """`change` is a method of the log. None stands for `put`, which is quicker by its name."""
        if self.alone:
            return self._change_wholly(change, table, argument, deeper)
        acquire, release = self.seat.acquire, self.seat.release
        try:  # `exclusively`, written out for speed
            acquire()
            return self._change_wholly(change, table, argument, deeper)
        finally:
            try:  # noqa: SIM105
                release()
            except RuntimeError:
                pass

    def _change_wholly(
        self, change: Callable[..., Any] | None, table: Table, argument: Any, deeper: int
    ) -> Any:
        log = self.log
        self.check_open()
        log.refuse_if_changing()
        mark = log.last
        try:
            log.changing, log.depth = True, self.depth + deeper
            if change is not None:
                return change(log, table, argument)
            log.put(table, argument, None)
            return None
        except BaseException:
            self.state = SPOILED  # so that it cannot commit if the undo is cut short too
            log.undo(mark)
            self.state = OPEN
            raise
        finally:
            log.changing = False

    # Ending

    def finish(self) -> object:
        if self.state == CLOSED:
            return None
        log = self.log
        garbage: object = log.last  # the edits have the old values
        log.refuse_if_changing()
        try:
            log.changing = True
            self._commit_or_undo()
            self.state = CLOSED
        except Exception as error:
            if not self._must_give_up(error):
                raise
            self._give_up(error)
        finally:
            log.changing = False
        self.mark = self._stuck_at = None  # a variable may keep us, but not the old values
        if log.garbage:
            log.garbage.append(garbage)
            garbage, log.garbage = log.garbage, []
        return garbage

    def _commit_or_undo(self) -> None:
        log = self.log
        is_inside = len(self.seat.writes) > 1 and self._leave_other_blocks()
        if log.serial != self.serial:
            log.tell(self.merged)
        elif self.failed:
            log.undo(self.mark)
        elif self.state == SPOILED:
            raise RuntimeError(_OUT_OF_ORDER)
        elif not is_inside:
            log.commit()
            log.tell(self.merged)

    def _leave_other_blocks(self) -> bool:
        """Return whether this block is inside another."""
        blocks = open_blocks(self.seat)
        is_inside = blocks[0] is not self
        # One that is cut off was suspended, so the edits of others came from a block around it.
        if blocks[-1] is not self or (is_inside and self.cut_off and self._has_edits_of_others()):
            _spoil(blocks)
        return is_inside

    def _has_edits_of_others(self) -> bool:
        edit = self.log.last
        while edit is not None and edit is not self.mark:
            if edit.depth != self.depth:
                return True
            edit = edit.earlier
        return False

    def _must_give_up(self, error: Exception) -> bool:
        """A broken key raises twice at the same edit, and would keep the lock for ever."""
        if not self.failed or isinstance(error, (RecursionError, MemoryError)):
            return False
        before, self._stuck_at = self._stuck_at, self.log.last
        return before is not None and before is self._stuck_at

    def _give_up(self, cause: Exception) -> None:
        """The tables that still have edits refuse all further use."""
        complaint = (
            f"this cache is unusable: a write could not be finished or undone ({cause!r}). "
            "A key's hash and comparison must keep working until its transaction has ended"
        )
        refuse = functools.partial(_refuse, complaint)
        while (edit := self.log.last) is not None:
            edit.table.check, self.log.last = refuse, edit.earlier
            self.log.garbage.append(edit)
        self.state = CLOSED
        _spoil(open_blocks(self.seat))

    def orphan(self) -> None:
        self.failed = True
        if self.held:
            self.log.changing = False


def open_blocks(seat: Seat) -> list[Transaction]:
    """That thread's transactions, outermost first."""
    return [hold for hold in seat.writes if isinstance(hold, Transaction) and hold.state != CLOSED]


def innermost_block(seat: Seat) -> Transaction | None:
    """The calling task's, if nothing is amiss with its writes."""
    writes = seat.writes
    if not writes or any(not hold.held or hold.is_abandoned() for hold in writes):
        return None
    block, task = writes[-1], writes[0].task
    if isinstance(block, Transaction) and block.state == OPEN and not block.alone:
        return block if task is current_task() else None
    return None


def _refuse(complaint: str) -> None:
    raise RuntimeError(complaint)


def _spoil(blocks: list[Transaction]) -> None:
    for block in blocks:
        block.state, block.mark = SPOILED, None
