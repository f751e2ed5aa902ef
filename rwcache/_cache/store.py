"""A table under a lock: reads that skip the lock, the plain write, and what a commit sets off."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, TypeVar, TypeVarTuple

from rwcache._cache.loads import Loads
from rwcache._cache.table import MISSING, PLACES, Changes, Contents, Edit, Table
from rwcache._locking import fork, primitives
from rwcache._locking.guards import Guard
from rwcache._locking.holds import Hold
from rwcache._locking.primitives import Bell
from rwcache._locking.raw import RawLock

K = TypeVar("K")
V = TypeVar("V")
T = TypeVar("T")
Ts = TypeVarTuple("Ts")


# Without the GIL, readers that sleep through a write on their holds all wake at once. They collide
# on CPython's mutexes, which yield the CPU, and then keep the next writer waiting for 100 ms. So
# there they first look again a few times, after these many seconds, and hold nothing.
_NAPS = (0.0,) if primitives.has_gil() else (0.00005, 0.0001, 0.0002, *[0.0005] * 30, 0.0)


class Store(Generic[K, V]):
    __slots__ = (
        "__weakref__",
        "_committed",
        "bells",
        "generation",
        "give_up",
        "listeners",
        "loads",
        "lock",
        "open",
        "overtaking_read",
        "table",
    )

    def __init__(
        self, lock: RawLock, contents: Contents[K, V], give_up: Callable[[Exception], None]
    ) -> None:
        self.give_up = give_up  # for a table that is torn, and must not be seen again
        self.lock = lock
        self.table = Table(contents)
        self.generation = 0
        self.open: list[Block[K]] = []  # the writer's transactions, outermost first
        self.loads: Loads[K, V] = Loads()
        # Told of each commit under the lock, so they only pass it on. One may be told twice.
        self.listeners: dict[object, Callable[[int, Changes[K, V]], None]] = {}
        self.bells: dict[Bell, None] = {}  # rung by each commit
        self.overtaking_read: Guard[None] = Guard(lock, False, overtake=True)
        self._committed: list[Edit[K, V] | Contents[K, V]] = []
        fork.register(self._after_fork)

    def peek(self, read: Callable[[*Ts], T], *args: *Ts) -> T:
        """Return `read(*args)` for one committed state. It must be safe to run beside a writer.

        It runs without the lock, and counts if the lock's stamp shows that no write overlapped
        it. Otherwise it runs again, under the lock.
        """
        lock = self.lock
        for nap in _NAPS:
            stamp = lock.stamp
            if stamp is not None:
                try:
                    result = read(*args)
                    if stamp is lock.stamp:
                        return result
                    del result  # it may refer to the table, which the writer would then copy
                except (KeyError, RuntimeError):  # how a table that is changing shows it
                    if stamp is lock.stamp:
                        raise
            if not nap or lock.waiters.writers or lock.seats.seat.writes:
                break
            primitives.sleep(nap)
        with self.overtaking_read:
            return read(*args)

    def offer_gil(self) -> None:
        """For the reads that take long enough to make a busy thread of their caller."""
        self.lock.courtesy.offer(self.lock.seats.seat)

    def try_put(self, key: K, value: V) -> bool:
        """Store without a transaction, if the lock is free and one assignment is all it takes."""
        lock, table = self.lock, self.table
        seat = lock.seats.seat
        if seat.writes or table.indexes.by_name:
            return False
        hold = seat.brief
        if hold is None or hold.failure is not None:
            hold = seat.brief = Hold(seat, True)
        try:
            if plain := lock.try_write(hold) and not (self.listeners or self.bells):
                try:
                    table.changing = True
                    if table.lent:
                        table.reclaim()
                    old = table.items.get(key, MISSING)  # dropped after the release
                    if old is MISSING:
                        table.entries[key] = (next(PLACES), key, ())
                    table.items[key] = value
                    self.generation += 1
                finally:
                    table.changing = False
            lock.release_write(hold)
        except BaseException:
            hold.failure = BaseException
            lock.end(hold)
            raise
        return plain

    def commit(self) -> None:
        table = self.table
        if table.log:
            self._committed, table.log = table.log, []  # no call here, so no signal handler
            self.generation += 1

    def announce(self, garbage: list[object]) -> None:
        """Follows a commit, and is safe to repeat."""
        if not self._committed:
            return
        garbage.append(self._committed)  # the old values may have finalisers
        if listeners := self.listeners.copy():
            changes = self.table.changes(self._committed)
            for listener in listeners.values():
                listener(self.generation, changes)
        for bell in self.bells.copy():
            bell.ring()
        self._committed = []

    def refuse_if_uncommitted(self, action: str) -> None:
        """For a caller that holds a read, and so is the only one who can have a transaction."""
        if self.open:
            raise RuntimeError(f"cannot {action} inside write(): its changes may yet be undone")

    def _after_fork(self) -> None:
        if not self.lock.is_writing():
            self.table.changing = False
        self.bells.clear()


class Block(Generic[K]):
    """What a store knows of an open transaction."""

    __slots__ = ("cleared", "deleted", "mark", "shared", "spoiled")

    def __init__(self, mark: int) -> None:
        self.mark = mark  # the length of the log when it began
        self.shared = False  # has changes that were not made through it
        self.spoiled = False  # was undone because blocks ended out of order
        # What cancels loads at the commit. The log leaves out deletes of absent keys.
        self.deleted: list[K] = []
        self.cleared = False

    def absorb(self, inner: Block[K]) -> None:
        """Take over a block inside this one that has ended well."""
        self.shared = True
        self.deleted += inner.deleted
        self.cleared |= inner.cleared
