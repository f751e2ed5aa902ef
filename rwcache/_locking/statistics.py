"""The figures that waits and holds add up to."""

import dataclasses
from typing import Literal, NamedTuple

MOST_NAMED = 10  # holders, and waiters, in one message


class LockUser(NamedTuple):
    """A thread that holds the lock or waits for it."""

    thread: str
    mode: Literal["read", "write"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class LockStatistics:
    """A lock's present users, and totals since it was made. Times are in seconds.

    `contended` counts the acquisitions that had to queue, and `timeouts` those that gave up.

    Every write hold is timed. Reads count as a hold only for as long as they kept a writer waiting,
    because a look at the clock would slow the uncontended read.
    """

    holders: tuple[LockUser, ...]
    waiters: tuple[LockUser, ...]
    contended: int
    timeouts: int
    total_wait: float
    longest_wait: float
    total_hold: float
    longest_hold: float


def describe(holders: list[LockUser], waiters: list[LockUser]) -> str:
    parts = []
    for label, users in (("held by", holders), ("wanted by", waiters)):
        if names := [f"{user.thread!r} ({user.mode})" for user in users[:MOST_NAMED]]:
            parts.append(f"{label} {', '.join(names)}" + " and others" * (len(users) > MOST_NAMED))
    return "; ".join(parts) or "free"


class Meter:
    """Adds up the waits."""

    __slots__ = (
        "_contended",
        "_longest_read",
        "_longest_wait",
        "_timeouts",
        "_total_read",
        "_total_wait",
    )

    def __init__(self) -> None:
        self._contended = self._timeouts = 0
        self._total_wait = self._longest_wait = 0.0
        self._total_read = self._longest_read = 0.0

    def count_wait(self, seconds: float, on_readers: float, timed_out: bool) -> None:
        self._contended += 1
        self._timeouts += timed_out
        self._total_wait += seconds
        self._longest_wait = max(self._longest_wait, seconds)
        self._total_read += on_readers
        self._longest_read = max(self._longest_read, on_readers)

    def read(
        self,
        holders: list[LockUser],
        waiters: list[LockUser],
        total_write: float,
        longest_write: float,
    ) -> LockStatistics:
        return LockStatistics(
            holders=tuple(holders),
            waiters=tuple(waiters),
            contended=self._contended,
            timeouts=self._timeouts,
            total_wait=self._total_wait,
            longest_wait=self._longest_wait,
            total_hold=total_write + self._total_read,
            longest_hold=max(longest_write, self._longest_read),
        )
