"""Every clock and mutex of the lock and the cache, so that one place says what they run on."""

import _thread
import sys
import threading
import time
import types
from collections.abc import Callable
from typing import Protocol, TypeVar, TypeVarTuple

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

now = time.monotonic


class Latch(Protocol):
    def acquire(self, blocking: bool = ..., timeout: float = ...) -> bool: ...
    def release(self) -> None: ...


def is_patched() -> bool:
    """Whether eventlet has turned threads into green ones."""
    return not isinstance(threading.get_ident, types.BuiltinFunctionType)


def thread_name() -> str:
    # eventlet's current_thread() takes threading's own lock, which is then a green one. If a
    # signal handler raises in there, the process can start no more threads.
    known = is_patched() and threading._active.get(threading.get_ident())  # type: ignore[attr-defined]
    return (known or threading.current_thread()).name


def has_gil() -> bool:
    return bool(getattr(sys, "_is_gil_enabled", lambda: True)())


def sleep(seconds: float) -> None:
    time.sleep(seconds)  # looked up now, because eventlet replaces it


def new_latch() -> Latch:
    return threading.Lock()  # looked up now, because eventlet replaces it


def new_owned_latch() -> _thread.RLock:
    """One that only its holder can release, and that others may wait for as long as they like."""
    return threading.RLock()


def new_mutex() -> _thread.RLock:
    """For short sections that never wait. Use it through `exclusively`.

    Green threads all count as one owner, which is enough: they switch only where they wait.
    """
    return _thread.RLock()


def exclusively(mutex: _thread.RLock, function: Callable[[*Ts], T], *args: *Ts) -> T:
    """Not a `with` block: on 3.14, a signal handler can raise between its acquire and its body."""
    if mutex._is_owned():  # type: ignore[attr-defined]
        return function(*args)
    try:
        mutex.acquire()
        return function(*args)
    finally:
        try:  # noqa: SIM105 - the release is C code, and safe only as the first call
            mutex.release()
        except RuntimeError:  # the acquire was interrupted
            pass


class Bell:
    """Wakes one thread. A ring is remembered until that thread waits, so none is lost."""

    __slots__ = ("_latch",)

    def __init__(self) -> None:
        self._latch = new_latch()
        self._latch.acquire()

    def ring(self) -> None:
        try:
            self._latch.release()
        except RecursionError:  # also a RuntimeError
            raise
        except RuntimeError:  # it has rung already
            pass

    def wait(self, seconds: float) -> bool:
        """Return whether it rang in time."""
        return self._latch.acquire(True, timeout_for(seconds))


def timeout_for(seconds: float) -> float:
    """Any number of seconds, in the form that `Lock.acquire` takes."""
    return -1 if seconds >= threading.TIMEOUT_MAX else max(seconds, 0)


def check_timeout(timeout: float | None, name: str = "timeout") -> None:
    if timeout is None:
        return
    if not isinstance(timeout, int | float):
        raise TypeError(f"{name} must be a number of seconds or None, not {timeout!r}")
    if not timeout >= 0:
        raise ValueError(f"{name} must be zero or more seconds, not {timeout!r}")


def deadline_for(timeout: float | None) -> float:
    return float("inf") if timeout is None else now() + timeout
