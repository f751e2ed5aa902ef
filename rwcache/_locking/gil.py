"""When a thread offers the GIL to other threads. This is the whole of that policy.

A writer must win the GIL before it can even ask for the lock. CPython takes the GIL from a busy
thread only every 5 ms, and gives it to any of those that wait, so beside a few busy readers that
can take 100 ms. A busy reader therefore offers it once a millisecond, between two reads. It holds
nothing then, so the writer finds the lock free and has no table to copy. An event loop's thread
never offers it, since all its tasks would wait to get it back.

A long loop of compiled code also lets CPython take the GIL, every `STRIDE` steps.
"""

import time
import weakref
from typing import Final

from rwcache._locking import primitives
from rwcache._locking.holds import Seat
from rwcache._locking.tasks import loop_task

STRIDE: Final = 256  # a power of two
_INTERVAL: Final = 0.001
_BUSY: Final = 0.5  # a thread that had the CPU for less of the time has let go of the GIL anyway


def pace(step: int) -> None:
    """For each step of a loop that may be long."""
    if step & (STRIDE - 1) == STRIDE - 1:
        primitives.let_others_run()


class GilPolicy:
    def __init__(self, enabled: bool) -> None:
        self.enabled: Final = enabled
        self.active = False  # until a second thread uses the lock
        self._first: weakref.ref[Seat] | None = None

    def welcome(self, seat: Seat) -> None:
        if self._first is None or self._first() is None:
            self._first = weakref.ref(seat)
        elif self.enabled and primitives.has_gil() and not primitives.is_patched():
            self.active = True

    def step_back(self) -> bool:
        """For a writer that has met readers. Return whether they have had a chance to finish.

        Mostly they just lack the GIL. If the writer queued, all readers would queue behind it,
        and it would meet them there the next time, for as long as the load lasts.
        """
        if not self.active or loop_task() is not None:
            return False
        primitives.sleep(0)
        return True

    def offer(self, seat: Seat) -> None:
        elapsed = primitives.now() - seat.looked_at
        if elapsed >= _INTERVAL:
            if time.thread_time() - seat.cpu_time > _BUSY * elapsed and not seat.writes:
                self.step_back()
            seat.looked_at, seat.cpu_time = primitives.now(), time.thread_time()
