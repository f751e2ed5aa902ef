"""Waiting until something is true, on a thread or on an event loop.

The waiter lists a bell before it looks, and whoever makes a change rings the listed bells.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol, TypeVar

from rwcache._locking import primitives

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")


class Ringable(Protocol):
    def ring(self) -> None: ...


Bells = dict[Ringable, None]

asleep: Bells = {}  # of all who are waiting, for whatever it may be


def ring(bells: Bells) -> None:
    for bell in list(bells):
        bell.ring()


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


def running_loop() -> "asyncio.AbstractEventLoop":
    import asyncio  # only programs that await should pay for this import

    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        raise RuntimeError(
            "this needs an asyncio event loop: under trio, run the plain call in a thread"
        ) from None


class _LoopBell:
    """Wakes one task, from any thread."""

    def __init__(self) -> None:
        import asyncio

        self._loop, self._event = running_loop(), asyncio.Event()
        self._has_rung = False  # so that a busy writer does not flood the loop

    def ring(self) -> None:
        if self._has_rung:
            return
        try:
            self._has_rung = True
            self._loop.call_soon_threadsafe(self._event.set)
        except BaseException as error:
            self._has_rung = False
            if not (isinstance(error, RuntimeError) and self._loop.is_closed()):
                raise

    async def wait(self, seconds: float) -> None:
        timer = None if seconds == math.inf else self._loop.call_later(seconds, self._event.set)
        try:
            await self._event.wait()
        finally:
            if timer is not None:
                timer.cancel()
        self._event.clear()
        self._has_rung = False
