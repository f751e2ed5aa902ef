"""Turns a backlog into commits, on the consumer's thread. Watches and subscriptions run on it."""

from __future__ import annotations

import collections
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from rwcache._cache.store import queries
from rwcache._cache.store.access import Tables
from rwcache._cache.store.entries import Entry
from rwcache._cache.store.loans import KEYS
from rwcache._cache.store.log import Changes
from rwcache._cache.store.versions import Version, last_serial
from rwcache._cache.wakeups import wait_until, wait_until_async
from rwcache._cache.watching.backlog import Backlog, Batch
from rwcache._cache.watching.events import Narrator
from rwcache._cache.watching.watchers import Keys

C = TypeVar("C")

MAX_BACKLOG = 100_000
_UNTIL_TOLD = 0.001  # seconds; a last commit that is for other keys rings no bell

Events = list[tuple[Any, ...]]  # for each table


class Stream(Generic[C]):
    """`make(batch, events)` gives the commit that the consumer sees."""

    def __init__(
        self,
        source: Tables,
        narrators: Sequence[Narrator[Any]],
        make: Callable[[Batch, Events], C],
        *,
        initial: bool,
        max_backlog: int,
        keys: Keys = None,
        with_versions: bool = False,
    ) -> None:
        if not isinstance(max_backlog, int):
            raise TypeError(f"max_backlog must be a number of changes, not {max_backlog!r}")
        if max_backlog < 1:
            raise ValueError(f"max_backlog must be at least 1, not {max_backlog!r}")
        source.check_usable()
        source.refuse_inside_write("watch or subscribe")
        self.source, self._narrators, self._make, self._initial = source, narrators, make, initial
        self.ready: collections.deque[C] = collections.deque()
        self.backlog = Backlog(source, keys, with_versions)
        moment, versions = time.time(), self.backlog.begin(max_backlog)
        if (ending := self.backlog.ending()) is not None:
            raise ending
        # What the clock alone does is told as if it belonged to the last commit.
        self._last = Batch(last_serial(versions), [])
        self._last.generation, self._last.moment = versions[0].generation, moment
        self._last.versions = versions if with_versions else None
        needs_start = initial or any(narrator.needs_start for narrator in narrators)
        self._start = versions if needs_start else None
        if initial:
            self.backlog.in_hand = sum(map(Version.size, versions)) if keys is None else len(keys)

    def end(self) -> None:
        """Give out the commits that have been made, and no more."""
        self.source.lock.sweep()  # without the GIL, only a writer's own thread sees that it gave up
        self.backlog.end()

    def close(self) -> None:
        """Drop what has not been given out."""
        self.backlog.drop()
        self.ready, self._start, self._last = collections.deque(), None, Batch(0, [])

    def wait(self, deadline: float) -> bool:
        """Return whether a commit is `ready`, or else the stream is at its end, in time."""
        bells = self.backlog.bells
        return self._look() or bool(wait_until(bells, self._look, deadline, self._patience))

    async def wait_async(self, deadline: float) -> None:
        if not self._look():
            await wait_until_async(self.backlog.bells, self._look, deadline, self._patience)

    def _patience(self) -> float:
        if self.backlog.ended:
            return _UNTIL_TOLD
        return min(narrator.patience() for narrator in self._narrators)

    def _look(self) -> bool:
        backlog, ready, start, last = self.backlog, self.ready, self._start, self._last
        if backlog.is_untold():
            self.source.lock.sweep()  # its writer may have run out of stack
        has_ended = backlog.dropped or (backlog.ended and not backlog.is_untold())
        if start is not None and not backlog.dropped:
            self._tell(self._begin(start, last), ready)
        while not ready and not backlog.dropped:
            was_cut_short, batch = backlog.taken is not None, backlog.take()
            is_due = batch.changes or not has_ended  # the clock stops with the last commit
            self._tell(self._narrate(batch, last) if is_due else iter(()), ready)
            if not (batch.changes or was_cut_short):
                break
        if backlog.dropped:
            ready.clear()
        return bool(ready) or has_ended

    def _tell(self, commits: Iterator[C], ready: collections.deque[C]) -> None:
        try:
            ready += commits
            self._start = self.backlog.taken = None
        except BaseException:
            self.close()  # a commit may be half told, and must not be skipped in silence
            raise

    def _begin(self, versions: list[Version], last: Batch) -> Iterator[C]:
        events = []
        for narrator, version in zip(self._narrators, versions, strict=True):
            entries = self._entries(version) if self._initial or narrator.needs_start else []
            known = {} if self._initial else {entry.key: entry.value for entry in entries}
            narrator.start(known, last.moment)
            added: Changes = {entry.key: (None, entry) for entry in entries if self._initial}
            events.append(tuple(narrator.events(added, False)))
        if self._initial:
            yield self._make(last, events)

    def _entries(self, version: Version) -> list[Entry]:
        keys = self.backlog.keys
        found = map(version.entry, version.ask(queries.loop, KEYS, False) if keys is None else keys)
        return [entry for entry in found if entry is not None]

    def _narrate(self, batch: Batch, last: Batch) -> Iterator[C]:
        changes, merged = batch.changes or [{}] * len(self._narrators), batch.merged
        parts = list(zip(self._narrators, changes, strict=True))
        events = [tuple(each.pass_time(batch.moment, its if merged else {})) for each, its in parts]
        if any(events):
            yield self._make(last, events)
        if batch.changes:
            events = [tuple(each.events(its, merged)) for each, its in parts]
            if any(events) or merged or self.backlog.keys is None:
                yield self._make(batch, events)
            last.serial, last.generation = batch.serial, batch.generation
            last.versions = batch.versions
