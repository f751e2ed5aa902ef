"""Tables under their lock: blocks, versions, reads that skip the lock, and writes of one step."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Final, TypeVar

from rwcache._cache.store import queries
from rwcache._cache.store.blocks import ReadHold, Reading, Writing, ask_present
from rwcache._cache.store.entries import Key, Value
from rwcache._cache.store.loans import COUNTS_ARE_EXACT
from rwcache._cache.store.log import Log
from rwcache._cache.store.queries import TORN, Query
from rwcache._cache.store.sources import Source, Step, new_mapping
from rwcache._cache.store.table import Table
from rwcache._cache.store.transaction import Transaction, innermost_block, open_blocks
from rwcache._cache.store.versions import Version, last_version, last_versions
from rwcache._locking import primitives
from rwcache._locking.blocks import Entrance, Protected
from rwcache._locking.gil import STRIDE
from rwcache._locking.holds import Hold, Seat
from rwcache._locking.primitives import Reentered
from rwcache._locking.raw import RawLock

if TYPE_CHECKING:
    from mypy_extensions import i64

T = TypeVar("T")

_HAS_GIL: Final = primitives.has_gil()
_NO_ANSWER: Final = object()

# Without the GIL, readers that sleep through a write on their holds all wake at once. They collide
# on CPython's mutexes, which yield the CPU, and then keep the next writer waiting for 100 ms. So
# there they first look again a few times, after these many seconds, and hold nothing.
_NAPS: Final = [] if _HAS_GIL else [0.00005, 0.0001, 0.0002, *[0.0005] * 30]


class Tables(Protected):
    """Some of the tables of one lock. Their owner, if they have one, is refused nothing."""

    def __init__(self, lock: RawLock, log: Log, tables: tuple[Table, ...], by_owner: bool) -> None:
        self.lock: Final = lock
        self.log: Final = log
        self.tables: Final = tables
        self.by_owner: Final = by_owner

    def check_usable(self) -> None:
        if not self.by_owner:
            for table in self.tables:
                table.check_usable()

    def _check_writable(self) -> None:
        if not self.by_owner:
            for table in self.tables:
                if table.read_only is None:
                    return
            raise TypeError(self.tables[0].read_only)

    def refuse_to_wait_if_holding(self) -> None:
        if self.lock.is_reading() or self.lock.is_writing():
            raise RuntimeError("cannot wait while this thread holds the lock: nobody could write")

    # Blocks

    def check(self, write: bool) -> None:
        self.check_usable()
        if write:
            self._check_writable()

    def new_hold(self, seat: Seat, entrance: Entrance) -> Hold:
        self.check(entrance.write)
        if entrance.write:
            return Transaction(self.lock, self.log, self.tables, seat, entrance)
        if self.lock.gil.active and entrance.timeout != 0:
            self.lock.gil.offer(seat)
        if COUNTS_ARE_EXACT:
            return Hold(seat, False, entrance)
        return ReadHold(self.lock, seat, entrance)

    def begin(self, hold: Hold) -> object:
        self.check_usable()
        if isinstance(hold, Transaction):
            hold.open()
        return hold

    def locked(self, function: Callable[[], T], timeout: float | None) -> T:
        """Wait for a write that is under way, but overtake the writers that are only waiting."""
        lock = self.lock
        hold = Hold(lock.seat(), False, None)
        try:
            lock.acquire_read(hold, timeout, True)
            self.check_usable()
            answer = function()
            lock.end(hold)
        except BaseException:
            hold.failed = True  # needs no stack, unlike the call
            lock.end(hold)
            raise
        return answer

    # Versions

    def generation(self) -> int:
        self.check_usable()
        return max([self.log.last_commit(table).serial for table in self.tables])

    def versions(self) -> list[Version]:
        """The last committed state, at once."""
        self.check_usable()
        return last_versions(self.log, self.tables)

    def present_versions(self, timeout: float | None) -> list[Version]:
        """The same, but after any write that is under way."""
        self.check_usable()
        self._offer_gil()
        if (stamp := self.lock.stamp) is not None:
            versions = last_versions(self.log, self.tables)
            if stamp is self.lock.stamp:
                return versions
        self.refuse_inside_write("take a version")
        return self.locked(self.versions, timeout)

    def refuse_inside_write(self, action: str) -> None:
        if self.lock.is_writing():
            opened = [table for block in open_blocks(self.lock.seat()) for table in block.tables]
            if any(table in opened or self.log.has_changed(table) for table in self.tables):
                raise RuntimeError(f"cannot {action} inside write(): its changes may yet be undone")

    def _offer_gil(self) -> None:
        """For the reads that take long enough to make a busy thread of their caller."""
        if self.lock.gil.enabled:
            seat = self.lock.seat()  # tells the policy of a thread that may never lock
            if self.lock.gil.active:
                self.lock.gil.offer(seat)


class Store(Tables, Source):
    """One table. `kinds` are the classes of the mappings that its blocks give."""

    def __init__(self, lock: RawLock, log: Log, table: Table, kinds: tuple[type, type]) -> None:
        super().__init__(lock, log, (table,), False)
        self.table: Final = table
        self._view_kind: Final = kinds[0]
        self._transaction_kind: Final = kinds[1]
        self._quick_reads: i64 = 0

    def check_usable(self) -> None:
        self.table.check_usable()

    def begin(self, hold: Hold) -> object:
        super().begin(hold)
        return self.mapping_for(hold, False)

    def mapping_for(self, hold: Hold, by_owner: bool) -> Any:
        if isinstance(hold, Transaction):
            return new_mapping(self._transaction_kind, Writing(hold, self.table, by_owner))
        return new_mapping(self._view_kind, Reading(hold, self.log, self.table))

    def generation(self) -> int:
        self.check_usable()
        return self.log.last_commit(self.table).generation

    def version(self) -> Version:
        self.check_usable()
        return last_version(self.log, self.table)

    def present_version(self) -> Version:
        """The one table's case of `present_versions`."""
        self._offer_gil()
        stamp = self.lock.stamp
        version = self.version()
        is_present = stamp is not None and stamp is self.lock.stamp
        return version if is_present else self.present_versions(None)[0]

    # Reading. An answer counts if the lock's stamp shows that no write overlapped it.

    def get(self, key: Any, default: object) -> Value:
        if _HAS_GIL:
            self._count_quick_read()
        stamp = self.lock.stamp
        self.table.check_usable()
        value = self.table.contents.items.get(key, default)
        if stamp is self.lock.stamp and stamp is not None:
            return value
        return self._ask_when_busy(queries.get, key, default)

    def _count_quick_read(self) -> None:
        self._quick_reads += 1
        if self._quick_reads & (STRIDE - 1) == 0:  # to ask each time would take longer than a read
            self._offer_gil()

    def size(self) -> int:
        if _HAS_GIL:
            self._count_quick_read()
        return self._ask(_SIZE, None, None)

    def ask(self, query: Query[T], a: object, b: object) -> T:
        self._offer_gil()
        return self._ask(query, a, b)

    def _ask(self, query: Query[T], a: object, b: object) -> T:
        answer: T = self._try(query, a, b)
        return self._ask_when_busy(query, a, b) if answer is _NO_ANSWER else answer

    def _try(self, query: Query[Any], a: object, b: object) -> Any:
        stamp = self.lock.stamp
        self.check_usable()
        if stamp is not None:
            try:
                answer = query(self.table.contents, a, b)
                if stamp is self.lock.stamp:
                    return answer
            except TORN:
                if stamp is self.lock.stamp:
                    raise
        return _NO_ANSWER

    def _ask_when_busy(self, query: Query[T], a: object, b: object) -> T:
        for nap in _NAPS:
            if self.lock.waiters.everyone or self.lock.seat().writes:
                break
            primitives.sleep(nap)
            answer: T = self._try(query, a, b)
            if answer is not _NO_ANSWER:
                return answer
        try:
            return self.locked(partial(ask_present, self.log, self.table, query, a, b), None)
        except Reentered:
            # Without the GIL, an object that another thread let go of is finalised by the thread
            # that made it, at any moment. So a finaliser cannot help being here.
            if _HAS_GIL:
                raise
            return self.version().ask(query, a, b)

    def describe(self, things: str) -> str:
        try:
            self.check_usable()
        except Exception as refusal:
            return str(refusal)
        revision = self.table.revision
        if self.lock.stamp is None:
            return "being written"
        return f"{revision.size} {things}, generation {revision.generation}"

    # Writing

    def writable_table(self) -> Table:
        table = self.table
        table.check_usable()
        if table.read_only is not None:
            raise TypeError(table.read_only)
        return table

    def put(self, key: Key, value: Value) -> None:
        self._in_transaction(None, key, value, True)

    def pop(self, key: Key, default: object) -> Value:
        return self._in_transaction(Transaction.pop, key, default, True)

    def change(self, step: Step[T], wait: bool = True) -> T:
        """Without `wait`, raise Busy rather than wait for the lock."""
        result: T = self._in_transaction(_take_step, step, None, wait)
        return result

    def _in_transaction(
        self, step: Callable[..., Any] | None, a: object, b: object, wait: bool
    ) -> Any:
        """Be a whole write block around `step`, which is None for `put`."""
        lock, table = self.lock, self.writable_table()
        seat = lock.seat()
        if seat.writes and step is None and (block := innermost_block(seat)) is not None:
            block.put_inside(table, a, b)
            return None
        transaction = Transaction(lock, self.log, self.tables, seat, None)
        try:
            if wait:
                lock.acquire_write(transaction, None)
            elif not lock.try_write(transaction):
                lock.sweep()
                raise Busy
            table.check_usable()
            transaction.open()
            result = None
            if step is None:
                transaction.put(table, a, b)
            else:
                result = step(transaction, table, a, b)
            lock.end(transaction)
        except BaseException:
            transaction.failed = True
            lock.end(transaction)
            raise
        return result


class Busy(Exception):
    pass


def _take_step(transaction: Transaction, table: Table, step: Step[T], _nothing: None) -> T:
    return step(transaction, table)


_SIZE: Final[Query[int]] = queries.size
