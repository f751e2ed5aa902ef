"""What a library's lock needs in order to serve as the queue in front of an RWLock.

A thread that has to wait enters the library's lock, which decides whose turn it is, and leaves
it as soon as it has its hold. Exclusion does not rest on the library's state. So if an exception
tears that state, the queue is closed and its members move to a new one.
"""

from __future__ import annotations

import collections
import math
import threading
from collections.abc import Callable
from typing import Literal

from rwcache._locking.primitives import Bell

# Waits for a bell on the caller's own terms. False means that the caller gives up.
Sleep = Callable[[Bell], bool]
Leave = Callable[[], None]
Preference = Literal["readers", "writers", "nobody"]


class Closed(Exception):
    """Unwinds a library's code once its queue is closed."""


class Queue:
    def __init__(self, prefers: Preference) -> None:
        self.prefers = prefers
        self.closed = False
        self._lines: list[collections.deque[Bell]] = []
        self._sleeps: dict[int, Sleep] = {}  # by thread: the libraries pass nothing through

    def enter(self, write: bool, sleep: Sleep) -> Leave | None:
        """Wait for a turn. Return the call that ends it, or None if `sleep` gave up."""
        thread = threading.get_ident()
        try:
            self._sleeps[thread] = sleep
            return self.enter_library(write)
        finally:
            self._sleeps.pop(thread, None)

    def enter_library(self, write: bool) -> Leave | None:
        raise NotImplementedError

    def successor(self) -> Queue:
        """Return an empty queue of the same kind."""
        raise NotImplementedError

    def close(self) -> None:
        """Make every thread in the library's code raise Closed."""
        self.closed = True
        for line in self._lines:
            for bell in line.copy():
                bell.ring()

    def new_line(self) -> collections.deque[Bell]:
        self._lines.append(collections.deque())
        return self._lines[-1]

    def wait_for(self, bell: Bell, may_give_up: bool) -> bool:
        """The bell is in a line already, so a close() cannot miss it."""
        rang = not self.closed and (
            self._sleeps[threading.get_ident()](bell) if may_give_up else bell.wait(math.inf)
        )
        if self.closed:
            raise Closed
        return rang


class FairMutex:
    """First come, first served: the head of the line holds it.

    threading.Lock lets a running thread overtake a sleeping one, which would undo the order
    that the libraries build on it.
    """

    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._line = queue.new_line()

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        bell = Bell()
        self._line.append(bell)
        if self._line[0] is bell or self._queue.wait_for(bell, timeout >= 0):
            return True
        self._line.remove(bell)
        self._ring_head()  # our turn may have come just as we gave up
        return False

    def release(self) -> None:
        self._line.popleft()
        if self._line:
            self._ring_head()

    def _ring_head(self) -> None:
        try:
            head = self._line[0]
        except IndexError:
            return
        head.ring()
