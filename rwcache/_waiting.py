"""One thread's wait for the lock, and the figures that waits and holds add up to."""

import dataclasses
import math
import threading
import time
from collections.abc import Callable
from typing import Any, Literal, NamedTuple


class LockUser(NamedTuple):
    """A thread that holds the lock or waits for it."""

    thread: str
    mode: Literal["read", "write"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class LockStatistics:
    """A lock's present users, and totals since it was made. Times are in seconds.

    Every write hold is timed. A read hold counts only for as long as it kept a writer waiting,
    because a look at the clock would slow the uncontended read.
    """

    holders: tuple[LockUser, ...]
    waiters: tuple[LockUser, ...]
    contended: int
    timeouts: int
    total_wait: float
    longest_wait: float
    total_hold: float
    longest_hold: float


class Wait:
    """Every blocking call of one acquisition goes through `sleep`, under one deadline."""

    def __init__(
        self, timeout: float | None, warn_after: float | None, warn: Callable[[float], None]
    ) -> None:
        self.start = time.monotonic()
        self.interrupt: BaseException | None = None
        self._deadline = math.inf if timeout is None else self.start + timeout
        self._warn_at = math.inf if warn_after is None else self.start + warn_after
        self._warn = warn

    def is_over(self) -> bool:
        return time.monotonic() >= self._deadline

    def sleep(self, lock: Any) -> bool:
        """Acquire `lock`, or return False at the deadline."""
        while True:
            left = min(self._deadline, self._warn_at) - time.monotonic()
            if lock.acquire(True, -1 if left >= threading.TIMEOUT_MAX else max(left, 0)):
                return True
            now = time.monotonic()
            if now >= self._warn_at:
                self._warn_at = math.inf
                self._warn(now - self.start)
            if now >= self._deadline:
                return False

    def sleep_in_queue(self, lock: Any) -> bool:
        """Pass an exception off as a timeout, which is all that the libraries can roll back."""
        try:
            return self.sleep(lock)
        except BaseException as interrupt:
            self.interrupt = interrupt
            return False
