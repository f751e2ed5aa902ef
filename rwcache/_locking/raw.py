"""Exclusion: who may read, who may write, and who has to wait.

A reader puts its hold in `readers` and then looks at `stamp`. A writer sets `stamp` to None and
then looks at `readers`. Each announces itself before it looks for the other, so at least one of
them sees the other and waits. I1 to I6 are the invariants of docs/architecture.md.
"""

import sys
import threading
from collections.abc import Sequence
from functools import partial
from typing import Any, Final

from rwcache._locking import fork, primitives
from rwcache._locking.atomic import discard, exclusively, renewed
from rwcache._locking.gil import GilPolicy
from rwcache._locking.holds import ANY_TASK, Hold, Seat
from rwcache._locking.primitives import Reentered
from rwcache._locking.queues import BACKENDS
from rwcache._locking.statistics import MOST_NAMED, LockStatistics, LockUser, describe
from rwcache._locking.tasks import current_task
from rwcache._locking.waiting import Wait, Waiters
from rwcache._mypyc import mypyc_attr
from rwcache.errors import LockUpgradeError

_HAS_GIL: Final = primitives.has_gil()
_THREADING: Final[dict[str, object]] = vars(threading)
_REENTERED: Final = (
    "a signal handler or finaliser used the lock while its thread was in the lock's own code"
)


