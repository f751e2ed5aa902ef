"""One thread's wait for the lock."""

import math
import threading
import time
from collections.abc import Callable
from typing import Any


class Wait:
    """Every blocking call of one acquisition goes through `sleep`, under one deadline."""

    def __init__(
        self, timeout: float | None, warn_after: float | None, warn: Callable[[float], None]
    ) -> None:
        self.start = time.monotonic()
        self.interrupt: BaseException | None = None
        self.on_readers = 0.0  # seconds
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

    def sleep_on_reader(self, hold: Any) -> bool:
        start = time.monotonic()
        acquired = self.sleep(hold)
        self.on_readers += time.monotonic() - start
        return acquired

    def sleep_in_queue(self, lock: Any) -> bool:
        """Pass an exception off as a timeout, which is all that the libraries can roll back."""
        try:
            return self.sleep(lock)
        except BaseException as interrupt:
            self.interrupt = interrupt
            return False
