"""What one lock knows about one thread."""

from __future__ import annotations

import sys
import threading
import weakref
from typing import TYPE_CHECKING, Any

from rwcache._locking import primitives

if TYPE_CHECKING:
    from rwcache._locking.guards import Block
    from rwcache._locking.waiting import Wait


class Seat:
    """A thread reads by holding its own RLock, `hold`; a writer waits for it on that RLock.

    So ending a read is one C call, which no exception can interrupt and whose wake-up cannot be
    lost. A writer clears `admitted` only while it has `hold`: whoever has `hold` and finds
    `admitted` set knows that no writer is past this seat.
    """

    __slots__ = (
        "__weakref__",
        "admitted",
        "blocks",
        "busy",
        "fast",
        "hold",
        "ident",
        "leave",
        "litter",
        "name",
        "ref",
        "statement",
        "task",
        "wait",
        "writes",
    )

    def __init__(self, table: set[weakref.ref[Seat]]) -> None:
        self.hold = primitives.new_rlock()
        self.leave = self.hold.__exit__
        self.ident = threading.get_ident()
        self.name = threading.current_thread().name  # the object would keep a greenlet alive
        self.ref = weakref.ref(self, table.discard)  # the seat goes when its thread does
        hash(self.ref)  # a dead reference can be hashed only if it was while alive
        self.admitted = False
        self.fast = False  # may read without a look at the lock; implies `admitted`
        self.busy = False  # in the lock's own code, which must not be re-entered
        self.wait: Wait | None = None
        self.writes: list[object] = []  # a token for each nested write
        self.task: object = None  # the asyncio task that began the write
        self.litter: list[object] = []  # dropped once the write lock is released
        self.blocks: list[Block] = []
        self.statement: object = None

    def is_reading(self) -> bool:
        # RLock.locked() is new in 3.14, and trying the lock would disturb it.
        return self.admitted and repr(self.hold).startswith("<locked")

    def check_task(self) -> None:
        if self.task is not current_task():
            raise RuntimeError(
                "another asyncio task on this thread holds the write lock: "
                "do not await inside write()"
            )


def new_seats(table: set[weakref.ref[Seat]]) -> Any:
    """Return an object whose `seat` is the calling thread's."""

    # Defined late, because eventlet replaces threading.local when it patches.
    class Seats(threading.local):
        def __init__(self) -> None:
            self.seat = Seat(table)

    return Seats()


def current_task() -> object:
    asyncio = sys.modules.get("asyncio")
    try:
        loop = asyncio and asyncio._get_running_loop()
    except AttributeError:  # another thread is importing it, so no loop runs on ours
        return None
    return asyncio.current_task(loop) if asyncio and loop else None
