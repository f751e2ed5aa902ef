"""Context managers whose every exit ends its own hold, on any thread and in any order.

`__exit__` is told nothing about which `__enter__` it belongs to, and one guard can serve many
blocks at once. But a `with` statement looks `__exit__` up just before it calls `__enter__`, and
keeps the result until the block ends. So the lookup makes the hold, and returns an exit that is
bound to it; `__enter__` then acquires that hold.

An exit in Python can die before its first line: a signal handler raises, or the stack is full.
Nothing here tries to prevent that. The hold is then abandoned, and `RawLock.sweep` ends it.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from sys import getrefcount
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar

from rwcache._locking.holds import UNREFERENCED, Failure, Hold
from rwcache._locking.primitives import check_timeout
from rwcache._locking.raw import RawLock

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")
W = TypeVar("W")


class ExitLookup(property):
    """An `__exit__` that is chosen on lookup. ExitStack calls it through the class."""

    def __call__(self, guard: object, *exc_info: object) -> object:
        return self.__get__(guard)(*exc_info)


class Guard(Generic[T]):
    """Once the lock is held, `as` binds `wrap(begin(hold))`. Either may be left out."""

    __slots__ = ("begin", "by_hand", "lock", "overtake", "timeout", "wrap", "write")

    def __init__(
        self,
        lock: RawLock,
        write: bool,
        begin: Callable[[Hold], object] | None = None,
        wrap: Callable[[Any], T] | None = None,
        timeout: float | None = None,
        overtake: bool = False,
    ) -> None:
        self.lock, self.write, self.begin, self.wrap = lock, write, begin, wrap
        self.timeout, self.overtake = timeout, overtake
        self.by_hand = False  # has been entered without a `with` statement

    def with_timeout(self, timeout: float | None) -> Guard[T]:
        check_timeout(timeout)
        return Guard(self.lock, self.write, self.begin, self.wrap, timeout, self.overtake)

    def giving(self, wrap: Callable[[T], R]) -> Guard[R]:
        return Guard(self.lock, self.write, self.begin, wrap, self.timeout, self.overtake)

    def look_up_exit(self) -> Callable[..., None] | None:
        seat = self.lock.seats.seat
        hold = seat.spare
        if (
            hold is None
            or getrefcount(hold.exit) != UNREFERENCED
            or hold.guard is not None
            or hold.retired
        ):
            hold = Hold(seat)
            hold.exit = new_exit(self.lock, hold)
            seat.spare = hold
        hold.guard, hold.write = self, self.write
        seat.pending = hold
        return hold.exit

    def __enter__(self) -> T:
        lock = self.lock
        seat = lock.seats.seat
        hold = seat.pending
        seat.pending = None
        if hold is None or hold.guard is not self or getrefcount(hold.exit) == UNREFERENCED:
            hold, self.by_hand = Hold(seat, self.write, self), True
        begin = self.begin
        try:
            if self.write:
                lock.acquire_write(hold, self.timeout)
            else:
                if begin is not None and self.timeout != 0:
                    lock.courtesy.offer(seat)
                if not lock.gate and not lock.waiters.writers:
                    lock.readers.append(hold)
                    hold.held = lock.stamp is not None
                if not hold.held:
                    lock.acquire_read(hold, self.timeout, self.overtake)
            if begin is None:
                return None  # type: ignore[return-value]
            return begin(hold) if self.wrap is None else self.wrap(begin(hold))  # type: ignore[return-value]
        except BaseException:
            hold.retired, hold.failure = True, BaseException  # needs no stack, unlike the call
            hold.guard = hold.exit = None
            lock.end(hold)
            raise

    if TYPE_CHECKING:

        def __exit__(self, *exc_info: object) -> None: ...

    else:
        __exit__ = ExitLookup(look_up_exit)

    def __call__(self, function: Callable[P, R]) -> Callable[P, R]:
        """Hold the lock for each call of `function`."""
        if not callable(function):
            raise TypeError(f"only a function can be decorated, not {function!r}")
        candidates = (inspect.unwrap(function), function, type(function).__call__)
        if any(test(each) for test in _RUNS_LATER for each in candidates):
            raise TypeError(
                f"{function!r} is a coroutine or generator function: its body would run after "
                "the lock is released"
            )

        @functools.wraps(function)
        def locked(*args: P.args, **kwargs: P.kwargs) -> R:
            with self:
                return function(*args, **kwargs)

        return locked


_RUNS_LATER = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)


def new_exit(lock: RawLock, hold: Hold) -> Callable[..., None]:
    """Not a method or closure: a traceback would refer to those, and hide an abandoned hold."""
    return functools.partial(_leave, lock, hold)


def _leave(lock: RawLock, hold: Hold, kind: Failure | None, _error: object, _trace: object) -> None:
    """The exit of the statement that `hold` was made for."""
    if hold.held and not hold.write:
        hold.held = False
        hold.value = None
        lock.readers.remove(hold)
        if lock.waiters.bells and not lock.readers:
            lock.waiters.wake()
    elif hold.held:
        _end(lock, hold, kind)
    else:  # it was never entered, so `__enter__` and `__exit__` are being called by hand
        guard, hold.guard = hold.guard, None
        _end(lock, _entered_by_hand(lock, hold, guard), kind)
    if hold.retired or hold is not hold.seat.spare:
        hold.exit = None  # it refers to the hold, and the collector need not find that out
    hold.guard = None


def _end(lock: RawLock, hold: Hold, kind: Failure | None) -> None:
    if not hold.write or hold.seat is lock.seats.seat:
        lock.end(hold, kind)
        return
    lock.end(hold, GeneratorExit)
    if kind is not GeneratorExit:  # which undoes a block on any thread, and so is no surprise
        raise RuntimeError(
            f"a write block that began on the thread {hold.seat.name!r} ended on another: "
            "it has been undone, and the lock released"
        )


def _entered_by_hand(lock: RawLock, lookup: Hold, guard: object) -> Hold:
    """The hold that a hand-called `__exit__` means, as ExitStack's is."""
    writes = [hold for seat in lock.gate.copy() for hold in seat.writes.copy()]
    holds = [hold for hold in (writes if lookup.write else lock.readers.copy()) if hold.held]
    here = [hold for hold in holds if hold.seat is lookup.seat]
    anywhere = [hold for hold in holds if hold.guard is guard and hold.exit is None]
    for found in (
        [hold for hold in here if hold in anywhere],
        anywhere if len(anywhere) == 1 else [],  # it began on another thread
        # `lock.read().__exit__(...)` may end what another `lock.read().__enter__()` began.
        [hold for hold in here if hold.exit is None and _is_like(hold.guard, guard)],
        [hold for hold in here if hold.guard is guard],
    ):
        if found:
            return found[-1]
    raise RuntimeError("cannot release a lock that this thread does not hold")


def _is_like(other: object, guard: object) -> bool:
    """An exit that is called a second time no longer knows its guard."""
    return isinstance(other, Guard) and other.begin is getattr(guard, "begin", other.begin)


class Guarded(Generic[R, W]):
    """`read()` and `write()`, for the lock and for what is built on it.

    Each returns one guard again and again. But a hand-called exit has only its guard to go by,
    so once that has been entered by hand, every call gets a guard of its own.
    """

    __slots__ = ("_read_guard", "_write_guard")
    _read_guard: Guard[R]
    _write_guard: Guard[W]

    def read(self, timeout: float | None = None) -> Guard[R]:
        """Share the lock for a `with` block. Reads nest, also inside a write."""
        guard = self._read_guard
        return guard.with_timeout(timeout) if timeout is not None or guard.by_hand else guard

    def write(self, timeout: float | None = None) -> Guard[W]:
        """Hold the lock alone for a `with` block. Writes nest, but not inside a read."""
        guard = self._write_guard
        return guard.with_timeout(timeout) if timeout is not None or guard.by_hand else guard
