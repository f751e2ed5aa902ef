"""Who has the lock: a Seat for each thread, and a Hold for each acquisition."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Container
from sys import getrefcount
from types import SimpleNamespace
from typing import Protocol

from rwcache._locking import primitives

Failure = type[BaseException]

ANY_TASK = object()
# What `getrefcount(hold.exit)` gives when only the hold itself refers to its exit.
_sample = SimpleNamespace(exit=object())
UNREFERENCED = getrefcount(_sample.exit)


class Seat:
    """What one lock knows about one thread. Thread ids are reused; seats are not."""

    __slots__ = (
        "__weakref__",
        "brief",
        "cpu_time",
        "garbage",
        "looked_at",
        "mutex",
        "name",
        "pending",
        "spare",
        "writes",
    )

    def __init__(self) -> None:
        self.name = primitives.thread_name()  # the thread's object would keep a greenlet alive
        self.writes: list[Hold] = []  # nested, or the first one on its way in
        self.mutex = primitives.new_mutex()  # lets another thread end one of those safely
        self.garbage: list[object] = []  # dropped once the write lock is released
        self.pending: Hold | None = None  # passes from a statement's `__exit__` to its `__enter__`
        self.spare: Hold | None = None  # reused by one statement after another
        self.brief: Hold | None = None  # reused by one plain write after another
        self.looked_at = self.cpu_time = 0.0  # see gil.py


class Hold:
    """One acquisition. Whatever ends it has this object, so it can end no other."""

    __slots__ = (
        "exit",
        "failure",
        "guard",
        "held",
        "on_end",
        "retired",
        "seat",
        "task",
        "value",
        "write",
    )

    def __init__(self, seat: Seat, write: bool = False, guard: object = None) -> None:
        self.seat = seat
        self.write = write
        self.guard = guard  # what it was taken through
        self.held = False  # until then it is only announced
        self.task: object = ANY_TASK  # the asyncio task or greenlet that began a write
        self.value: object = None  # what a read block gave its body; None once it has ended
        # Commits a write, or undoes it if given a failure. Called until it returns.
        self.on_end: Callable[[Failure | None], None] | None = None
        self.exit: Callable[..., None] | None = None  # what its `with` statement will call
        self.failure: Failure | None = None  # once set, any thread may end the hold
        self.retired = False  # must not be reused

    def is_abandoned(self, holds: Container[Hold]) -> bool:
        """Whether this member of `holds` has failed, or has lost the statement that would end it.

        A `with` statement refers to its exit until it has called it. If nothing else does and the
        hold is still there, then that call was cut short, or there was no stack left to make it.
        """
        if self.failure is None and getrefcount(self.exit) == UNREFERENCED:
            self.retired = True  # now its thread cannot reuse it between the next two looks
            if self in holds and getrefcount(self.exit) == UNREFERENCED:
                self.failure = BaseException
        return self.failure is not None


class Seats(Protocol):
    seat: Seat  # the calling thread's


def new_seats(on_new: Callable[[Seat], None]) -> Seats:
    class FirstUse:
        def __get__(self, seats: object, _owner: type) -> Seat:
            seat: Seat = vars(seats).setdefault("seat", Seat())
            on_new(seat)
            return seat

    # Made now, because eventlet replaces threading.local when it patches.
    seats: Seats = type("Seats", (threading.local,), {"seat": FirstUse()})()
    return seats


def current_task() -> object:
    """The greenlet or asyncio task that runs on this thread, or None for the thread's own code."""
    modules = sys.modules
    try:
        if (greenlet := modules.get("greenlet")) and (green := greenlet.getcurrent()).parent:
            return green
    except AttributeError:  # another thread is importing it, so ours cannot be using it
        pass
    try:
        if (asyncio := modules.get("asyncio")) and (loop := asyncio._get_running_loop()):
            return asyncio.current_task(loop)
    except AttributeError:  # likewise
        pass
    return None
