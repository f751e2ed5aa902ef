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
from rwcache._locking.gil import pace

# What a commit's version keeps alive, as so many changes would: for each table that has changed,
# and for each of its sorted indexes, whose nodes on the way to each change were copied.
_VERSION: Final = 4
_PATH: Final = 6
_LEAVES: Final = 3
_FREE_VERSIONS: Final = 100  # these take too little to matter, so a small limit counts only changes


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
        self.moment = 0.0  # a `time.time()`, read under the mutex so that they come in order
        self.merged = False
        self.is_shared = True  # other watchers have the same dicts
        self.is_whole = True  # false while a commit is being merged into it
        self.weight = 0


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
        return exclusively(self._waiters.records_mutex, self._undelivered)

    def _undelivered(self) -> int:
        return 0 if self.dropped else self._weight + self.in_hand

    def hear(self, commit: Committed) -> None:
        """What takes long is done outside the mutex, for which an event loop may be waiting."""
        if self._wants(commit.serial):
            changes = [_of_keys(commit.changes(table), self.keys) for table in self.tables]
            batch = Batch(commit.serial, changes)
            batch.generation, batch.merged = self.tables[0].revision.generation, commit.merged
            if self._with_versions:
                batch.versions = last_versions(self._log, self.tables)
            last = exclusively(self._waiters.records_mutex, self._put, batch)
            if last is not None:
                self._merge(last, batch)
        super().hear(commit)

    def _wants(self, serial: int) -> bool:
        return self.latest < serial <= self.ends_at and not self.dropped

    def _put(self, batch: Batch) -> Batch | None:
        """If the backlog is full, return the batch to merge it into."""
        batches = self._batches
        if not self._wants(batch.serial):
            return None
        if batches and (self._weight >= self._limit or not batches[-1].is_whole):
            batches[-1].is_whole, self.has_overflowed = False, True
            return batches[-1]
        batch.moment, batch.weight = time.time(), self._weigh(batch.changes)
        # There is no call in these three lines, so no signal handler can part them.
        self.latest = batch.serial
        self._weight += batch.weight
        batches += (batch,)
        return None

    def _weigh(self, changes: list[Changes]) -> int:
        """In changes. Even a commit that changed nothing takes room."""
        weight, counts_versions = 0, self._with_versions and len(self._batches) > _FREE_VERSIONS
        for at, of_table in enumerate(changes):
            weight += len(of_table)
            if counts_versions and of_table:
                contents = self.tables[at].contents
                weight += _VERSION
                for order in contents.orders:
                    keys_of_each = 1 + order.size // (len(contents.items) + 1)
                    weight += _PATH + _LEAVES * keys_of_each * len(of_table)
        return max(weight, 1) + (len(changes) // 4 if counts_versions else 0)

    def _merge(self, last: Batch, batch: Batch) -> None:
        """If this is cut short, the writer repeats it."""
        self._log.garbage += [last, last.versions]
        if last.is_shared:
            last.changes, last.is_shared = [changes.copy() for changes in last.changes], False
        if last.serial != batch.serial:
            for at, known in enumerate(last.changes):
                for step, (key, change) in enumerate(batch.changes[at].items()):
                    pace(step)
                    known[key] = (known.get(key, change)[0], change[1])
            last.serial = batch.serial
        for at, known in enumerate(last.changes):
            for step, (key, change) in enumerate(batch.changes[at].items()):
                pace(step)
                if change[1] is None and known.get(key) == (None, None):
                    del known[key]
        exclusively(self._waiters.records_mutex, self._end_merge, last, batch)

    def _end_merge(self, last: Batch, batch: Batch) -> None:
        weight, last.moment = self._weigh(last.changes), time.time()
        last.generation, last.versions = batch.generation, batch.versions
        self._weight, last.weight = self._weight + weight - last.weight, weight
        last.merged, last.is_whole, self.latest = True, True, last.serial

    def take(self) -> Batch:
        """Return the next batch. Asking shows that the consumer has dealt with the last one."""
        batch = exclusively(self._waiters.records_mutex, self._take)
        if self.delivery_bells:
            ring(self.delivery_bells)
        return batch

    def _take(self) -> Batch:
        if (batch := self.taken) is None:
            batches = self._batches
            if batches and batches[0].is_whole:
                batch = batches[0]  # from here on there is no call, so no signal handler loses it
                del batches[0]
            else:  # the clock stands still for a consumer that must first hear of a merge
                batch = Batch(self._last_taken, [])
                batch.moment, batch.is_whole = time.time(), not batches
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

    def _clear(self) -> collections.deque[Batch]:
        """Return the garbage, so that its finalisers run outside the mutex.

        The old queue stays as it is: this may be a signal handler, inside a method that uses it.
        """
        garbage, self._batches = self._batches, collections.deque()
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
    found: Changes = {}
    for step, key in enumerate(fewer):
        pace(step)
        if key in changes and key in keys:
            found[key] = changes[key]
    return found
