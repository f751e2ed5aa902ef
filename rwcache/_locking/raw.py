"""Exclusion: who may read, who may write, and who has to wait.

A reader puts its hold in `readers` and then looks at `stamp`. A writer sets `stamp` to None and
then looks at `readers`. Each announces itself before it looks for the other, so at least one of
them sees the other and waits. I1 to I6 are the invariants of docs/architecture.md.
"""

import contextlib
import operator
import threading

from rwcache._locking import fork, primitives
from rwcache._locking.gil import Courtesy
from rwcache._locking.holds import ANY_TASK, Failure, Hold, Seat, current_task, new_seats
from rwcache._locking.primitives import exclusively
from rwcache._locking.statistics import LockStatistics, LockUser, Meter
from rwcache._locking.waiting import Wait, Waiters
from rwcache.errors import LockUpgradeError

_HAS_GIL = primitives.has_gil()
_is_held = operator.attrgetter("held")
_REENTERED = (
    "a signal handler or finaliser used the lock while its thread was acquiring or releasing it"
)


class RawLock:
    """Whether an `acquire_*` returns or raises, its caller owes an `end` of that hold."""

    __slots__ = (
        "__weakref__",
        "courtesy",
        "gate",
        "get_ident",
        "meter",
        "readers",
        "seats",
        "stamp",
        "waiters",
        "written_from",
    )

    def __init__(self, backend: str, warn_after: float | None) -> None:
        # append(), remove() and copy() are atomic, with or without the GIL. A search is not.
        self.readers: list[Hold] = []
        self.gate: list[Seat] = []  # only the first of these threads may write (I1)
        self.stamp: object = object()  # None during a write, and a new object after it (I3)
        self.written_from = 0.0
        self.meter = Meter()
        self.waiters = Waiters(backend, warn_after, self.meter)
        self.courtesy = Courtesy()
        self.seats = new_seats(self.courtesy.welcome)
        self.get_ident = threading.get_ident  # eventlet replaces it when it patches
        fork.register(self._after_fork)

    # Reading

    def acquire_read(self, hold: Hold, timeout: float | None, overtake: bool = False) -> None:
        """With `overtake`, wait only for a write that is under way, and behind nobody."""
        self.sweep()
        if self._nests(hold, self.readers):
            return
        # A writer may be waiting for this thread's reads, so they must not wait for it (I5).
        mine = self.reads_of(hold.seat)
        no_writer = not self.gate and not self.waiters.writers
        if no_writer or mine or overtake or self.waiters.prefers == "readers":
            if hold not in mine:
                self.readers.append(hold)
            if self.stamp is not None or any(map(_is_held, mine)):
                hold.held = True
                return
        wait = self._new_wait(hold, timeout)
        wait.run(lambda: self._wait_to_read(hold, wait))

    def _wait_to_read(self, hold: Hold, wait: Wait) -> bool:
        def announce() -> bool:
            if not wait.until(lambda: not self.gate.copy()):
                return False
            if self.waiters.writers and self.waiters.prefers == "writers":
                return False  # they came while we waited: let the queue decide again
            self.readers.append(hold)
            return True

        announced = hold in self.readers.copy() or wait.in_turn(announce)
        hold.held = announced and wait.until(lambda: self.stamp is not None)
        return hold.held

    def release_read(self, hold: Hold) -> None:
        hold.held = False
        hold.value = None
        with contextlib.suppress(ValueError):
            self.readers.remove(hold)
        if self.waiters.bells and not self.readers:
            self.waiters.wake()

    # Writing

    def acquire_write(self, hold: Hold, timeout: float | None) -> None:
        if threading.get_ident is not self.get_ident:
            raise RuntimeError("this lock was made before threading was patched: patch first")
        seat = hold.seat
        hold.task = current_task()
        if not seat.writes and self._write_at_once(hold):
            return
        self.sweep()
        if self._nests(hold, seat.writes):
            return
        if self.reads_of(seat):
            raise upgrade_error()
        only_readers = not self.gate and not self.waiters.writers
        if (
            only_readers
            and timeout != 0
            and self.courtesy.step_back()
            and self._write_at_once(hold)
        ):
            return
        wait = self._new_wait(hold, timeout)
        wait.run(lambda: wait.in_turn(lambda: self._write_in_turn(hold, wait)))

    def _write_at_once(self, hold: Hold) -> bool:
        if not self.try_write(hold):
            self.release_write(hold)  # the gate must be free for those ahead of us in the queue
        return hold.held

    def try_write(self, hold: Hold) -> bool:
        """Go as far as is possible without waiting. Even after a False, `hold` must be released."""
        waiters, seat = self.waiters, hold.seat
        if waiters.writers or waiters.readers:
            return False
        seat.writes.append(hold)  # first, so that a seat at the gate always leads to a hold
        self.gate.append(seat)
        return self.gate[0] is seat and self._shut_out_readers(hold)

    def _write_in_turn(self, hold: Hold, wait: Wait) -> bool:
        seat = hold.seat
        seat.writes.append(hold)
        self.gate.append(seat)
        if not wait.until(lambda: self.gate.copy()[0] is seat):
            return False
        start = primitives.now()
        admitted = wait.until(lambda: not self.readers.copy() and self._shut_out_readers(hold))
        wait.on_readers += primitives.now() - start
        return admitted

    def _shut_out_readers(self, hold: Hold) -> bool:
        if self.readers:
            return False
        self.stamp = None
        # Without the GIL, copy() takes the list's mutex, which orders it after a reader's entry.
        if self.readers if _HAS_GIL else self.readers.copy():
            self.stamp = object()
            self.waiters.wake()  # a reader may have seen the None
            return False
        self.written_from = primitives.now()
        hold.held = True
        return True

    def release_write(self, hold: Hold) -> list[object] | None:
        """Safe to repeat. Return the garbage, for the caller to drop when it holds no mutex."""
        seat = hold.seat
        writes = seat.writes
        was_held, hold.held = hold.held, False
        if hold not in writes:
            return None
        if len(writes) > 1:
            writes.remove(hold)
            if writes:
                return None
            writes.append(hold)  # a finaliser has just ended the others, so this is the last
        if was_held:
            meter, seconds = self.meter, primitives.now() - self.written_from
            meter.total_write += seconds
            if seconds > meter.longest_write:
                meter.longest_write = seconds
            self.stamp = []  # any new object will do, and this is the cheapest
            self.gate.remove(seat)
        elif seat in (gate := self.gate.copy()):  # it never got in, or a release was cut short
            if gate[0] is seat and self.stamp is None:
                self.stamp = object()
            self.gate.remove(seat)
        del writes[0]
        garbage = None
        if seat.garbage:
            garbage, seat.garbage = seat.garbage, []
        if self.waiters.bells:
            self.waiters.wake()
        return garbage

    def _nests(self, hold: Hold, holds: list[Hold]) -> bool:
        """If the thread is writing, add the hold inside that write."""
        if not hold.seat.writes:
            return False
        return exclusively(hold.seat.mutex, self._nest, hold, holds)

    def _nest(self, hold: Hold, holds: list[Hold]) -> bool:
        seat = hold.seat
        if not seat.writes:  # another thread has just ended it
            return False
        outer = seat.writes[0]
        if outer.task is not ANY_TASK and outer.task is not current_task():
            raise RuntimeError(
                "another asyncio task or greenlet on this thread holds the write lock: "
                "do not await or switch inside write()"
            )
        listed = hold in holds.copy()
        if not outer.held:
            raise RuntimeError(_REENTERED)
        if not listed:
            holds.append(hold)
        hold.held = True
        return True

    # Ending

    def end(self, hold: Hold, failure: Failure | None = None) -> None:
        """End a hold in any state, from any thread. If this raises, the hold has failed (I6)."""
        if failure is not None and hold.failure is None:
            hold.retired, hold.failure = True, failure
        try:
            if hold.write:
                exclusively(hold.seat.mutex, self._end_write, hold)
            else:
                self.release_read(hold)
        except BaseException:
            if hold.failure is None:
                hold.retired, hold.failure = True, BaseException
                self.end(hold)
            raise

    def _end_write(self, hold: Hold) -> list[object] | None:
        if hold.on_end is not None:
            if hold.failure is None and len(hold.seat.writes) > 1:
                self.sweep()  # a block inside this one must not look as if it were still open
            hold.on_end(hold.failure)
            hold.on_end = None
        garbage = self.release_write(hold)
        hold.task = ANY_TASK
        return garbage

    def sweep(self) -> None:
        """End the abandoned holds. Every thread does so before it waits, and while it waits."""
        for writer in (*self.gate.copy(), self.seats.seat):
            for hold in reversed(writer.writes.copy()):
                if hold.is_abandoned(writer.writes):
                    self.end(hold)
        for hold in self.readers.copy():
            if hold.is_abandoned(self.readers):
                self.end(hold)

    # Looking on

    def reads_of(self, seat: Seat) -> list[Hold]:
        return [hold for hold in self.readers.copy() if hold.seat is seat]

    def is_reading(self) -> bool:
        seat = self.seats.seat
        return seat in [hold.seat for hold in _live(self.readers)]

    def is_writing(self) -> bool:
        return bool(_live(self.seats.seat.writes))

    def statistics(self) -> LockStatistics:
        writers = [seat for seat in self.gate.copy() if _live(seat.writes)]
        readers = {hold.seat for hold in _live(self.readers)}
        holders = [LockUser(seat.name, "write") for seat in writers]
        holders = holders or sorted(LockUser(seat.name, "read") for seat in readers)
        return self.meter.read(holders, self.waiters.users())

    def _new_wait(self, hold: Hold, timeout: float | None) -> Wait:
        if self.waiters.includes(hold.seat):
            raise RuntimeError(_REENTERED)
        return Wait(self.waiters, hold, timeout, self.sweep, self.statistics)

    def _after_fork(self) -> None:
        """Only the forking thread lives on, so the holds of all others are abandoned."""
        survivor = self.seats.seat
        survivor.mutex = primitives.new_mutex()
        writes = (hold for seat in self.gate for hold in seat.writes)
        for hold in (*self.readers, *writes):
            if hold.seat is not survivor:
                hold.seat.mutex = primitives.new_mutex()
                hold.retired, hold.failure = True, BaseException
        self.meter.reset_mutex()
        self.waiters.forget_all()


def _live(holds: list[Hold]) -> list[Hold]:
    return [hold for hold in holds.copy() if hold.held and not hold.is_abandoned(holds)]


def upgrade_error() -> LockUpgradeError:
    hint = ", or another task or greenlet is suspended inside read()" if current_task() else ""
    return LockUpgradeError(f"cannot write while this thread is reading: leave read() first{hint}")
