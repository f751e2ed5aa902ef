"""The backends: which library orders the waiters, and whom it prefers."""

import functools
from collections.abc import Callable

from readerwriterlock import rwlock

from rwcache._locking.oslo import OsloQueue
from rwcache._locking.turns import FairMutex, Leave, Preference, Queue


class _ReaderWriterLockQueue(Queue):
    def __init__(self, kind: Callable[..., rwlock.RWLockable], prefers: Preference) -> None:
        super().__init__(prefers)
        self._lock = kind(lock_factory=lambda: FairMutex(self))

    def successor(self) -> Queue:
        return _ReaderWriterLockQueue(type(self._lock), self.prefers)

    def enter_library(self, write: bool) -> Leave | None:
        side = self._lock.gen_wlock() if write else self._lock.gen_rlock()
        # Any timeout marks the waits that the library can roll back; `sleep` has the real one.
        return side.release if side.acquire(timeout=0) else None


BACKENDS: dict[str, Callable[[], Queue]] = {
    "fair": functools.partial(_ReaderWriterLockQueue, rwlock.RWLockFair, "nobody"),
    "write": functools.partial(_ReaderWriterLockQueue, rwlock.RWLockWrite, "writers"),
    "read": functools.partial(_ReaderWriterLockQueue, rwlock.RWLockRead, "readers"),
    "oslo": OsloQueue,
}
