"""Context managers that let go of the lock wherever a signal handler raises.

CPython runs signal handlers on entry to a Python function, on a backward jump and after a C
call. An ordinary `__exit__` can thus die before its first line. The `with` statement looks
`__exit__` up before it calls `__enter__`, and both guards make use of that moment.

In 3.12 and 3.13, the jump back of a `while` loop can lie outside the `try` around it. Such loops
therefore get a function of their own.
"""

from __future__ import annotations

import functools
import operator
import threading
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

if TYPE_CHECKING:
    from rwcache._locking.lock import RWLock
    from rwcache._locking.seat import Seat

T = TypeVar("T")


class _ComputedExit(property):
    """An `__exit__` that is chosen on lookup. ExitStack calls it through the class."""

    def __call__(self, guard: object, *exc_info: object) -> object:
        return self.__get__(guard)(*exc_info)


def check_timeout(timeout: float | None, name: str = "timeout") -> None:
    if timeout is None:
        return
    if not isinstance(timeout, int | float):
        raise TypeError(f"{name} must be a number of seconds or None, not {timeout!r}")
    if not timeout >= 0:
        raise ValueError(f"{name} must be zero or more seconds, not {timeout!r}")


class ReadGuard:
    """Its `__exit__` is the C method that releases the calling thread's hold."""

    __slots__ = ("_lock", "_seats", "_timeout")

    def __init__(self, lock: RWLock, timeout: float | None) -> None:
        check_timeout(timeout)
        self._lock = lock
        self._seats = lock._seats
        self._timeout = timeout

    def __enter__(self) -> None:
        seat = self._seats.seat
        try:
            seat.hold.acquire()
            if seat.fast:
                return
        except BaseException:
            if seat.hold._is_owned():
                seat.hold.release()
            raise
        seat.hold.release()
        self._lock._acquire_read(seat, self._timeout)

    if TYPE_CHECKING:

        def __exit__(self, *exc_info: object) -> None: ...

    else:
        __exit__ = _ComputedExit(operator.attrgetter("_seats.seat.leave"))


class Block:
    """One use of a Guard."""

    __slots__ = ("_guard", "_statement")
    _guard: Guard[Any]
    _statement: object

    def _open(self, lock: RWLock, seat: Seat, timeout: float | None) -> Any:
        """Take the lock, and return what `as` binds."""
        raise NotImplementedError

    def _close(self, lock: RWLock, seat: Seat, failed: bool) -> None:
        """Finish however much `_open`, or an interrupted `_close`, has left to finish."""
        raise NotImplementedError


class Guard(Generic[T]):
    """For blocks that have Python code to run at their end.

    Only the `with` statement refers to the callable that it got as `__exit__`. If that callable
    dies while the block is open, the exit was interrupted, and a weakref callback completes it.
    """

    __slots__ = ("_lock", "_new_block", "_timeout")

    def __init__(self, lock: RWLock, new_block: Callable[[], Block], timeout: float | None) -> None:
        if timeout is not None:
            check_timeout(timeout)
        self._lock = lock
        self._new_block = new_block
        self._timeout = timeout

    def __enter__(self) -> T:
        lock = self._lock
        seat = lock._seats.seat
        block = self._new_block()
        block._guard = self
        block._statement = seat.statement
        seat.statement = None
        try:
            seat.blocks.append(block)
            return block._open(lock, seat, self._timeout)  # type: ignore[no-any-return]
        except BaseException:
            self._abandon(block._statement, block)
            raise

    def _new_exit(self) -> Callable[..., None]:
        seat = self._lock._seats.seat
        leave = functools.partial(_leave, self, seat)
        seat.statement = weakref.ref(leave, self._abandon)
        return leave

    def _abandon(self, statement: object, block: Block | None = None) -> None:
        seat = self._lock._seats.seat
        if block is None:
            block = next((b for b in seat.blocks if b._statement is statement), None)
        if block is not None and block._guard is self:
            block._close(self._lock, seat, True)
            _forget(seat, block)
            block._statement = None

    if TYPE_CHECKING:

        def __exit__(self, *exc_info: object) -> None: ...

    else:
        __exit__ = _ComputedExit(_new_exit)


def _leave(guard: Guard[Any], seat: Seat, kind: object, _error: object, _trace: object) -> None:
    blocks = seat.blocks
    block = blocks[-1] if blocks else None
    if block is None or block._guard is not guard:  # generators can leave out of order
        block = _latest(seat, guard)
    if block is None or seat.ident != threading.get_ident():
        raise RuntimeError("cannot release a lock that this thread does not hold")
    block._close(guard._lock, seat, kind is not None)
    if blocks[-1] is block:
        del blocks[-1]
    else:
        _forget(seat, block)
    block._statement = None


def _latest(seat: Seat, guard: Guard[Any]) -> Block | None:
    return next((block for block in reversed(seat.blocks) if block._guard is guard), None)


def _forget(seat: Seat, block: Block) -> None:
    # Not list.remove: blocks may be mappings, which compare by content.
    seat.blocks[:] = [other for other in seat.blocks if other is not block]
