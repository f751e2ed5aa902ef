"""oslo.concurrency's ReaderWriterLock as a queue.

This is the one file that uses private parts of fasteners, on which oslo's lock is built. That
lock has no timeout, so we must take a writer that gives up off its list ourselves. And we name
its owners ourselves, because a turn can end on another thread.
"""

import functools
from typing import Any

from rwcache._locking.turns import FairMutex, Leave, Queue, Visitor


class _GaveUp(Exception):
    pass


class OsloQueue(Queue):
    """It also stands in for the lock's threading.Condition, with a wait that can give up."""

    def __init__(self, kind: Any = None) -> None:
        super().__init__()
        self._mutex = FairMutex(self)
        self._sleepers: dict[Visitor, None] = {}
        if kind is None:
            from oslo_concurrency import lockutils  # slow, and only this backend needs it

            kind = lockutils.ReaderWriterLock
        # oslo's constructor only finds out how to name threads, and imports eventlet to do so.
        self._lock = object.__new__(kind)
        kind.__base__.__init__(self._lock, lambda: self, self.visitor)

    def successor(self) -> Queue:
        return OsloQueue(type(self._lock))

    def enter_library(self, write: bool) -> Leave | None:
        lock, me = self._lock, self.visitor()
        try:
            lock.acquire_write_lock() if write else lock.acquire_read_lock()
        except _GaveUp:
            if write:  # a listed writer blocks everyone
                with self:
                    lock._pending_writers.remove(me)
                    self.notify_all()
            return None
        return functools.partial(lock._release_write_lock if write else lock._release_read_lock, me)

    def __enter__(self) -> None:
        self._mutex.acquire()

    def __exit__(self, kind: object, *_: object) -> None:
        # After any other exception the mutex may not be ours, and the queue gets closed.
        if kind is None or kind is _GaveUp:
            self._mutex.release()

    def wait(self) -> None:
        me = self.visitor()
        self._sleepers[me] = None
        self._mutex.release()
        notified = self.wait_until(lambda: me not in self._sleepers, may_give_up=True)
        self._mutex.acquire()
        self._sleepers.pop(me, None)
        if not notified:
            raise _GaveUp

    def notify_all(self) -> None:
        """Spare those whom oslo would send back to sleep, or a long queue takes quadratic time."""
        writers = self._lock._pending_writers
        if self._lock._writer is None:
            for visitor in [writers[0]] if writers else list(self._sleepers):
                self._sleepers.pop(visitor, None)
                visitor.bell.ring()
