"""The threads that have to wait for a lock, and the course of one such wait."""

import logging
import math
from collections.abc import Callable

from rwcache._locking import primitives
from rwcache._locking.holds import Hold, Seat
from rwcache._locking.primitives import Bell
from rwcache._locking.queues import BACKENDS
from rwcache._locking.statistics import LockStatistics, LockUser, Meter, describe
from rwcache._locking.turns import Closed
from rwcache.errors import LockTimeout

LOG = logging.getLogger("rwcache.lock")

# An abandoned hold rings no bell, so a thread whose turn it is looks for one this often.
SWEEP_INTERVAL = 0.05
_FRAMES_NEEDED = 16


class Waiters:
    __slots__ = ("bells", "meter", "prefers", "queue", "readers", "warn_after", "writers")

    def __init__(self, backend: str, warn_after: float | None, meter: Meter) -> None:
        self.readers: dict[Seat, None] = {}
        self.writers: dict[Seat, None] = {}
        self.bells: dict[Bell, None] = {}  # of those who wait for holds to end, not for a turn
        self.queue = BACKENDS[backend]()
        self.prefers = self.queue.prefers
        self.warn_after = warn_after
        self.meter = meter

    def wake(self) -> None:
        for bell in self.bells.copy():
            bell.ring()

    def includes(self, seat: Seat) -> bool:
        return seat in self.readers or seat in self.writers

    def users(self) -> list[LockUser]:
        writers = [LockUser(seat.name, "write") for seat in self.writers.copy()]
        return writers + [LockUser(seat.name, "read") for seat in self.readers.copy()]

    def forget_all(self) -> None:
        self.queue = self.queue.successor()
        for members in (self.readers, self.writers, self.bells):
            members.clear()


class Wait:
    """Every blocking call of one acquisition, under one deadline."""

    def __init__(
        self,
        waiters: Waiters,
        hold: Hold,
        timeout: float | None,
        sweep: Callable[[], None],
        statistics: Callable[[], LockStatistics],
    ) -> None:
        self.on_readers = 0.0  # seconds
        self._waiters, self._hold, self._timeout = waiters, hold, timeout
        self._sweep, self._statistics = sweep, statistics
        self._start = primitives.now()
        self._deadline = primitives.deadline_for(timeout)
        self._warn_at = primitives.deadline_for(waiters.warn_after if hold.write else None)
        self._interrupt: BaseException | None = None

    def run(self, acquire: Callable[[], bool]) -> None:
        """Be listed as a waiter for the length of `acquire`. Raise LockTimeout if it gives up."""
        _need_frames(_FRAMES_NEEDED)
        waiters, hold = self._waiters, self._hold
        listed = waiters.writers if hold.write else waiters.readers
        timed_out = False
        try:
            listed[hold.seat] = None
            timed_out = not acquire()
        finally:
            listed.pop(hold.seat, None)
            self._interrupt = None
            waiters.meter.count_wait(primitives.now() - self._start, self.on_readers, timed_out)
        if timed_out:
            mode, users = "write" if hold.write else "read", describe(self._statistics())
            raise LockTimeout(f"no {mode} lock within {self._timeout:g} s: {users}")

    def until(self, ready: Callable[[], bool]) -> bool:
        """Ask `ready` each time that the lock's state changes. Return False at the deadline."""
        if ready():
            return True
        bell, bells = Bell(), self._waiters.bells
        try:
            bells[bell] = None  # before the next look, so that no change falls between (I4)
            return self._ask_until(ready, bell)
        finally:
            bells.pop(bell, None)

    def _ask_until(self, ready: Callable[[], bool], bell: Bell) -> bool:
        # Not inside the `try` above: 3.12 and 3.13 can leave the jump back of a loop outside it.
        while not ready():
            if primitives.now() >= self._deadline:
                return False
            if not self._sleep(bell, SWEEP_INTERVAL):
                self._sweep()
        return True

    def in_turn(self, act: Callable[[], bool]) -> bool:
        """Queue, and call `act` when it is our turn, until it succeeds or the deadline passes."""
        while not self._take_turn(act):
            if self._interrupt is not None:
                raise self._interrupt
            if primitives.now() >= self._deadline:
                return False
            # The writer that we gave way to may have yet to reach the queue. Then nothing in there
            # blocks us, and a green thread would never let it run.
            primitives.sleep(0)
        return True

    def _take_turn(self, act: Callable[[], bool]) -> bool:
        queue = self._waiters.queue
        if queue.closed:
            queue = self._waiters.queue = queue.successor()
        done = intact = False
        try:
            leave = queue.enter(self._hold.write, self._sleep_in_queue)
            if leave is not None:
                try:
                    done = act()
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
        return done

    def _sleep_in_queue(self, bell: Bell) -> bool:
        """Pass an exception off as a timeout, which is all that the libraries can roll back."""
        try:
            return self._sleep(bell, math.inf)
        except BaseException as interrupt:
            self._interrupt = interrupt
            return False

    def _sleep(self, bell: Bell, longest: float) -> bool:
        end = min(self._deadline, primitives.now() + longest)
        if self._warn_at <= end and self._warn_at != math.inf:
            if bell.wait(self._warn_at - primitives.now()):
                return True
            self._warn_at = math.inf
            waited, users = primitives.now() - self._start, describe(self._statistics())
            LOG.warning("A writer has waited %.1f s for the lock: %s", waited, users)
        return bell.wait(end - primitives.now())


def _need_frames(count: int) -> None:
    """Raise RecursionError now, rather than when the others depend on our leaving the queue."""
    if count:
        _need_frames(count - 1)
