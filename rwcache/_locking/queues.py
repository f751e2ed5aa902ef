"""The backends: which library orders the waiters."""

import functools
from collections.abc import Callable

from readerwriterlock import rwlock

from rwcache._locking.oslo import OsloQueue
from rwcache._locking.turns import FairMutex, Leave, Queue


class _ReaderWriterLockQueue(Queue):
    def __init__(self, kind: Callable[..., rwlock.RWLockable]) -> None:
        super().__init__()
        self._lock = kind(lock_factory=lambda: FairMutex(self))

    def successor(self) -> Queue:
        return _ReaderWriterLockQueue(type(self._lock))

    def enter_library(self, write: bool) -> Leave | None:
        side = self._lock.gen_wlock() if write else self._lock.gen_rlock()
        # Any timeout marks the waits that the library can roll back; the visitor has the real one.
        return side.release if side.acquire(timeout=0) else None


BACKENDS: dict[str, Callable[[], Queue]] = {
    "fair": functools.partial(_ReaderWriterLockQueue, rwlock.RWLockFair),
    "write": functools.partial(_ReaderWriterLockQueue, rwlock.RWLockWrite),
    "read": functools.partial(_ReaderWriterLockQueue, rwlock.RWLockRead),
    "oslo": OsloQueue,
}
