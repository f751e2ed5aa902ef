"""The commits that wait for one watcher. Beyond its limit, a backlog cannot outgrow the cache."""

from __future__ import annotations

import collections
import time
from typing import Final

from rwcache._cache.journal import Changes
from rwcache._cache.values import MISSING
from rwcache._cache.wakeups import Bells, ring
from rwcache._locking.atomic import exclusively
from rwcache._locking.waiting import Waiters


class Batch:
    """The changes of one commit, or of several that were merged. Without any, only time passed."""

    __slots__ = ("changes", "generation", "merged", "moment", "weight")

    def __init__(self, generation: int, changes: Changes | None) -> None:
        self.generation = generation
        self.changes = changes
        self.moment = time.time()  # read under the mutex, so the moments come in order
        self.merged = False
        self.weight = 0 if changes is None else len(changes) or 1  # even no change takes room


class Backlog:
    def __init__(self, generation: int, limit: int, waiters: Waiters) -> None:
        self.closed = False
        self.bells: Bells = {}  # rung by each commit, and at the close
        self.delivered = generation - 1  # the consumer has dealt with all up to this generation
        self.delivery_bells: Bells = {}
        self.in_hand = 0  # the weight of what it is dealing with
        self._taken = self._latest = generation
        self._batches: collections.deque[Batch] = collections.deque()
        self._weight = 0
        self._limit: Final = limit
        self._waiters: Final = waiters  # for their mutex, which a fork replaces

    def undelivered(self) -> int:
        return exclusively(self._waiters.records_mutex, lambda: self._weight + self.in_hand)

    def put(self, generation: int, changes: Changes) -> None:
        """Safe to repeat, as an interrupted writer does."""
        exclusively(self._waiters.records_mutex, self._put, generation, changes)
        if self.bells:
            ring(self.bells)

    def _put(self, generation: int, changes: Changes) -> None:
        if generation <= self._latest or self.closed:
            return
        batch = Batch(generation, changes)
        if self._batches and self._weight + batch.weight > self._limit:
            self._merge(self._batches[-1], batch, changes)
        else:  # there is no call in these three lines, so no signal handler can part them
            self._latest = generation
            self._weight += batch.weight
            self._batches += (batch,)

    def _merge(self, last: Batch, batch: Batch, changes: Changes) -> None:
        # Until its first merge, a batch shares its dict with the other watchers.
        known = last.changes or {}
        known = known if last.merged else known.copy()
        combined = {key: (known.get(key, change)[0], change[1]) for key, change in changes.items()}
        try:
            self._extend(last, batch, known, combined)
        except BaseException:  # from a signal handler: nobody may take half a commit
            self._extend(last, batch, known, combined)
            raise

    def _extend(self, last: Batch, batch: Batch, known: Changes, combined: Changes) -> None:
        known |= combined
        last.changes, last.merged = known, True
        last.generation, last.moment = batch.generation, batch.moment
        self._latest = batch.generation
        for key, (old, new) in combined.items():
            if old is new and old is MISSING:
                del known[key]
        weight = len(known) or 1
        self._weight, last.weight = self._weight + weight - last.weight, weight

    def take(self) -> Batch:
        """Return the next batch. Asking shows that the consumer has dealt with the last one."""
        batch = exclusively(self._waiters.records_mutex, self._take)
        if self.delivery_bells:
            ring(self.delivery_bells)
        return batch

    def _take(self) -> Batch:
        batch = self._batches.popleft() if self._batches else Batch(self._taken, None)
        self.delivered, self._taken = self._taken, batch.generation
        self._weight, self.in_hand = self._weight - batch.weight, batch.weight
        return batch

    def close(self) -> None:
        self.closed = True
        exclusively(self._waiters.records_mutex, self._clear)
        ring(self.bells)
        ring(self.delivery_bells)

    def _clear(self) -> list[Batch]:
        """Return the garbage, so that its finalisers run outside the mutex."""
        garbage = list(self._batches)
        self._batches.clear()
        self._weight = self.in_hand = 0
        return garbage

    def after_fork(self) -> None:
        self.bells, self.delivery_bells = {}, {}
        self.closed = True