@mypyc_attr(weakrefs=True)
class RawLock:
    """Whether an `acquire_*` returns or raises, its caller owes an `end` of that hold."""

    def __init__(self, backend: str, warn_after: float | None, yield_gil: bool) -> None:
        # append(), remove() and copy() are atomic, with or without the GIL. A search is not.
        self.readers: list[Hold] = []
        self.gate: list[Seat] = []  # only the first of these threads may write (I1)
        self.stamp: object = []  # None during a write, and a new object after it (I3)
        self.waiters: Final = Waiters(BACKENDS[backend](), warn_after)
        self.gil: Final = GilPolicy(yield_gil)
        # Readers do not stay in the library, so it cannot know that they may be joined.
        self._readers_join: Final = backend == "read"
        self._local: Final[Any] = threading.local()
        self._get_ident: Final[Any] = threading.get_ident  # patching replaces both of these
        self._is_used = False
        self._clock: Final = primitives.real_clock()
        self._written_from = 0.0
        self._total_write = 0.0
        self._longest_write = 0.0

    def seat(self) -> Seat:
        """The calling thread's."""
        try:
            state: dict[str, Seat] = self._local.__dict__  # quicker than one of its attributes
            return state["seat"]
        except KeyError:
            return self._new_seat()

    def _new_seat(self) -> Seat:
        if not self._is_used:  # so a lock that nobody has used costs a fork nothing
            fork.register(self._after_fork)
            self._is_used = True
        new = Seat(primitives.thread_name(), self._get_ident())
        seat: Seat = vars(self._local).setdefault("seat", new)
        self.gil.welcome(seat)
        return seat

    def is_mine(self, seat: Seat) -> bool:
        """Quicker than `seat()`, but a thread may also pass for a dead one whose id it has."""
        ident: int = self._get_ident()
        return seat.ident == ident

    # Reading

    def acquire_read(self, hold: Hold, timeout: float | None, overtake: bool) -> None:
        """With `overtake`, wait only for a write that is under way, and behind nobody."""
        if not self.gate and not self.waiters.writers:
            self._announce(hold)
            if self.stamp is not None:
                hold.held = True
                return
        self._read_when_busy(hold, timeout, overtake)

    def _announce(self, hold: Hold) -> None:
        hold.seat.reads_begun += 1
        self.readers.append(hold)

    def reads_of(self, seat: Seat) -> list[Hold]:
        if seat.reads_begun == seat.reads_ended:
            return []
        return [hold for hold in self.readers.copy() if hold.seat is seat]

    def _read_when_busy(self, hold: Hold, timeout: float | None, overtake: bool) -> None:
        self.sweep()
        if self._nests(hold):
            return
        # A writer may be waiting for this thread's reads, so they must not wait for it (I5).
        mine = self.reads_of(hold.seat)
        skips_queue = bool(mine) or overtake or (self._readers_join and self.stamp is not None)
        if skips_queue:
            if hold not in mine:
                self._announce(hold)
            if self.stamp is not None or any(other.held for other in mine):
                hold.held = True
                return
        wait = self._new_wait(hold, timeout)
        wait.run(partial(self._wait_to_read, wait, skips_queue))

    def _wait_to_read(self, wait: Wait, skips_queue: bool) -> bool:
        if skips_queue or wait.in_turn(partial(self._announce_in_turn, wait)):
            wait.hold.held = wait.until(self._has_stamp)
        return wait.hold.held

    def _announce_in_turn(self, wait: Wait) -> bool:
        if is_free := wait.until(partial(self._is_at_gate, None)):
            self._announce(wait.hold)
        return is_free

    def _has_stamp(self) -> bool:
        return self.stamp is not None

    def _is_at_gate(self, seat: Seat | None) -> bool:
        """Whether that seat has the gate, or for None, whether it is free."""
        return next(iter(self.gate.copy()), None) is seat

    def _release_read(self, hold: Hold) -> None:
        hold.held = False
        hold.finish()
        if discard(self.readers, hold):  # it may not have got that far, or have been ended already
            hold.seat.reads_ended += 1  # if two threads race here, the count is only too low
        hold.exit = None
        if self.waiters.bells and not self.readers:
            self.waiters.wake()

    # Writing

    def acquire_write(self, hold: Hold, timeout: float | None) -> None:
        if hold.entrance is not None:
            hold.task = current_task()
        if not self.try_write(hold):
            self._write_when_busy(hold, timeout)

    def try_write(self, hold: Hold) -> bool:
        """Take the lock if it is free and nobody waits."""
        if _THREADING["get_ident"] is not self._get_ident:
            raise RuntimeError("this lock was made before threading was patched: patch first")
        seat = hold.seat
        if seat.writes or self.waiters.everyone:
            return False
        seat.writes = (hold,)  # first, so that a seat at the gate always leads to a hold
        self.gate.append(seat)
        if self.gate[0] is seat and self._shut_out_readers(hold):
            return True
        self._release_write(hold)  # the gate must be free for those ahead of us in the queue
        return False

    def _write_when_busy(self, hold: Hold, timeout: float | None) -> None:
        self.sweep()
        seat = hold.seat
        if self._nests(hold):
            return
        if self.reads_of(seat):
            raise upgrade_error()
        only_readers = not self.gate and not self.waiters.writers
        if only_readers and timeout != 0 and self.gil.step_back() and self.try_write(hold):
            return
        wait = self._new_wait(hold, timeout)
        wait.run(partial(wait.in_turn, partial(self._write_in_turn, wait)))

    def _write_in_turn(self, wait: Wait) -> bool:
        hold = wait.hold
        hold.seat.writes = (hold,)
        self.gate.append(hold.seat)
        if not wait.until(partial(self._is_at_gate, hold.seat)):
            return False
        start = primitives.now()
        admitted = wait.until(partial(self._write_after_readers, hold))
        wait.on_readers += primitives.now() - start
        return admitted

    def _write_after_readers(self, hold: Hold) -> bool:
        return not self.readers.copy() and self._shut_out_readers(hold)

    def _shut_out_readers(self, hold: Hold) -> bool:
        if self.readers:
            return False
        self.stamp = None
        # Without the GIL, copy() takes the list's mutex, which orders it after a reader's entry.
        if self.readers if _HAS_GIL else self.readers.copy():
            self.stamp = []
            self.waiters.wake()  # a reader may have seen the None
            return False
        self._written_from = self._clock()
        hold.held, hold.alone = True, hold.entrance is None
        return True

    def _release_write(self, hold: Hold) -> object:
        """Safe to repeat. Return the garbage, for the caller to drop when it holds no mutex."""
        seat, waiters = hold.seat, self.waiters
        was_held, hold.held = hold.held, False
        if seat.remove_inner_write(hold):
            return None
        if was_held:
            seconds = self._clock() - self._written_from
            self._total_write += seconds
            if seconds > self._longest_write:
                self._longest_write = seconds
        # If it is not held, then it never got in, or an earlier release was cut short.
        if was_held or self.gate[:1] == [seat]:
            if self.stamp is None:
                self.stamp = self._total_write + 1.0  # any new object will do, and this is cheap
            if waiters.kept_turns:
                waiters.end_kept_turns()
        discard(self.gate, seat)
        garbage: object = None
        if seat.garbage:
            garbage, seat.garbage = seat.garbage, []
        seat.writes = ()
        if waiters.bells:
            waiters.wake()
        return garbage

    def _nests(self, hold: Hold) -> bool:
        """If the thread is writing, add the hold inside that write."""
        return bool(hold.seat.writes) and exclusively(hold.seat.mutex, self._nest, hold)

    def _nest(self, hold: Hold) -> bool:
        seat = hold.seat
        if not (writes := seat.writes):  # another thread has just ended it
            return False
        outer = writes[0]
        if outer.task is not ANY_TASK and outer.task is not current_task():
            raise RuntimeError(
                "another asyncio task, trio task or greenlet on this thread holds the write lock: "
                "do not await or switch inside write()"
            )
        if not outer.held:
            raise Reentered(_REENTERED)
        if hold.write:
            hold.task = outer.task
            seat.add_write(hold)
        elif hold not in self.reads_of(seat):
            self._announce(hold)
        hold.held = bool(seat.writes)  # a finaliser may have ended the write before we were listed
        return hold.held

    # Ending

    def end(self, hold: Hold) -> object:
        """End a hold in any state, from any thread. If this raises, the hold has failed (I6).

        The result is garbage. It is handed back so that its finalisers run outside the lock.
        """
        try:
            if not hold.write:
                self._release_read(hold)
                return None
            if hold.alone and not hold.failed:
                return self._end_write(hold)
            return exclusively(hold.seat.mutex, self._end_write, hold)
        except BaseException:
            if not hold.failed:
                hold.failed = True
                self.end(hold)
            raise

    def _end_write(self, hold: Hold) -> object:
        seat = hold.seat
        if len(seat.writes) > 1 and not hold.failed:
            self.sweep()  # a block inside this one must not look as if it were still open
        garbage = hold.finish()
        if garbage is not None and (len(seat.writes) > 1 or seat.garbage):
            seat.garbage.append(garbage)
        earlier_garbage = self._release_write(hold)
        if hold.entrance is not None:
            hold.exit, hold.task = None, ANY_TASK
        return garbage if earlier_garbage is None else earlier_garbage

    def sweep(self) -> None:
        """End the abandoned holds. A thread does so before it waits, and while it waits."""
        seat = self.seat()
        for writer in [*self.gate.copy(), seat]:
            self._end_abandoned(writer.writes)
        self._end_abandoned(self.reads_of(seat))
        if not self.waiters.everyone:  # or else the first of them sees to it
            self._end_abandoned(self.readers.copy())

    def _end_abandoned(self, holds: Sequence[Hold]) -> None:
        for hold in reversed(holds):
            if hold.is_abandoned():
                self.end(hold)

    def look_after_waiters(self) -> None:
        self.sweep()
        if self.stamp is not None:
            self._end_abandoned(self.readers.copy())
            self.waiters.wake()  # an exception may have come between a release and its rings

    # Looking on

    def is_being_written(self) -> bool:
        """For a second look: the compiler assumes that an attribute is still as it was."""
        return self.stamp is None

    def is_reading(self) -> bool:
        return _any_live(self.reads_of(self.seat()))

    def is_writing(self) -> bool:
        return _any_live(self.seat().writes)

    def statistics(self) -> LockStatistics:
        users = self._holders(sys.maxsize), self.waiters.users(sys.maxsize)
        return self.waiters.meter.read(*users, self._total_write, self._longest_write)

    def describe(self) -> str:
        return describe(self._holders(MOST_NAMED + 1), self.waiters.users(MOST_NAMED + 1))

    def _holders(self, most: int) -> list[LockUser]:
        for writer in self.gate.copy():
            if _any_live(writer.writes):
                return [LockUser(writer.name, "write")]
        seats = {hold.seat for hold in self.readers[:most] if hold.held and not hold.is_abandoned()}
        return sorted([LockUser(seat.name, "read") for seat in seats])

    def _new_wait(self, hold: Hold, timeout: float | None) -> Wait:
        if hold.seat.is_waiting or primitives.is_mine(self.waiters.records_mutex):
            raise Reentered(_REENTERED)
        return Wait(self, hold, timeout)

    def _after_fork(self) -> None:
        """Only the forking thread lives on, so the holds of all others are abandoned."""
        survivor: Seat | None = getattr(self._local, "seat", None)
        self.readers, self.gate = renewed(self.readers), renewed(self.gate)
        for seat in {*[hold.seat for hold in self.readers], *self.gate, survivor}:
            if seat is not None:
                seat.renew_mutex()
        for hold in self.readers + [hold for seat in self.gate for hold in seat.writes]:
            if hold.seat is not survivor:
                hold.orphan()
        self.waiters.after_fork(bool(self.gate))


def _any_live(holds: Sequence[Hold]) -> bool:
    return any(hold.held and not hold.is_abandoned() for hold in holds)


def upgrade_error() -> LockUpgradeError:
    hint = ", or another task or greenlet is suspended inside read()" if current_task() else ""
    return LockUpgradeError(f"cannot write while this thread is reading: leave read() first{hint}")
