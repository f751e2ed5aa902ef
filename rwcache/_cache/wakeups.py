"""Waiting until something is true, on a thread or on an event loop.

The waiter lists a bell before it looks, and whoever makes a change rings the listed bells.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Protocol, TypeVar

from rwcache._locking import primitives

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")

_SLICE = 0.005  # seconds of each round of an event loop, for all our long jobs there together
_LEAST_SLICE = 0.00002  # so that a short job is not starved by a long one


class Ringable(Protocol):
    def ring(self) -> _Loop | None:
        """A task's bell gives the loop that has yet to be woken."""


Bells = dict[Ringable, None]

asleep: Bells = {}  # of all who are waiting, for whatever it may be
_loops: weakref.WeakValueDictionary[object, _Loop] = weakref.WeakValueDictionary()


def ring(bells: Iterable[Ringable]) -> None:
    """Each loop is woken once, and last: a wake-up is a system call, and gives away the GIL."""
    for loop in {bell.ring() for bell in list(bells)}:
        if loop is not None:
            loop.wake()


def forever() -> float:
    return math.inf


def wait_until(
    bells: Bells, look: Callable[[], T | None], deadline: float, patience: Callable[[], float]
) -> T | None:
    """Return the first true result of `look`, or None at the deadline.

    `patience` says how many seconds may pass between two looks if no bell rings.
    """
    bell = primitives.Bell()

    def keep_looking() -> T | None:
        while not (result := look()):
            del result  # it may refer to a version
            if (left := deadline - primitives.now()) <= 0:
                return None
            bell.wait(min(left, patience()))
        return result

    try:
        bells[bell] = asleep[bell] = None
        return keep_looking()  # a call: 3.12 and 3.13 can leave a loop's jump outside the `try`
    finally:
        bells.pop(bell, None)
        asleep.pop(bell, None)


async def wait_until_async(
    bells: Bells, look: Callable[[], T | None], deadline: float, patience: Callable[[], float]
) -> T | None:
    """As `wait_until`, for a task."""
    bell = _LoopBell()
    try:
        bells[bell] = asleep[bell] = None
        while not (result := look()):
            del result
            if (left := deadline - primitives.now()) <= 0:
                return None
            await bell.wait(min(left, patience()))
        return result
    finally:
        bells.pop(bell, None)
        asleep.pop(bell, None)


def running_loop() -> asyncio.AbstractEventLoop:
    import asyncio  # only programs that await should pay for this import

    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        raise RuntimeError(
            "this needs an asyncio event loop: under trio, run the plain call in a thread"
        ) from None


def end_of_slice() -> float:
    """When a task that has a long job should let the other tasks run."""
    return _this_loop().end_of_slice()


def _this_loop() -> _Loop:
    loop = running_loop()
    return _loops.get(loop) or _loops.setdefault(loop, _Loop(loop))


class _Loop:
    """What the tasks of one event loop share. It lives for as long as one of them needs it."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.rung: dict[asyncio.Event, None] = {}
        self._is_woken = False  # so that a busy writer does not flood the loop
        self._slice_ends: float | None = None

    def wake(self) -> None:
        if self._is_woken:
            return
        try:
            self._is_woken = True
            self.loop.call_soon_threadsafe(self._wake_tasks)
        except BaseException as error:
            self._is_woken = False
            if not (isinstance(error, RuntimeError) and self.loop.is_closed()):
                raise

    def _wake_tasks(self) -> None:
        self._is_woken = False
        for event in self.rung.copy():
            del self.rung[event]
            event.set()

    def end_of_slice(self) -> float:
        now = primitives.now()
        if self._slice_ends is None:
            self.loop.call_soon(setattr, self, "_slice_ends", None)
            self._slice_ends = now + _SLICE
        return max(self._slice_ends, now + _LEAST_SLICE)


class _LoopBell:
    """Wakes one task, from any thread."""

    def __init__(self) -> None:
        import asyncio

        self._home, self._event = _this_loop(), asyncio.Event()

    def ring(self) -> _Loop:
        self._home.rung[self._event] = None
        return self._home

    async def wait(self, seconds: float) -> None:
        loop, event = self._home.loop, self._event
        timer = None if seconds == math.inf else loop.call_later(seconds, event.set)
        try:
            await event.wait()
        finally:
            if timer is not None:
                timer.cancel()
        event.clear()
