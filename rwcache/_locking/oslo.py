"""oslo.concurrency's ReaderWriterLock as a queue.

This is the one file that uses private parts of fasteners, on which oslo's lock is built. That
lock has no timeout, so we must take a writer that gives up off its list ourselves.
"""

import functools
from typing import Any

from rwcache._locking.primitives import Bell
from rwcache._locking.turns import FairMutex, Leave, Queue


class _GaveUp(Exception):
    pass


class _Condition:
    """What oslo's lock needs of a threading.Condition, with a wait that can give up."""

    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._mutex = FairMutex(queue)
        self._sleepers = queue.new_line()

    def __enter__(self) -> None:
        self._mutex.acquire()

    def __exit__(self, kind: object, *_: object) -> None:
        # After any other exception the mutex may not be ours, and the queue gets closed.
        if kind is None or kind is _GaveUp:
            self._mutex.release()

    def wait(self) -> None:
        bell = Bell()
        self._sleepers.append(bell)
        self._mutex.release()
        rang = self._queue.wait_for(bell, may_give_up=True)
        self._mutex.acquire()
        self._sleepers.remove(bell)
        if not rang:
            raise _GaveUp

    def notify_all(self) -> None:
        for bell in self._sleepers:
            bell.ring()


class OsloQueue(Queue):
    def __init__(self, model: Any = None) -> None:
        super().__init__("writers")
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
        return OsloQueue(self._lock)

    def enter_library(self, write: bool) -> Leave | None:
        lock = self._lock
        try:
            lock.acquire_write_lock() if write else lock.acquire_read_lock()
        except _GaveUp:
            if write:  # a listed writer blocks everyone
                with lock._cond:
                    lock._pending_writers.remove(lock._current_thread())
                    lock._cond.notify_all()
            return None
        leave: Leave = lock.release_write_lock if write else lock.release_read_lock
        return leave
