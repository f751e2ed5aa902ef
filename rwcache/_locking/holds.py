"""Who has the lock: a Seat for each thread, and a Hold for each acquisition."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Final

from rwcache._locking import primitives
from rwcache._mypyc import mypyc_attr

if TYPE_CHECKING:
    from rwcache._locking.blocks import Entrance

ANY_TASK: Final = object()
_getrefcount: Final[Callable[[object], int]] = sys.getrefcount


@mypyc_attr(weakrefs=True)
class Seat:
    """What one lock knows about one thread. Thread ids are reused; seats are not."""

    def __init__(self, name: str, ident: int) -> None:
        self.ident: Final = ident
        self.name: Final = name  # the thread's object would keep a greenlet alive
        self.writes: tuple[Hold, ...] = ()  # nested, or the first one on its way in
        self.renew_mutex()
        # While these are equal the thread has no read, and need not search for one.
        self.reads_begun = 0
        self.reads_ended = 0
        self.garbage: list[object] = []  # dropped once the write lock is released
        self.pending: Hold | None = None  # passes from a statement's `__exit__` to its `__enter__`
        self.is_waiting = False
        self.looked_at = 0.0  # these two are for gil.py
        self.cpu_time = 0.0

    def renew_mutex(self) -> None:
        """It lets another thread end one of `writes` safely."""
        self.mutex = mutex = primitives.new_mutex()
        self.acquire: Any = mutex.acquire  # looking these up would cost as much as calling them
        self.release: Any = mutex.release

    def add_write(self, hold: Hold) -> None:
        """Add nothing if the thread's writes have all ended."""
        while before := self.writes:  # a finaliser can end one while we make the tuple
            after = (*before, hold)
            if self.writes is before:
                self.writes = after
                return

    def remove_inner_write(self, hold: Hold) -> bool:
        """Return False if it is the only one, since that must release the lock."""
        while len(before := self.writes) != 1 or before[0] is not hold:
            if hold not in before:  # then store nothing: its thread may be beginning another write
                return True
            after = tuple([other for other in before if other is not hold])
            if self.writes is before:
                self.writes = after
                return True
        return False


class Hold:
    """One acquisition. Whatever ends it has this object, so it can end no other."""

    held = False  # until then it is only announced
    alone = False  # no other thread can end it, or a write around it
    failed = False  # from then on any thread may end it, and a write is undone
    cut_off = False  # it failed while it was suspended, as in a generator that is closed
    task: object = ANY_TASK  # the task or greenlet that began a write
    exit: Callable[[object, object, object], None] | None = None  # its statement will call this

    def __init__(self, seat: Seat, write: bool, entrance: Entrance | None) -> None:
        self.seat: Final = seat
        self.write: Final = write
        self.entrance: Final = entrance  # None if no code of the user's can end it

    # For the layer that has data to protect.

    def finish(self) -> object:
        """Called before the release, until it returns. A write returns what is garbage now."""
        return None

    def orphan(self) -> None:
        """Its thread did not survive a fork."""
        self.failed = True

    def leave(self, kind: object, _error: object, _trace: object) -> None:
        """The `__exit__` of the statement that it was made for."""
        if self.entrance is not None:
            self.entrance.leave(self, kind)

    def is_abandoned(self) -> bool:
        """Whether it has failed, or has lost the statement that would end it.

        A `with` statement refers to its exit until it has called it. If nothing else does and the
        hold is still there, then that call was cut short, or there was no stack left to make it.
        Without the GIL a count can read too low, but only after another thread has dropped one
        of the two references. The block is over by then.
        """
        if _references(self) == _ONLY_ITS_OWN:
            self.failed = True
        return self.failed


def _references(hold: Hold) -> int:
    return _getrefcount(hold.exit)


def _calibrate() -> int:
    hold = Hold(Seat("", 0), False, None)
    hold.exit = hold.leave
    count = _references(hold)
    hold.exit = None
    return count


_ONLY_ITS_OWN: Final = _calibrate()
