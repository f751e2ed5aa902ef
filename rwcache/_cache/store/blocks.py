"""One table as a block sees it, for as long as the block lasts."""

from __future__ import annotations

from typing import Any, Final, TypeVar

from rwcache._cache.store import queries
from rwcache._cache.store.contents import Contents
from rwcache._cache.store.entries import Key, Value
from rwcache._cache.store.loans import BlockLoop
from rwcache._cache.store.log import Log
from rwcache._cache.store.queries import Query
from rwcache._cache.store.sources import Source, Step
from rwcache._cache.store.table import Table
from rwcache._cache.store.transaction import EXPIRED, Transaction
from rwcache._locking.blocks import Entrance
from rwcache._locking.holds import Hold, Seat
from rwcache._locking.raw import RawLock

T = TypeVar("T")

_LOOP: Final[object] = queries.loop


class ReadHold(Hold):
    """The hold of a read block where reference counts are not exact; see loans.py."""

    loop: BlockLoop | None = None

    def __init__(self, lock: RawLock, seat: Seat, entrance: Entrance) -> None:
        Hold.__init__(self, seat, False, entrance)
        self._lock: Final = lock

    def first_loop(self, contents: Contents, part: Any, reverse: Any) -> Any:
        """Return None if this loop cannot be the block's own."""
        if self.loop is not None or contents.displaced or not self._lock.is_mine(self.seat):
            return None
        loop = self.loop = contents.lend_to_block(part, reverse)
        return loop.iterator

    def finish(self) -> object:
        loop, self.loop = self.loop, None
        if loop is not None and self._lock.is_mine(self.seat):
            loop.give_back()
        return None


class Reading(Source):
    """Each read looks at the hold twice, since another thread may end the block at any moment."""

    __slots__ = ("_hold", "_log", "_table")

    def __init__(self, hold: Hold, log: Log, table: Table) -> None:
        self._hold: Final = hold
        self._log: Final = log
        self._table: Final = table

    def _check_held(self) -> None:
        if not self._hold.held or self._hold.failed:
            raise RuntimeError(EXPIRED)

    def _check(self) -> None:
        self._check_held()

    def get(self, key: Any, default: object) -> Value:
        self._check()
        value = self._table.contents.items.get(key, default)
        self._check_held()
        return value

    def size(self) -> int:
        self._check()
        size = len(self._table.contents.items)
        self._check_held()
        return size

    def ask(self, query: Query[T], a: object, b: object) -> T:
        self._check()
        hold, answer = self._hold, None
        if isinstance(hold, ReadHold) and query is _LOOP and not self._log.changing:
            answer = hold.first_loop(self._table.contents, a, b)
        if answer is None:
            answer = ask_present(self._log, self._table, query, a, b)
        self._check_held()
        return answer

    def describe(self, things: str) -> str:
        hold, table = self._hold, self._table
        if not hold.held or hold.failed:
            return "ended"
        when = "open since generation" if hold.write else "generation"
        return f"{len(table.contents.items)} {things}, {when} {table.revision.generation}"


class Writing(Reading):
    __slots__ = ("_by_owner", "_transaction")

    def __init__(self, transaction: Transaction, table: Table, by_owner: bool) -> None:
        super().__init__(transaction, transaction.log, table)
        self._transaction: Final = transaction
        self._by_owner: Final = by_owner

    def _check(self) -> None:
        self._transaction.check_open()

    def writable_table(self) -> Table:
        if self._table.read_only is not None and not self._by_owner:
            raise TypeError(self._table.read_only)
        return self._table

    def put(self, key: Key, value: Value) -> None:
        self._transaction.put(self.writable_table(), key, value)

    def pop(self, key: Key, default: object) -> Value:
        return self._transaction.pop(self.writable_table(), key, default)

    def change(self, step: Step[T]) -> T:
        return step(self._transaction, self.writable_table())


def ask_present(log: Log, table: Table, query: Query[T], a: object, b: object) -> T:
    """The caller holds the lock. One key and the size are right even in the middle of a change."""
    if log.changing and query not in (queries.get, queries.size):
        log.refuse_if_changing()
    return query(table.contents, a, b)
