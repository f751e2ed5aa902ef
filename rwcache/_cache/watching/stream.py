"""Turns a backlog into commits, on the consumer's thread. Watches and subscriptions run on it."""

from __future__ import annotations

import collections
import math
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from rwcache._cache.store.access import Tables
from rwcache._cache.store.entries import Entry
from rwcache._cache.store.log import Changes
from rwcache._cache.store.versions import Version, last_serial
from rwcache._cache.wakeups import end_of_slice, wait_until, wait_until_async
from rwcache._cache.watching.backlog import Backlog, Batch
from rwcache._cache.watching.events import Narrator
from rwcache._cache.watching.watchers import Keys
from rwcache._locking import primitives

C = TypeVar("C")
T = TypeVar("T")

MAX_BACKLOG = 100_000
_UNTIL_TOLD = 0.001  # seconds; a last commit that is for other keys rings no bell

Events = list[tuple[Any, ...]]  # for each table
Ready = collections.deque[C]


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
        self.ready: Ready[C] = collections.deque()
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
        self._telling: Iterator[None] | None = None  # a batch whose events are half made
        self._pause_at = math.inf
        if initial:
            self.backlog.in_hand = sum(map(Version.size, versions)) if keys is None else len(keys)

    def end(self) -> None:
        """Give out the commits that have been made, and no more."""
        self.source.lock.sweep()  # without the GIL, only a writer's own thread sees that it gave up
        self.backlog.end()

    def close(self) -> None:
        """Drop what has not been given out."""
        self.backlog.drop()
        self.ready, self._last = collections.deque(), Batch(0, [])
        self._start = self._telling = None

    def wait(self, deadline: float) -> bool:
        """Return whether a commit is `ready`, or else the stream is at its end, in time."""
        bells = self.backlog.bells
        return self._look() or bool(wait_until(bells, self._look, deadline, self._patience))

    async def wait_async(self, deadline: float) -> None:
        if not self._look_briefly():
            await wait_until_async(self.backlog.bells, self._look_briefly, deadline, self._patience)

    def _patience(self) -> float:
        if self._telling is not None:
            return 0
        if self.backlog.ended:
            return _UNTIL_TOLD
        return min(narrator.patience() for narrator in self._narrators)

    def _look_briefly(self) -> bool:
        return self._look(end_of_slice())

    def _look(self, pause_at: float = math.inf) -> bool:
        """At `pause_at`, leave the work where it is, for the next look to go on with."""
        backlog, ready, self._pause_at = self.backlog, self.ready, pause_at
        if backlog.is_untold():
            self.source.lock.sweep()  # its writer may have run out of stack
        has_ended = backlog.dropped or (backlog.ended and not backlog.is_untold())
        while not backlog.dropped and (self._telling or not ready):
            is_last, start, last = False, self._start, self._last
            if (telling := self._telling) is None and start is not None:
                telling = self._begin(start, last, ready)
            elif telling is None:
                was_cut_short, batch = backlog.taken is not None, backlog.take()
                is_last = not (batch.changes or was_cut_short)
                # The clock stops with the last commit.
                is_due = batch.changes or (batch.is_whole and not has_ended)
                telling = self._narrate(batch, last, ready) if is_due else iter(())
            if not self._tell(telling) and not backlog.dropped:
                return False
            if is_last:
                break
        if backlog.dropped:
            ready.clear()
            self._telling = None
        return bool(ready) or has_ended or backlog.dropped

    def _tell(self, telling: Iterator[None]) -> bool:
        """Return whether it has come to its end."""
        try:
            for _pause in telling:
                self._telling = telling
                return False
            self._telling = self._start = self.backlog.taken = None
            return True
        except BaseException:
            self.close()  # a commit may be half told, and must not be skipped in silence
            raise

    # These generators yield only to pause.

    def _gather(self, steps: Iterable[T | None]) -> Generator[None, None, tuple[T, ...]]:
        found = []
        for step in steps:
            if step is not None:
                found.append(step)
            if self._pause_at != math.inf and primitives.now() > self._pause_at:
                yield
        return tuple(found)

    def _begin(self, versions: list[Version], last: Batch, ready: Ready[C]) -> Iterator[None]:
        events = []
        for narrator, version in zip(self._narrators, versions, strict=True):
            entries: Sequence[Entry] = ()
            if self._initial or narrator.needs_start:
                entries = yield from self._entries(version)
            yield from self._gather(narrator.start(() if self._initial else entries, last.moment))
            added: Changes = {}
            yield from self._gather(_add_each(entries if self._initial else (), added))
            events.append((yield from self._gather(narrator.events(added, False))))
        if self._initial:
            ready.append(self._make(last, events))

    def _entries(self, version: Version) -> Generator[None, None, Sequence[Entry]]:
        if (keys := self.backlog.keys) is not None:
            return (yield from self._gather(map(version.entry, keys)))
        by_place: dict[int, Entry] = {}
        mine = (it if it.born <= version.generation else None for it in version.candidates())
        yield from self._gather(it and by_place.setdefault(it.place, it) for it in mine)
        return (yield from self._gather(map(by_place.get, sorted(by_place))))

    def _narrate(self, batch: Batch, last: Batch, ready: Ready[C]) -> Iterator[None]:
        changes, merged = batch.changes or [{}] * len(self._narrators), batch.merged
        parts, events = list(zip(self._narrators, changes, strict=True)), []
        for narrator, its in parts:
            steps = narrator.pass_time(batch.moment, its if merged else {})
            events.append((yield from self._gather(steps)) if steps else ())
        if any(events):
            ready.append(self._make(last, events))
        if batch.changes:
            events = []
            for narrator, its in parts:
                events.append((yield from self._gather(narrator.events(its, merged))))
            if any(events) or merged or self.backlog.keys is None:
                ready.append(self._make(batch, events))
            last.serial, last.generation = batch.serial, batch.generation
            last.versions = batch.versions


def _add_each(entries: Iterable[Entry], added: Changes) -> Iterator[None]:
    for entry in entries:
        added[entry.key] = (None, entry)
        yield None
