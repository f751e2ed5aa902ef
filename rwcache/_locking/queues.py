"""readerwriterlock and oslo.concurrency as the queue in front of an RWLock.

A thread that has to wait enters the library's lock, which decides whose turn it is, and leaves
it as soon as it holds the RWLock. Exclusion does not rest on the library's state. So if an
exception tears that state, the queue is closed and its members move to a new one.
"""

import collections
import functools
import threading
from collections.abc import Callable
from typing import Any, Literal

from readerwriterlock import rwlock

# Waits for a threading.Lock on the caller's own terms. False means that the caller gives up.
Sleep = Callable[[Any], bool]
Leave = Callable[[], None]
Preference = Literal["readers", "writers", "nobody"]


class Closed(Exception):
    """Unwinds a library's code once its queue is closed."""


class Queue:
    def __init__(self, prefers: Preference, sleep: Sleep) -> None:
        self.prefers = prefers
        self.closed = False
        self._sleep = sleep
        self._lines: list[collections.deque[Any]] = []

    def enter(self, write: bool) -> Leave | None:
        """Wait for a turn. Return the call that ends it, or None if `sleep` gave up."""
        raise NotImplementedError

    def successor(self) -> "Queue":
        """Return an empty queue of the same kind."""
        raise NotImplementedError

    def close(self) -> None:
        """Make every thread in the library's code raise Closed."""
        self.closed = True
        for line in self._lines:
            for ticket in line.copy():
                _call(ticket)

    def new_line(self) -> collections.deque[Any]:
        self._lines.append(collections.deque())
        return self._lines[-1]

    def wait_for_call(self, ticket: Any, may_give_up: bool) -> bool:
        """The ticket is in a line already, so a close() cannot miss it."""
        called = not self.closed and (self._sleep(ticket) if may_give_up else ticket.acquire())
        if self.closed:
            raise Closed
        return bool(called)


def _new_ticket() -> Any:
    ticket = threading.Lock()
    ticket.acquire()
    return ticket


def _call(ticket: Any) -> None:
    try:  # noqa: SIM105 - suppress() costs three calls in every hand-over
        ticket.release()
    except RuntimeError:  # called twice
        pass


class _Mutex:
    """A first-come, first-served mutex: the head of the line holds it.

    threading.Lock lets a running thread overtake a sleeping one, which would undo the order
    that the libraries build on it.
    """

    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._line = queue.new_line()

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        ticket = _new_ticket()
        self._line.append(ticket)
        if self._line[0] is ticket or self._queue.wait_for_call(ticket, timeout >= 0):
            return True
        self._line.remove(ticket)
        self._call_head()  # our turn may have come just as we gave up
        return False

    def release(self) -> None:
        self._line.popleft()
        if self._line:
            self._call_head()

    def _call_head(self) -> None:
        try:
            head = self._line[0]
        except IndexError:
            return
        _call(head)


class _ReaderWriterLockQueue(Queue):
    def __init__(self, kind: Any, prefers: Preference, sleep: Sleep) -> None:
        super().__init__(prefers, sleep)
        self._lock: rwlock.RWLockable = kind(lock_factory=lambda: _Mutex(self))

    def successor(self) -> Queue:
        return _ReaderWriterLockQueue(type(self._lock), self.prefers, self._sleep)

    def enter(self, write: bool) -> Leave | None:
        side = self._lock.gen_wlock() if write else self._lock.gen_rlock()
        # Any timeout marks the waits that the library can roll back; `sleep` has the real one.
        return side.release if side.acquire(timeout=0) else None


class _GaveUp(Exception):
    pass


class _Condition:
    """What oslo's lock needs of a threading.Condition, with a wait that can give up."""

    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._mutex = _Mutex(queue)
        self._sleepers = queue.new_line()

    def __enter__(self) -> None:
        self._mutex.acquire()

    def __exit__(self, kind: object, *_: object) -> None:
        # After any other exception the mutex may not be ours, and the queue gets closed.
        if kind is None or kind is _GaveUp:
            self._mutex.release()

    def wait(self) -> None:
        ticket = _new_ticket()
        self._sleepers.append(ticket)
        self._mutex.release()
        called = self._queue.wait_for_call(ticket, may_give_up=True)
        self._mutex.acquire()
        self._sleepers.remove(ticket)
        if not called:
            raise _GaveUp

    def notify_all(self) -> None:
        for ticket in self._sleepers:
            _call(ticket)


class _OsloQueue(Queue):
    def __init__(self, sleep: Sleep, model: Any = None) -> None:
        super().__init__("writers", sleep)
        new_condition = functools.partial(_Condition, self)
        if model is None:
            from oslo_concurrency import lockutils  # slow, and only this backend needs it

            self._lock: Any = lockutils.ReaderWriterLock(condition_cls=new_condition)
        else:
            # oslo's constructor tries an import, and an interrupt there can wedge all imports.
            self._lock = object.__new__(type(model))
            base: Any = type(model).__base__
            base.__init__(self._lock, new_condition, model._current_thread)

    def successor(self) -> Queue:
        return _OsloQueue(self._sleep, self._lock)

    def enter(self, write: bool) -> Leave | None:
        lock = self._lock
        try:
            lock.acquire_write_lock() if write else lock.acquire_read_lock()
        except _GaveUp:
            if write:  # oslo has no way to withdraw, and a listed writer blocks everyone
                with lock._cond:
                    lock._pending_writers.remove(lock._current_thread())
                    lock._cond.notify_all()
            return None
        leave: Leave = lock.release_write_lock if write else lock.release_read_lock
        return leave


BACKENDS: dict[str, Callable[[Sleep], Queue]] = {
    "fair": functools.partial(_ReaderWriterLockQueue, rwlock.RWLockFair, "nobody"),
    "write": functools.partial(_ReaderWriterLockQueue, rwlock.RWLockWrite, "writers"),
    "read": functools.partial(_ReaderWriterLockQueue, rwlock.RWLockRead, "readers"),
    "oslo": _OsloQueue,
}
