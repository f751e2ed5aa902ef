"""RWLock: the public face of the raw lock."""

from collections.abc import Sequence
from typing import Literal, NoReturn, TypeVar

from rwcache._locking.blocks import Entrance, Protected
from rwcache._locking.guards import Guard, Guarded
from rwcache._locking.holds import Hold
from rwcache._locking.primitives import check_timeout
from rwcache._locking.queues import BACKENDS
from rwcache._locking.raw import RawLock
from rwcache._locking.statistics import LockStatistics

T = TypeVar("T")

_NO_DATA = Protected()
_BY_CALL = Protected()  # of acquire_read and acquire_write, whose holds no block's exit may end


class RWLock(Guarded[None, None]):
    """A re-entrant reader/writer lock with timeouts. It cannot be copied or pickled.

    Wherever a method takes a `timeout`, it is in seconds: None waits for ever, and 0 only tries.
    When it runs out, the method raises LockTimeout. `read()` and `write()` also work as decorators
    of plain functions.

    Args:
        backend: Who goes first among waiting threads: "fair", "write", "read" or "oslo".
        warn_after: A thread that has waited this many seconds, for the lock or for a cache's load,
            logs a warning to `rwcache.lock`. None turns that off.
        yield_gil: Whether a thread that is busy reading a cache offers the GIL once a millisecond,
            so that writers get to run. An event loop's thread never does.
    """

    def __init__(
        self, backend: str = "fair", *, warn_after: float | None = 5.0, yield_gil: bool = True
    ) -> None:
        if backend not in BACKENDS:
            raise ValueError(f"unknown backend {backend!r}: choose from {', '.join(BACKENDS)}")
        check_timeout(warn_after, "warn_after")
        self._backend = backend
        self._raw = RawLock(backend, warn_after, bool(yield_gil))
        self._read_guard = Guard(Entrance(self._raw, _NO_DATA, False))
        self._write_guard = Guard(Entrance(self._raw, _NO_DATA, True))
        self._explicit = Entrance(self._raw, _BY_CALL, False)

    @property
    def backend(self) -> str:
        return self._backend

    def acquire_read(self, timeout: float | None = None) -> Literal[True]:
        """Share the lock until this thread calls `release_read`. Raises LockTimeout."""
        return self._acquire(False, timeout)

    def acquire_write(self, timeout: float | None = None) -> Literal[True]:
        """Hold the lock alone until this thread calls `release_write`. Raises LockTimeout."""
        return self._acquire(True, timeout)

    def release_read(self) -> None:
        """End this thread's latest `acquire_read`. Raises RuntimeError if there is none."""
        self._release(self._raw.reads_of(self._raw.seat()), "read")

    def release_write(self) -> None:
        """End this thread's latest `acquire_write`. Raises RuntimeError if there is none."""
        self._release(self._raw.seat().writes, "write")

    def is_reading(self) -> bool:
        """Whether the calling thread holds a read, be it inside a write."""
        return self._raw.is_reading()

    def is_writing(self) -> bool:
        """Whether the calling thread holds the write lock."""
        return self._raw.is_writing()

    def statistics(self) -> LockStatistics:
        """Return who holds and who waits, and how long that has taken. Never blocks."""
        return self._raw.statistics()

    def __repr__(self) -> str:
        return f"<RWLock {self._backend}: {self._raw.describe()}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("an RWLock cannot be copied or pickled: share it, or make a new one")

    def _acquire(self, write: bool, timeout: float | None) -> Literal[True]:
        check_timeout(timeout)
        raw = self._raw
        hold = Hold(raw.seat(), write, self._explicit)
        try:
            raw.acquire_write(hold, timeout) if write else raw.acquire_read(hold, timeout, False)
            return True
        except BaseException:
            hold.failed = True
            raw.end(hold)
            raise

    def _release(self, holds: Sequence[Hold], mode: str) -> None:
        for hold in reversed(holds):
            if hold.entrance is self._explicit and hold.held and not hold.failed:
                self._raw.end(hold)
                return
        raise RuntimeError(f"release_{mode}() without an acquire_{mode}() on this thread")


# The seam between the lock and the caches.


def raw_lock(lock: RWLock) -> RawLock:
    return lock._raw


def kept_with(lock: RWLock, kind: type[T]) -> T:
    """Return the one object of that class which all the caches of this lock share."""
    shared: T = vars(lock).setdefault(f"_{kind.__name__}", kind())
    return shared
