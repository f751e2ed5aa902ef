"""A journal under a lock: reads that skip the lock, read blocks, and writes of one step."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, Final, TypeVar

from rwcache._cache.contents import Contents
from rwcache._cache.journal import Journal
from rwcache._cache.sources import EXPIRED, Source, State, new_mapping
from rwcache._cache.transaction import Shared, Transaction
from rwcache._cache.values import MISSING, Key, Value
from rwcache._cache.versions import Version, last_committed, try_read
from rwcache._locking import primitives
from rwcache._locking.blocks import Entrance
from rwcache._locking.holds import Hold, Origin, Seat
from rwcache._locking.raw import RawLock

T = TypeVar("T")
A = TypeVar("A")
B = TypeVar("B")

# Without the GIL, readers that sleep through a write on their holds all wake at once. They collide
# on CPython's mutexes, which yield the CPU, and then keep the next writer waiting for 100 ms. So
# there they first look again a few times, after these many seconds, and hold nothing.
_NAPS: Final = [] if primitives.has_gil() else [0.00005, 0.0001, 0.0002, *[0.0005] * 30]


class Store(Shared, Source):
    def __init__(self, lock: RawLock, contents: Contents, kinds: tuple[type, type]) -> None:
        super().__init__(lock, contents, kinds)
        self._latest: weakref.ref[Version] | None = None

    def new_hold(self, seat: Seat, entrance: Entrance) -> Hold:
        self.check_usable()
        if entrance.write:
            return Transaction(self, seat, entrance)
        if self.lock.gil.active and entrance.timeout != 0:
            self.lock.gil.offer(seat)
        return Reading(self, seat, entrance)

    # Reading

    def get(self, key: Any, default: object) -> Value:
        """`try_read` written out, because the call would double its cost."""
        stamp = self.lock.stamp
        value = self.journal.contents.items.get(key, default)
        if stamp is self.lock.stamp and stamp is not None and self.refusal is None:
            return value
        return self._get_when_busy(key, default)

    def _get_when_busy(self, key: Key, default: object) -> Value:
        return self._read_when_busy(lambda journal: [journal.contents.items.get(key, default)])[0]

    def size(self) -> int:
        return self._peek(_size)

    def read(self, question: Callable[[State], T]) -> T:
        """For the reads that take long enough to make a busy thread of their caller."""
        seat = self.lock.seat()  # tells the policy of a thread that may never lock
        if self.lock.gil.active:
            self.lock.gil.offer(seat)
        return self._peek(question)

    def _peek(self, question: Callable[[Journal], T]) -> T:
        self.check_usable()
        answer = try_read(self.lock, self.journal, question)
        return self._read_when_busy(question) if answer is MISSING else answer

    def _read_when_busy(self, question: Callable[[Journal], T]) -> T:
        self.check_usable()
        for nap in _NAPS:
            if self.lock.waiters.everyone or self.lock.seat().writes:
                break
            primitives.sleep(nap)
            answer = try_read(self.lock, self.journal, question)
            if answer is not MISSING:
                self.check_usable()
                return answer
        return self.read_locked(question, None)

    def read_locked(self, question: Callable[[Journal], T], timeout: float | None) -> T:
        """Wait for a write that is under way, but overtake the writers that are only waiting."""
        lock = self.lock
        hold = Hold(lock.seat(), False, None)
        try:
            lock.acquire_read(hold, timeout, True)
            self.check_usable()
            answer = question(self.journal)
            lock.end(hold)
        except BaseException:
            hold.failed = True  # needs no stack, unlike the call
            lock.end(hold)
            raise
        return answer

    def describe(self, things: str) -> str:
        if (refusal := self.refusal) is not None:
            return str(refusal())
        revision = self.journal.revision
        if self.lock.stamp is None:
            return "being written"
        return f"{revision.size} {things}, generation {revision.generation}"

    def refuse_to_wait_if_holding(self) -> None:
        if self.lock.is_reading() or self.lock.is_writing():
            raise RuntimeError("cannot wait while this thread holds the lock: nobody could write")

    # Versions

    def committed(self) -> Version:
        """The last committed state, at once. All who ask within one generation share it."""
        self.check_usable()
        latest = self._latest
        version = None if latest is None else latest()
        if version is None or version.generation != self.journal.revision.generation:
            version = last_committed(self.lock, self.journal)
            self._latest = version.reference
        return version

    def present(self, _state: object) -> Version:
        """A question for `read`, which waits until no other thread has a transaction open."""
        if self.lock.stamp is None and self.open_blocks(self.lock.seat()):
            raise RuntimeError(
                "cannot take a version inside write(): its changes may yet be undone"
            )
        return self.committed()

    # Writing

    def put(self, key: Key, value: Value) -> None:
        self.change(_PUT, key, value, True)

    def pop(self, key: Key, default: object) -> Value:
        value: Value = self.change(_POP, key, default, True)
        return value

    def change(self, step: Callable[[Transaction, A, B], T], a: A, b: B, wait: bool) -> T:
        """Be a whole write block around `step`. Without `wait`, raise Busy rather than wait."""
        lock = self.lock
        transaction = Transaction(self, lock.seat(), None)
        try:
            if wait:
                lock.acquire_write(transaction, None)
            elif not lock.try_write(transaction):
                lock.sweep()
                raise Busy
            transaction.open()
            result = step(transaction, a, b)
            lock.end(transaction)
        except BaseException:
            transaction.failed = True
            lock.end(transaction)
            raise
        return result


class Busy(Exception):
    pass


class Reading(Hold, Source):
    """One read block."""

    def __init__(self, cache: Shared, seat: Seat, origin: Origin) -> None:
        Hold.__init__(self, seat, False, origin)
        self._cache: Final = cache

    def begin(self) -> object:
        self._cache.check_usable()
        return new_mapping(self._cache.view_kind, self)

    def _journal(self) -> Journal:
        if not self.held or self.failed:
            raise RuntimeError(EXPIRED)
        return self._cache.journal

    def get(self, key: Any, default: object) -> Value:
        return self._if_still_held(self._journal().contents.items.get(key, default))

    def size(self) -> int:
        return self.read(_size)

    def read(self, question: Callable[[Journal], T]) -> T:
        return self._if_still_held(question(self._journal()))

    def _if_still_held(self, answer: T) -> T:
        """A view can be used on another thread, where the block may end at any moment."""
        self._journal()
        return answer

    def describe(self, things: str) -> str:
        journal = self._cache.journal
        if not self.held:
            return "ended"
        return f"{_size(journal)} {things}, generation {journal.revision.generation}"


def _size(journal: Journal) -> int:
    return len(journal.contents.items)


_PUT: Final[Callable[..., Any]] = Transaction.put
_POP: Final[Callable[..., Any]] = Transaction.pop
