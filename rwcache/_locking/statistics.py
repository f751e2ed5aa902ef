"""The figures that waits and holds add up to."""

import dataclasses
from typing import Literal, NamedTuple

from rwcache._locking import primitives


class LockUser(NamedTuple):
    """A thread that holds the lock or waits for it."""

    thread: str
    mode: Literal["read", "write"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class LockStatistics:
    """A lock's present users, and totals since it was made. Times are in seconds.

    Every write hold is timed. Reads count as a hold only for as long as they kept a writer
    waiting, because a look at the clock would slow the uncontended read.
    """

    holders: tuple[LockUser, ...]
    waiters: tuple[LockUser, ...]
    contended: int
    timeouts: int
    total_wait: float
    longest_wait: float
    total_hold: float
    longest_hold: float


def describe(now: LockStatistics) -> str:
    parts = [
        f"{label} " + ", ".join(f"{user.thread!r} ({user.mode})" for user in users)
        for label, users in (("held by", now.holders), ("wanted by", now.waiters))
        if users
    ]
    return "; ".join(parts) or "free"


class Meter:
    __slots__ = (
        "_contended",
        "_longest_read",
        "_longest_wait",
        "_mutex",
        "_timeouts",
        "_total_read",
        "_total_wait",
        "longest_write",
        "total_write",
    )

    def __init__(self) -> None:
        self.total_write = self.longest_write = 0.0  # changed only under the write lock
        self._mutex = primitives.new_mutex()  # guards the rest
        self._contended = self._timeouts = 0
        self._total_wait = self._longest_wait = 0.0
        self._total_read = self._longest_read = 0.0

    def reset_mutex(self) -> None:
        self._mutex = primitives.new_mutex()

    def count_wait(self, seconds: float, on_readers: float, timed_out: bool) -> None:
        primitives.exclusively(self._mutex, self._add_wait, seconds, on_readers, timed_out)

    def _add_wait(self, seconds: float, on_readers: float, timed_out: bool) -> None:
        self._contended += 1
        self._timeouts += timed_out
        self._total_wait += seconds
        self._longest_wait = max(self._longest_wait, seconds)
        self._total_read += on_readers
        self._longest_read = max(self._longest_read, on_readers)

    def read(self, holders: list[LockUser], waiters: list[LockUser]) -> LockStatistics:
        return LockStatistics(
            holders=tuple(holders),
            waiters=tuple(waiters),
            contended=self._contended,
            timeouts=self._timeouts,
            total_wait=self._total_wait,
            longest_wait=self._longest_wait,
            total_hold=self.total_write + self._total_read,
            longest_hold=max(self.longest_write, self._longest_read),
        )
