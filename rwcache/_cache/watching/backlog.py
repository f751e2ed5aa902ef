"""The commits that wait for one consumer. Beyond its limit, a backlog cannot outgrow its tables."""

from __future__ import annotations

import collections
import time
from typing import Final

from rwcache._cache.store.access import Tables
from rwcache._cache.store.entries import NO_LIMIT
from rwcache._cache.store.log import Changes, Committed
from rwcache._cache.store.versions import Version, last_serial, last_versions
from rwcache._cache.wakeups import Bells, ring
from rwcache._cache.watching.watchers import Keys, Watcher
from rwcache._locking.atomic import exclusively


class Batch:
    """The changes of one commit to each table, or of several commits that were merged."""

    __slots__ = (
        "changes",
        "generation",
        "is_shared",
        "is_whole",
        "merged",
        "moment",
        "serial",
        "versions",
        "weight",
    )

    def __init__(self, serial: int, changes: list[Changes]) -> None:
        self.serial = serial
        self.changes = changes  # without any, only time has passed
        self.generation = 0  # of the first table
        self.versions: list[Version] | None = None
        self.moment = time.time()  # read under the mutex, so the moments come in order
        self.merged = False
        self.is_shared = True  # other watchers have the same dicts
        self.is_whole = True  # false while a commit is being merged into it
        self.weight = _weight_of(changes)


class Backlog(Watcher):
    """The writer adds to it and the consumer takes from it, both under the lock's records mutex."""

    def __init__(self, source: Tables, keys: Keys, with_versions: bool) -> None:
        super().__init__(source.tables, keys)
        self.ends_at = NO_LIMIT  # it takes no commit after the one with this serial
        self.dropped = False  # it gives no more commits either
        self.has_overflowed = False
        self.latest = 0  # the serial of the last commit that it got
        self.delivered = -1  # the consumer has dealt with all up to this one
        self.delivery_bells: Bells = {}
        self.in_hand = 0  # the weight of what it is dealing with
        self.taken: Batch | None = None  # `take` gives this again, until the consumer clears it
        self._last_taken = 0
        self._batches: collections.deque[Batch] = collections.deque()
        self._weight = 0
        self._limit = NO_LIMIT
        self._with_versions: Final = with_versions
        self._log: Final = source.log
        self._waiters: Final = source.lock.waiters  # for their mutex, which a fork replaces

    def begin(self, limit: int) -> list[Version]:
        """Return the state that its commits follow. This never waits for a writer."""
        self.start()
        versions = last_versions(self._log, self.tables)
        exclusively(self._waiters.records_mutex, self._begin_after, last_serial(versions), limit)
        return versions

    def _begin_after(self, serial: int, limit: int) -> list[Batch]:
        garbage = []
        while self._batches and self._batches[0].serial <= serial:
            garbage.append(self._batches.popleft())
            self._weight -= garbage[-1].weight
        self.latest, self._last_taken, self._limit = max(self.latest, serial), serial, limit
        return garbage

    @property
    def ended(self) -> bool:
        return self.ends_at != NO_LIMIT

    def is_untold(self) -> bool:
        """Whether a commit can be seen already, while its writer has yet to tell the watchers."""
        edit = self._log.last
        return edit is not None and edit.serial <= min(self._log.serial, self.ends_at)

    def undelivered(self) -> int:
        return exclusively(self._waiters.records_mutex, lambda: self._weight + self.in_hand)

    def hear(self, commit: Committed) -> None:
        exclusively(self._waiters.records_mutex, self._put, commit)
        if self.bells:
            ring(self.bells)

    def _put(self, commit: Committed) -> None:
        if not self.latest < commit.serial <= self.ends_at or self.dropped:
            return
        changes = [_of_keys(commit.changes(table), self.keys) for table in self.tables]
        batch = Batch(commit.serial, changes)
        batch.generation, batch.merged = self.tables[0].revision.generation, commit.merged
        if self._with_versions:
            batch.versions = last_versions(self._log, self.tables)
        last = self._batches[-1] if self._batches else None
        if last is not None and (self._weight + batch.weight > self._limit or not last.is_whole):
            self._merge(last, batch)
        else:  # there is no call in these three lines, so no signal handler can part them
            self.latest = batch.serial
            self._weight += batch.weight
            self._batches += (batch,)

    def _merge(self, last: Batch, batch: Batch) -> None:
        """If this is cut short, the writer repeats it."""
        self._log.garbage.append(last.versions)
        if last.is_shared:
            last.changes, last.is_shared = [changes.copy() for changes in last.changes], False
        last.is_whole, self.has_overflowed = False, True
        for at, known in enumerate(last.changes):
            for key, change in batch.changes[at].items():
                known[key] = (known.get(key, change)[0], change[1])
        last.serial, last.generation, last.versions = batch.serial, batch.generation, batch.versions
        last.moment, last.merged, last.is_whole, self.latest = batch.moment, True, True, last.serial
        for at, known in enumerate(last.changes):
            for key, change in batch.changes[at].items():
                if change[1] is None and known[key][0] is None:
                    del known[key]
        weight = _weight_of(last.changes)
        self._weight, last.weight = self._weight + weight - last.weight, weight

    def take(self) -> Batch:
        """Return the next batch. Asking shows that the consumer has dealt with the last one."""
        batch = exclusively(self._waiters.records_mutex, self._take)
        if self.delivery_bells:
            ring(self.delivery_bells)
        return batch

    def _take(self) -> Batch:
        if (batch := self.taken) is None:
            has_one = bool(self._batches) and self._batches[0].is_whole
            batch = self._batches[0] if has_one else Batch(self._last_taken, [])
            if has_one:  # from here on there is no call, so a signal handler cannot lose it
                del self._batches[0]
            self.taken, self.delivered, self._last_taken = batch, self._last_taken, batch.serial
            self._weight, self.in_hand = self._weight - batch.weight, batch.weight
        return batch

    def end(self) -> None:
        exclusively(self._waiters.records_mutex, self._mark_end)
        if self.dropped or not self.is_untold():
            self.stop()
        ring(self.bells)

    def _mark_end(self) -> None:
        self.ends_at = min(self.ends_at, self._log.serial)

    def drop(self) -> None:
        self.dropped = True
        self.end()
        exclusively(self._waiters.records_mutex, self._clear)
        ring(self.delivery_bells)

    def _clear(self) -> list[Batch]:
        """Return the garbage, so that its finalisers run outside the mutex."""
        garbage = list(self._batches)
        self._batches.clear()
        self._weight = self.in_hand = 0
        return garbage

    def end_in_child(self) -> bool:
        was_open = not self.ended
        self.bells, self.delivery_bells = {}, {}
        self.ends_at, self.dropped = 0, True
        return was_open


def _of_keys(changes: Changes, keys: Keys) -> Changes:
    if keys is None:
        return changes
    fewer = keys if len(keys) < len(changes) else changes
    return {key: changes[key] for key in fewer if key in changes and key in keys}


def _weight_of(changes: list[Changes]) -> int:
    """Even a commit that changed nothing takes room."""
    weight = 0
    for of_table in changes:
        weight += len(of_table)
    return weight or min(len(changes), 1)
