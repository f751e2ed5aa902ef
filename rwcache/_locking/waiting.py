"""The threads that have to wait for a lock, and the course of one such wait."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Final

from rwcache._locking import primitives
from rwcache._locking.atomic import discard, exclusively
from rwcache._locking.holds import Hold
from rwcache._locking.primitives import Bell
from rwcache._locking.statistics import LockUser, Meter
from rwcache._locking.turns import Closed, Leave, Queue, Visitor
from rwcache.errors import LockTimeout

if TYPE_CHECKING:
    from rwcache._locking.raw import RawLock

LOG = logging.getLogger("rwcache.lock")

# An abandoned hold rings no bell, so the thread that has waited longest looks for one this often.
SWEEP_INTERVAL = 0.05
_OTHERS_LOOK_EVERY: Final = 100  # such intervals, in case they were not told that they are first
_FRAMES_NEEDED: Final = 20


class Waiters:
    def __init__(self, queue: Queue, warn_after: float | None) -> None:
        self.queue = queue
        self.warn_after: Final = warn_after
        self.meter: Final = Meter()
        # For records that a thread updates while it holds the lock: the meter, and the backlogs
        # of watches. So whoever has this mutex must not wait for the lock.
        self.records_mutex = primitives.new_mutex()
        self.everyone: list[Wait] = []  # in order of arrival
        self.writers: list[Wait] = []
        self.bells: list[Bell] = []  # of those who wait for holds to end, not for a turn
        # The library is locked for as long as a write lasts, so that it sees all who then wait.
        self.kept_turns: list[tuple[Queue, Leave]] = []

    def wake(self) -> None:
        for bell in self.bells.copy():
            bell.ring()

    def end_kept_turns(self) -> None:
        for queue, leave in self.kept_turns.copy():
            self.end_kept_turn(queue, leave)

    def end_kept_turn(self, queue: Queue, leave: Leave) -> None:
        try:
            if discard(self.kept_turns, (queue, leave)):  # only one thread can, so it ends once
                queue.leave(leave)
        except BaseException:
            queue.closed = True  # needs no stack, unlike the call
            queue.close()
            raise

    def users(self, most: int) -> list[LockUser]:
        holds = [wait.hold for wait in self.everyone[:most]]
        writers = [LockUser(hold.seat.name, "write") for hold in holds if hold.write]
        return writers + [LockUser(hold.seat.name, "read") for hold in holds if not hold.write]

    def after_fork(self, was_in_use: bool) -> None:
        if was_in_use or self.everyone or self.kept_turns:
            self.queue = self.queue.successor()
        self.everyone, self.writers, self.bells, self.kept_turns = [], [], [], []
        self.records_mutex = primitives.new_mutex()


class Wait:
    """Every blocking call of one acquisition, under one deadline."""

    def __init__(self, lock: RawLock, hold: Hold, timeout: float | None) -> None:
        self.hold: Final = hold
        self.bell: Final = Bell()
        self.on_readers = 0.0  # seconds
        self._lock, self._waiters, self._timeout = lock, lock.waiters, timeout
        self._start = primitives.now()
        self._deadline = primitives.deadline_for(timeout)
        self._warn_at = primitives.deadline_for(lock.waiters.warn_after)
        self._sweep_at = self._start + SWEEP_INTERVAL
        self._interrupt: BaseException | None = None

    def run(self, acquire: Callable[[], bool]) -> None:
        """Be listed as a waiter for the length of `acquire`. Raise LockTimeout if it gives up."""
        primitives.need_frames(_FRAMES_NEEDED)  # others will depend on our leaving the queue
        waiters, seat = self._waiters, self.hold.seat
        timed_out = False
        try:
            seat.is_waiting = True
            waiters.everyone.append(self)
            if self.hold.write:
                waiters.writers.append(self)
            timed_out = not acquire()
        finally:
            seat.is_waiting, self._interrupt = False, None
            try:
                self._unlist()
            except BaseException:
                self._unlist()
                raise
            waited, count = primitives.now() - self._start, waiters.meter.count_wait
            exclusively(waiters.records_mutex, count, waited, self.on_readers, timed_out)
        if timed_out:
            mode = "write" if self.hold.write else "read"
            raise LockTimeout(f"no {mode} lock within {self._timeout:g} s: {self._lock.describe()}")

    def _unlist(self) -> None:
        waiters = self._waiters
        if self.hold.write:
            discard(waiters.writers, self)
        discard(waiters.bells, self.bell)
        discard(waiters.everyone, self)
        for first in waiters.everyone[:1]:
            first.bell.ring()  # it is the one that sweeps now

    def until(self, ready: Callable[[], bool]) -> bool:
        """Ask `ready` each time that the lock's state changes. Return False at the deadline."""
        if ready():
            return True
        self._waiters.bells.append(self.bell)  # before the next look, so nothing is missed (I4)
        while not (done := ready()) and self._sleep():
            pass
        discard(self._waiters.bells, self.bell)
        return done

    def in_turn(self, act: Callable[[], bool]) -> bool:
        """Queue, and return `act()` once it is our turn. Return False at the deadline."""
        while True:
            queue = self._waiters.queue
            if queue.closed:
                queue = self._waiters.queue = queue.successor()
            try:
                done = self._take_turn(queue, act)
            except Closed:
                done = None
            if self._interrupt is not None:
                raise self._interrupt
            if done is not None:
                return done

    def _take_turn(self, queue: Queue, act: Callable[[], bool]) -> bool:
        done = intact = False
        try:
            self._stand_in_for_writer(queue)
            leave = queue.enter(self.hold.write, Visitor(self.bell, self._sleep_in_queue))
            if leave is not None:
                try:
                    done = act()
                finally:
                    if done and self.hold.write:
                        self._waiters.kept_turns.append((queue, leave))
                    else:
                        queue.leave(leave)
                    intact = True
            intact = True
        finally:
            if not intact:
                queue.close()
        return done

    def _stand_in_for_writer(self, queue: Queue) -> None:
        """A writer that found the lock free has not told the library. Take a turn on its behalf."""
        if self._lock.is_being_written() and not self._waiters.kept_turns:
            leave = queue.enter(True, Visitor(self.bell))
            if leave is not None:
                self._waiters.kept_turns.append((queue, leave))
                if not self._lock.is_being_written():  # so the writer may have missed it
                    self._waiters.end_kept_turn(queue, leave)

    def _sleep_in_queue(self) -> bool:
        """Pass an exception off as a timeout, which is all that the libraries can roll back."""
        try:
            return self._sleep()
        except BaseException as interrupt:
            self._interrupt = interrupt
            return False

    def _sleep(self) -> bool:
        """Wait for the bell, or for a chore. Return False at the deadline."""
        now = primitives.now()
        is_first = self._waiters.everyone[:1] == [self]
        if now >= self._deadline:
            return False
        if now >= self._warn_at:
            self._warn_at = math.inf
            who, users = "writer" if self.hold.write else "reader", self._lock.describe()
            LOG.warning("A %s has waited %.1f s for the lock: %s", who, now - self._start, users)
        elif is_first and now >= self._sweep_at:
            self._sweep_at = now + SWEEP_INTERVAL
            self._lock.look_after_waiters()
        else:
            look_at = self._sweep_at if is_first else now + _OTHERS_LOOK_EVERY * SWEEP_INTERVAL
            self.bell.wait(min(self._deadline, min(self._warn_at, look_at)) - now)
        return True
