"""How a block begins and ends, so that every exit ends its own hold.

`__exit__` is told nothing about which `__enter__` it belongs to, and one guard can serve many
blocks at once. But a `with` statement looks `__exit__` up just before it calls `__enter__`, and
keeps the result until the block ends. So the lookup makes the hold, and returns an exit that is
bound to it; `__enter__` then acquires that hold.

An exit in Python can die before its first line: a signal handler raises, or the stack is full.
Nothing here tries to prevent that. The hold is then abandoned, and `RawLock.sweep` ends it.
"""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import Any, Final

from rwcache._locking.atomic import discard
from rwcache._locking.holds import Hold, Seat
from rwcache._locking.raw import RawLock, upgrade_error

IS_COMPILED: Final = isinstance(upgrade_error, types.BuiltinFunctionType)


class Protected:
    """What a lock protects. A cache makes holds that commit and undo."""

    def check(self, write: bool) -> None:
        """Raise if a block must not begin."""

    def new_hold(self, seat: Seat, entrance: Entrance) -> Hold:
        return Hold(seat, entrance.write, entrance)

    def begin(self, hold: Hold) -> object:
        """Called once the lock is held. Return what `as` binds."""
        return None


class Entrance:
    """One way to take a lock. `as` binds what the hold gives, passed through `wrap`."""

    def __init__(
        self,
        lock: RawLock,
        protected: Protected,
        write: bool,
        timeout: float | None = None,
        wrap: Callable[[Any], object] | None = None,
    ) -> None:
        self.lock: Final = lock
        self.protected: Final = protected
        self.write: Final = write
        self.wrap: Final = wrap
        self.timeout: Final = timeout
        self.by_hand: Final[list[Hold]] = []  # begun by an explicit call of `__enter__`

    def new_hold(self) -> Hold:
        return self.protected.new_hold(self.lock.seat(), self)

    def enter_statement(self) -> object:
        seat = self.lock.seat()
        hold, seat.pending = seat.pending, None
        # A signal handler or finaliser may have had a statement of its own since our lookup.
        if hold is None or hold.entrance is not self or hold.is_abandoned():
            hold = self.new_hold()
        return self.enter(hold)

    def enter_by_hand(self) -> object:
        hold = self.new_hold()
        value = self.enter(hold)
        self.by_hand.append(hold)
        return value

    def enter(self, hold: Hold) -> object:
        lock = self.lock
        try:
            if self.write:
                lock.acquire_write(hold, self.timeout)
            else:
                lock.acquire_read(hold, self.timeout, False)
            value = self.protected.begin(hold)
            return value if self.wrap is None else self.wrap(value)
        except BaseException:
            hold.failed = True  # needs no stack, unlike the call
            lock.end(hold)
            raise

    def leave(self, hold: Hold, kind: object) -> None:
        if not hold.held and not hold.failed:  # it was looked up, but some other hold was entered
            self.exit_by_hand(kind, None, None)
            return
        moved = hold.write and hold.seat is not self.lock.seat()
        if moved or kind is not None:
            hold.failed, hold.cut_off = True, moved or kind is GeneratorExit
        elif hold.exit is not None and len(hold.seat.writes) == 1:
            hold.alone = True  # this is its one exit, so no other thread can be ending it
        self.lock.end(hold)
        if moved and kind is not GeneratorExit:  # which undoes a block on any thread
            raise RuntimeError(
                f"a write block that began on the thread {hold.seat.name!r} ended on another: "
                "it has been undone, and the lock released"
            )

    def exit_by_hand(self, kind: object, _error: object, _trace: object) -> None:
        hold = self._hold_that_is_meant()
        if hold.entrance is not None:
            discard(hold.entrance.by_hand, hold)
        self.leave(hold, kind)

    def _hold_that_is_meant(self) -> Hold:
        """An exit that knows no hold ends this thread's latest, if nothing tells them apart."""
        lock = self.lock
        writes = [hold for seat in lock.gate.copy() for hold in seat.writes]
        holds = [hold for hold in (writes if self.write else lock.readers.copy()) if hold.held]
        here = [hold for hold in holds if hold.seat is lock.seat()]
        anywhere = [hold for hold in holds if hold.entrance is self and hold.exit is None]
        for found in (
            [hold for hold in here if hold in anywhere],
            anywhere if len(anywhere) == 1 else [],  # it began on another thread
            # `lock.read().__exit__(...)` may end what another `lock.read().__enter__()` began.
            [hold for hold in here if hold.exit is None and self._is_like(hold.entrance)],
            [hold for hold in here if hold.entrance is self],
        ):
            if found:
                return found[-1]
        raise RuntimeError("cannot release a lock that this thread does not hold")

    def _is_like(self, other: Entrance | None) -> bool:
        return other is not None and other.protected is self.protected


class EnterLookup:
    """A guard's `__enter__`."""

    def __init__(self, on_class: object) -> None:
        self._on_class: Final = on_class

    def __get__(self, guard: Any, _owner: object) -> object:
        return self._on_class if guard is None else guard.enter_statement


class ExitLookup:
    """A guard's `__exit__`. A statement looks it up on the guard, and ExitStack on the class."""

    def __init__(self, on_class: Callable[[], object]) -> None:
        self._on_class: Final = on_class

    def __get__(self, guard: Any, _owner: object) -> object:
        if guard is None:
            return self._on_class()
        entrance: Entrance = guard.entrance
        seat = entrance.lock.seat()
        hold = seat.pending = entrance.protected.new_hold(seat, entrance)
        # The interpreter drops a Python method while it calls it, which would look abandoned.
        exit = hold.exit = hold.leave if IS_COMPILED else functools.partial(hold.leave)
        return exit
