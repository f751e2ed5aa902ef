"""What `read()` and `write()` return, and the three ways in which Python code can enter it.

A `with` statement looks the methods up on the type, for one guard. ExitStack takes them from the
class. An explicit `guard.__exit__` finds the guard's own attribute, so looking changes nothing.
"""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar

from rwcache._locking.blocks import EnterLookup, Entrance, ExitLookup
from rwcache._locking.holds import Hold
from rwcache._locking.primitives import check_timeout

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")
W = TypeVar("W")

_RUNS_LATER = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
_this_thread = threading.local()  # nothing can switch green threads between a lookup and its use


class _ClassExit:
    """ExitStack looks one up just before it enters, so each can belong to one hold."""

    def __init__(self) -> None:
        self.hold: Hold | None = None
        _this_thread.exit = self

    def __call__(self, guard: Guard[Any], kind: object, error: object, trace: object) -> None:
        if self.hold is not None and self.hold.entrance is guard.entrance:
            self.hold.leave(kind, error, trace)
        else:
            guard.entrance.exit_by_hand(kind, error, trace)


def _enter_through_class(guard: Guard[Any]) -> object:
    exit, hold = vars(_this_thread).pop("exit", None), guard.entrance.new_hold()
    if exit is not None:
        exit.hold = hold
    return guard.entrance.enter(hold)


class Guard(Generic[T]):
    """Holds the lock for a `with` block, or for each call of a function that it decorates."""

    def __init__(self, entrance: Entrance) -> None:
        self.entrance = entrance
        self.enter_statement = entrance.enter_statement
        self.must_check: object = entrance.by_hand  # while this is false, it is given out as is
        self.__enter__ = entrance.enter_by_hand  # type: ignore[method-assign, assignment]
        self.__exit__ = entrance.exit_by_hand  # type: ignore[method-assign, assignment]

    if TYPE_CHECKING:

        def __enter__(self) -> T: ...
        def __exit__(self, *exc_info: object) -> None: ...

    else:
        __enter__ = EnterLookup(_enter_through_class)
        __exit__ = ExitLookup(_ClassExit)

        def __aenter__(self, *_):
            raise TypeError(
                "read() and write() take a plain `with`, and nothing may be awaited inside them: "
                "to keep a state across an await, take a version(wait=False)"
            )

        __aexit__ = __aenter__

    def for_call(self, timeout: float | None) -> Guard[T]:
        old = self.entrance
        old.protected.check(old.write)
        if timeout is None and not old.by_hand:
            return self
        check_timeout(timeout)
        return Guard(Entrance(old.lock, old.protected, old.write, timeout, old.wrap))

    def giving(self, wrap: Callable[[T], R]) -> Guard[R]:
        old = self.entrance
        return Guard(Entrance(old.lock, old.protected, old.write, old.timeout, wrap))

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


class Guarded(Generic[R, W]):
    """`read()` and `write()`, for the lock and for what is built on it.

    Each returns one guard again and again. But a hand-called exit has only its guard to go by,
    so while that one is entered by hand, every call gets a guard of its own.
    """

    __slots__ = ()
    _read_guard: Guard[R]
    _write_guard: Guard[W]

    def read(self, timeout: float | None = None) -> Guard[R]:
        """Share the lock for a `with` block. Reads nest, also inside a write."""
        guard = self._read_guard
        return guard.for_call(timeout) if timeout is not None or guard.must_check else guard

    def write(self, timeout: float | None = None) -> Guard[W]:
        """Hold the lock alone for a `with` block. Writes nest, but not inside a read.

        On a cache, a registry or a group, the block is a transaction, which an exception undoes.
        """
        guard = self._write_guard
        return guard.for_call(timeout) if timeout is not None or guard.must_check else guard


def check_at_each_call(guarded: Guarded[Any, Any]) -> None:
    """Have `read()` and `write()` themselves raise what entering their block would."""
    guarded._read_guard.must_check = guarded._write_guard.must_check = True
