"""RWLock: who may read, who may write, and who has to queue.

A writer takes the gate, names itself owner and then unseats every reader in the table. A reader
takes its own hold, enters the table and then looks for an owner. Each announces itself before it
looks for the other, so at least one of them backs off.

The order of statements matters for exceptions from signal handlers: see `_guards`.
"""

from __future__ import annotations

import contextlib
import logging
import math
import sys
import threading
import time
import weakref
from typing import Any

from rwcache._locking import fork, primitives
from rwcache._locking.guards import Block, Guard, ReadGuard, check_timeout
from rwcache._locking.queues import BACKENDS, Closed, Sleep
from rwcache._locking.seat import Seat, current_task, new_seats
from rwcache._locking.statistics import LockStatistics, LockUser, Meter
from rwcache._locking.waiting import Wait
from rwcache.errors import LockTimeout, LockUpgradeError

LOG = logging.getLogger("rwcache.lock")

# A thread that has just written will probably write again, and must first win the GIL from the
# busy readers. So for a while after a write, readers offer the GIL at short intervals.
_QUIET_SPELL = 0.05
_OFFER_INTERVAL = 0.001

_REENTERED = (
    "a signal handler or finaliser used the lock while its thread was acquiring or releasing it"
)


class RWLock:
    """A re-entrant reader/writer lock with timeouts.

    `backend` decides the order of waiting threads: "fair", "write" and "read" come from
    readerwriterlock, "oslo" from oslo.concurrency. A writer that has waited `warn_after`
    seconds logs who holds the lock; None turns that off.
    """

    def __init__(self, backend: str = "fair", *, warn_after: float | None = 5.0) -> None:
        if backend not in BACKENDS:
            raise ValueError(f"unknown backend {backend!r}: choose from {', '.join(BACKENDS)}")
        check_timeout(warn_after, "warn_after")
        self._backend = backend
        self._warn_after = warn_after
        self._get_ident = threading.get_ident
        self._offers_gil = (
            getattr(sys, "_is_gil_enabled", lambda: True)() and not primitives.is_patched()
        )

        self._table: set[weakref.ref[Seat]] = set()  # every seat that may be reading
        self._seats = new_seats(self._table)
        self._gate = primitives.new_rlock()
        self._owner: Seat | None = None  # has the gate; may still be waiting for readers
        # None during a write, and a new object after it: lets a cache read without locking.
        self._stamp: object = object()
        seats = self._seats
        self._queue = BACKENDS[backend](lambda ticket: seats.seat.wait.sleep_in_queue(ticket))
        self._waiting_readers: dict[Seat, None] = {}
        self._waiting_writers: dict[Seat, None] = {}

        self._last_writer = 0
        self._written_at = self._offer_at = -math.inf
        self._meter = Meter()

        self._reader = ReadGuard(self, None)
        self._writer: Guard[None] = Guard(self, _WriteBlock, None)
        fork.register(self._after_fork)

    @property
    def backend(self) -> str:
        return self._backend

    def read(self, timeout: float | None = None) -> contextlib.AbstractContextManager[None, None]:
        """Share the lock for a `with` block. Reads nest, also inside a write."""
        return self._reader if timeout is None else ReadGuard(self, timeout)

    def write(self, timeout: float | None = None) -> contextlib.AbstractContextManager[None, None]:
        """Hold the lock alone for a `with` block. Writes nest, but not inside a read."""
        return self._writer if timeout is None else Guard(self, _WriteBlock, timeout)

    def is_reading(self) -> bool:
        """Whether the calling thread holds a read."""
        return bool(self._seats.seat.hold._is_owned())

    def is_writing(self) -> bool:
        """Whether the calling thread holds the write lock."""
        return bool(self._seats.seat.writes)

    def statistics(self) -> LockStatistics:
        """Return who holds and who waits, and how long that has taken. Never blocks."""
        waiters = [LockUser(s.name, "write") for s in self._waiting_writers.copy()]
        waiters += [LockUser(s.name, "read") for s in self._waiting_readers.copy()]
        return self._meter.read(self._holders(), waiters)

    def __repr__(self) -> str:
        return f"<RWLock {self._backend}: {self._describe()}>"

    # Reading

    def _acquire_read(self, seat: Seat, timeout: float | None) -> None:
        """Take one hold, or none if this raises."""
        hold = seat.hold
        if seat.writes and not seat.busy:
            seat.check_task()
            self._table.add(seat.ref)  # the read may outlast the write
            seat.admitted = True
        elif not hold._is_owned() and not seat.busy:
            self._acquire_first_read(seat, timeout)
            return
        elif not (seat.admitted and hold._is_owned()):
            raise RuntimeError(_REENTERED)
        try:
            hold.acquire()
        except BaseException:
            if hold._is_owned():
                hold.release()
            raise

    def _acquire_first_read(self, seat: Seat, timeout: float | None) -> None:
        now = time.monotonic()
        quiet = (
            now - self._written_at > _QUIET_SPELL
            or self._last_writer == seat.ident
            or not self._offers_gil
        )
        if not quiet and now >= self._offer_at and timeout != 0:
            self._offer_at = now + _OFFER_INTERVAL
            if not self._waiting_writers or self._queue.prefers == "readers":
                time.sleep(0)  # a reader that is about to queue gives up the GIL anyway
        try:
            seat.busy = True
            overtakes = not self._waiting_writers or self._queue.prefers == "readers"
            if not (overtakes and self._try_read(seat)):
                self._wait(seat, False, timeout)
            elif quiet:
                seat.fast = True
                if self._owner is not None:  # it may have cleared the flag before we set it
                    seat.fast = False
            seat.busy = False
        except BaseException:
            seat.busy = False
            if seat.hold._is_owned():
                seat.hold.release()
            raise

    def _try_read(self, seat: Seat) -> bool:
        seat.hold.acquire()
        self._table.add(seat.ref)
        if self._owner is None:
            seat.admitted = True
            return True
        seat.hold.release()
        return False

    def _read_in_turn(self, seat: Seat, wait: Wait) -> bool:
        while not self._try_read(seat):
            if not _pass_through(self._gate, wait.sleep):
                return False
            if self._waiting_writers and self._queue.prefers == "writers":
                return False  # they came while we waited: let the backend decide again
        return True

    # Writing

    def _acquire_write(self, seat: Seat, token: object, timeout: float | None) -> None:
        """Whether this returns or raises, the caller owes a `_release_write`."""
        if seat.busy:
            raise RuntimeError(_REENTERED)
        if seat.writes:
            seat.check_task()
            seat.writes.append(token)
            return
        if seat.hold._is_owned():
            raise upgrade_error()
        if threading.get_ident is not self._get_ident:
            raise RuntimeError("this lock was made before threading was patched: patch first")
        seat.busy = True
        seat.writes.append(token)
        if self._waiting_readers or self._waiting_writers or not self._try_write(seat):
            self._wait(seat, True, timeout)
        seat.task = current_task()
        self._written_at = time.monotonic()
        self._stamp = None
        seat.busy = False

    def _release_write(self, seat: Seat, token: object) -> None:
        """Safe to call again after an interruption."""
        writes = seat.writes
        if token not in writes:
            return
        if len(writes) > 1:
            writes.remove(token)
            return
        seat.busy = True
        if self._owner is seat:
            if self._stamp is None:
                now = time.monotonic()
                held, meter = now - self._written_at, self._meter
                meter.total_write += held
                if held > meter.longest_write:
                    meter.longest_write = held
                self._written_at = now
                self._last_writer = seat.ident
                self._stamp = object()
            self._owner = None
        if self._gate._is_owned():
            self._gate.release()
        seat.task = None
        del writes[0]
        seat.busy = False
        if seat.litter:
            seat.litter = []

    def _try_write(self, seat: Seat) -> bool:
        if not self._gate.acquire(False):
            return False
        self._owner = seat
        if not self._table.copy() or self._unseat_readers(None):
            return True
        self._owner = None
        self._gate.release()
        return False

    def _write_in_turn(self, seat: Seat, wait: Wait) -> bool:
        if self._queue.prefers == "readers":
            return _pass_through(self._gate, wait.sleep) and self._try_write(seat)
        if not wait.sleep(self._gate):
            return False
        self._owner = seat
        if self._unseat_readers(wait):
            return True
        self._owner = None
        self._gate.release()
        return False

    def _unseat_readers(self, wait: Wait | None) -> bool:
        readers = self._seated()
        for reader in readers:
            reader.fast = False  # or it could take its hold again before we wake
        for reader in readers:
            try:
                if not (reader.hold.acquire(False) or (wait and wait.sleep_on_reader(reader.hold))):
                    return False
                reader.admitted = reader.fast = False
                self._table.discard(reader.ref)
            finally:
                try:  # noqa: SIM105 - the release must be the first call
                    reader.hold.release()
                except RuntimeError:
                    pass
        return True

    # Waiting

    def _wait(self, seat: Seat, write: bool, timeout: float | None) -> None:
        waiters = self._waiting_writers if write else self._waiting_readers
        wait = seat.wait = Wait(timeout, self._warn_after if write else None, self._warn)
        timed_out = False
        try:
            waiters[seat] = None
            timed_out = not self._take_turns(seat, write, wait)
        finally:
            waiters.pop(seat, None)
            seat.wait = wait.interrupt = None
            self._meter.count_wait(time.monotonic() - wait.start, wait.on_readers, timed_out)
        if timed_out:
            mode = "write" if write else "read"
            raise LockTimeout(f"no {mode} lock within {timeout:g} s: {self._describe()}")

    def _take_turns(self, seat: Seat, write: bool, wait: Wait) -> bool:
        while not self._take_turn(seat, write, wait):
            if wait.interrupt is not None:
                raise wait.interrupt
            if write and self._queue.prefers == "readers":
                for reader in self._seated():  # out of the queue, so as to stop no reader
                    _pass_through(reader.hold, wait.sleep_on_reader)
            if wait.is_over():
                return False
        return True

    def _take_turn(self, seat: Seat, write: bool, wait: Wait) -> bool:
        queue = self._queue
        if queue.closed:
            queue = self._queue = queue.successor()
        acquired = intact = False
        try:
            leave = queue.enter(write)
            if leave is not None:
                try:
                    acquired = (self._write_in_turn if write else self._read_in_turn)(seat, wait)
                finally:
                    try:  # noqa: SIM105 - an interrupt that is on its way out must stay one
                        leave()
                    except Closed:
                        pass
                    intact = True
            intact = True
        except Closed:
            pass
        finally:
            if not intact:
                queue.close()
        return acquired

    # Looking on

    def _seated(self) -> list[Seat]:
        return [seat for ref in self._table.copy() if (seat := ref()) is not None]

    def _holders(self) -> list[LockUser]:
        owner = self._owner
        if owner is not None and self._stamp is None:
            return [LockUser(owner.name, "write")]
        readers = (seat for seat in self._seated() if seat.is_reading())
        return sorted(LockUser(seat.name, "read") for seat in readers)

    def _describe(self) -> str:
        return self.statistics()._describe_users()

    def _warn(self, waited: float) -> None:
        LOG.warning("A writer has waited %.1f s for the lock: %s", waited, self._describe())

    def _is_held_by_caller(self) -> bool:
        seat = self._seats.seat
        return bool(seat.writes or seat.hold._is_owned())

    def _after_fork(self) -> None:
        """Only the forking thread lives on. Forget what the others held or wanted."""
        survivor = self._seats.seat
        for seat in self._seated():
            if seat is not survivor:
                seat.admitted = seat.fast = False
                self._table.discard(seat.ref)
        if not survivor.hold._is_owned():
            survivor.hold._at_fork_reinit()  # a writer may have been unseating it
        if self._owner is not survivor:
            self._owner = None
            self._gate = primitives.new_rlock()
            self._stamp = object()
        self._meter.mutex = primitives.new_rlock()
        self._queue = self._queue.successor()
        self._waiting_readers.clear()
        self._waiting_writers.clear()


class _WriteBlock(Block):
    __slots__ = ()

    def _open(self, lock: RWLock, seat: Seat, timeout: float | None) -> None:
        lock._acquire_write(seat, self, timeout)

    def _close(self, lock: RWLock, seat: Seat, failed: bool) -> None:
        lock._release_write(seat, self)


def _pass_through(lock: Any, sleep: Sleep) -> bool:
    """Wait until an RLock is free, without keeping it."""
    try:
        return sleep(lock)
    finally:
        try:  # noqa: SIM105 - the release must be the first call
            lock.release()
        except RuntimeError:
            pass


def upgrade_error() -> LockUpgradeError:
    hint = ", or another asyncio task awaits inside read()" if current_task() else ""
    return LockUpgradeError(f"cannot write while this thread is reading: leave read() first{hint}")
