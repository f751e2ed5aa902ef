"""What a library's lock needs in order to serve as the queue in front of an RWLock.

A thread that has to wait enters the library's lock, which decides whose turn it is. Exclusion
does not rest on the library's state. So if an exception tears that state, the queue is closed and
its members move to a new one.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from typing import TypeVar

from rwcache._locking.primitives import Bell

T = TypeVar("T")
Leave = Callable[[], None]


class Closed(Exception):
    """Unwinds a library's code once its queue is closed."""


class Visitor:
    """One call into the library. `sleep` waits for the bell, or returns False to give up."""

    __slots__ = ("bell", "sleep")

    def __init__(self, bell: Bell, sleep: Callable[[], bool] = lambda: False) -> None:
        self.bell, self.sleep = bell, sleep


class Queue:
    def __init__(self) -> None:
        self.closed = False
        self._visitors: dict[int, Visitor] = {}  # by thread: the libraries pass nothing through

    def enter_library(self, write: bool) -> Leave | None:
        raise NotImplementedError

    def successor(self) -> Queue:
        """Return an empty queue of the same kind."""
        raise NotImplementedError

    def enter(self, write: bool, visitor: Visitor) -> Leave | None:
        """Wait for a turn. Return what `leave` takes, or None if the visitor gave up."""
        return self._visit(visitor, lambda: self.enter_library(write))

    def leave(self, leave: Leave) -> None:
        """End a turn, from any thread."""
        try:
            self._visit(Visitor(Bell()), leave)
        except Closed:
            self.close()

    def _visit(self, visitor: Visitor, call: Callable[[], T]) -> T:
        thread = threading.get_ident()
        if thread in self._visitors:  # from a sweep or a finaliser: it could wait for itself
            raise Closed
        try:
            self._visitors[thread] = visitor
            return call()
        finally:
            self._visitors.pop(thread, None)

    def close(self) -> None:
        """Make every thread in the library's code raise Closed."""
        self.closed = True
        for visitor in self._visitors.copy().values():
            visitor.bell.ring()

    def visitor(self) -> Visitor:
        return self._visitors[threading.get_ident()]

    def wait_until(self, ready: Callable[[], bool], may_give_up: bool) -> bool:
        visitor = self.visitor()
        while not self.closed:
            if ready():
                return True
            if not may_give_up:
                visitor.bell.wait(math.inf)
            elif not visitor.sleep():
                return False
        raise Closed


class FairMutex:
    """First come, first served: the head of the line holds it.

    threading.Lock lets a running thread overtake a sleeping one, which would undo the order
    that the libraries build on it.
    """

    __slots__ = ("_line", "_queue")

    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._line: list[Visitor] = []

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        line, me = self._line, self._queue.visitor()
        line.append(me)
        if line[0] is me or self._queue.wait_until(lambda: line[0] is me, timeout >= 0):
            return True
        line.remove(me)
        self._ring_head()  # our turn may have come just as we gave up
        return False

    def release(self) -> None:
        del self._line[0]
        self._ring_head()

    def _ring_head(self) -> None:
        for head in self._line[:1]:
            head.bell.ring()
