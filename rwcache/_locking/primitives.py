"""Every clock and mutex of the lock and the cache, so that one place says what they run on."""

import _thread
import functools
import sys
import sysconfig
import threading
import time
import types
from collections.abc import Callable
from typing import Protocol

_FRAMES_OF_A_GREEN_LATCH = 10


class Reentered(RuntimeError):
    """Code that can run at any moment has come back to what its own thread was in the middle of."""


def real_clock() -> Callable[[], float]:
    """The clock of `Event.wait`, which freezegun spares. It replaces our globals, though."""
    return threading._time  # type: ignore[attr-defined, no-any-return]


now: Callable[[], float] = functools.partial(real_clock())


class Latch(Protocol):
    def acquire(self, blocking: bool = ..., timeout: float = ...) -> bool: ...
    def release(self) -> None: ...


def is_patched() -> bool:
    """Whether eventlet or gevent has turned threads into green ones."""
    return not isinstance(threading.get_ident, types.BuiltinFunctionType)


def thread_name() -> str:
    # eventlet's current_thread() takes threading's own lock, which is then a green one. If a
    # signal handler raises in there, the process can start no more threads.
    known = is_patched() and threading._active.get(threading.get_ident())  # type: ignore[attr-defined]
    return (known or threading.current_thread()).name


def has_gil() -> bool:
    return bool(getattr(sys, "_is_gil_enabled", lambda: True)())


def is_free_threaded_build() -> bool:
    """Even if the GIL has been switched on."""
    return hasattr(sys, "_is_gil_enabled") and bool(sysconfig.get_config_var("Py_GIL_DISABLED"))


def sleep(seconds: float) -> None:
    time.sleep(seconds)  # looked up now, because eventlet replaces it


def new_latch() -> Latch:
    return threading.Lock()  # looked up now, because eventlet replaces it


def new_mutex() -> _thread.RLock:
    """For short sections that never wait. Use it through `exclusively`.

    Green threads all count as one owner, which is enough: they switch only where they wait.
    """
    return _thread.RLock()


def is_mine(mutex: _thread.RLock) -> bool:
    return mutex._is_owned()  # type: ignore[attr-defined, no-any-return]


class Bell:
    """Wakes one thread. A ring is remembered until that thread waits, so none is lost."""

    __slots__ = ("_latch",)

    def __init__(self) -> None:
        self._latch = new_latch()
        self._latch.acquire()

    def ring(self) -> None:
        if is_patched():  # a green latch that runs out of stack halfway is open, but wakes nobody
            need_frames(_FRAMES_OF_A_GREEN_LATCH)
        try:
            self._latch.release()
        except RecursionError:  # also a RuntimeError
            raise
        except RuntimeError:  # it has rung already
            pass

    def wait(self, seconds: float) -> bool:
        """Return whether it rang in time."""
        return self._latch.acquire(
            True, -1 if seconds >= threading.TIMEOUT_MAX else max(seconds, 0)
        )


def check_timeout(timeout: float | None, name: str = "timeout") -> None:
    if timeout is None:
        return
    if not isinstance(timeout, int | float):
        raise TypeError(f"{name} must be a number of seconds or None, not {timeout!r}")
    if not timeout >= 0:
        raise ValueError(f"{name} must be zero or more seconds, not {timeout!r}")


def deadline_for(timeout: float | None) -> float:
    return float("inf") if timeout is None else now() + timeout


def let_others_run() -> None:
    """Compiled code keeps the GIL until it calls Python code, so its long loops call this."""


def need_frames(count: int) -> None:
    """Raise RecursionError now, unless the stack has room for that many calls."""
    if count:
        need_frames(count - 1)
