"""A cache's commits, one after another, for a `for` loop or an `async for`."""

from __future__ import annotations

import collections
import contextlib
import math
import time
from collections.abc import Iterator
from typing import Any, Generic, Literal, NoReturn, Self, TypeVar

from rwcache._cache.backlog import Backlog
from rwcache._cache.events import Commit, Narrator
from rwcache._cache.store import Store
from rwcache._cache.values import MISSING
from rwcache._cache.versions import Version
from rwcache._cache.wakeups import wait_until, wait_until_async
from rwcache._locking import primitives
from rwcache._locking.atomic import discard

E = TypeVar("E")

MAX_BACKLOG = 100_000


class Stream(Generic[E]):
    """What a watch and a subscription both run on. The cache refers to its `owner` only weakly."""

    def __init__(
        self,
        owner: object,
        store: Store,
        narrator: Narrator[Any, Any, E],
        initial: bool,
        max_backlog: int,
    ) -> None:
        if store.lock.is_writing() and store.open_blocks(store.lock.seat()):
            raise RuntimeError("cannot watch or subscribe inside write(): it may yet be undone")
        self.store, self.narrator, self._initial = store, narrator, initial
        self._ready: collections.deque[Commit[E]] = collections.deque()
        self._moment = time.time()
        while True:  # never waits: a commit that falls between the state and the listing is seen
            version = store.committed()
            self.backlog: Backlog = Backlog(version.generation, max_backlog, store.lock.waiters)
            self.backlog.in_hand = version.size() if initial else 0
            store.audience.add(self.backlog, owner)
            if store.journal.revision.generation == version.generation:
                break
            del store.audience.backlogs[self.backlog]
        self._generation = version.generation
        self._start = version if initial or narrator.needs_start else None

    def close(self) -> None:
        self.store.audience.backlogs.pop(self.backlog, None)
        self.backlog.close()
        self._ready, self._start = collections.deque(), None

    def wait(self, deadline: float) -> Commit[E] | Literal["closed"] | None:
        bells, patience = self.backlog.bells, self.narrator.patience
        return self.look() or wait_until(bells, self.look, deadline, patience)

    def look(self) -> Commit[E] | Literal["closed"] | None:
        ready = self._ready
        if self.backlog.closed:
            return "closed"
        try:
            if (start := self._start) is not None:
                ready += self._begin(start)
                self._start = None
            if not ready:
                ready += self._narrate_next()
        except BaseException:
            self.close()  # a commit may be half told, and must not be skipped in silence
            raise
        return ready.popleft() if ready else None

    def _begin(self, start: Version) -> Iterator[Commit[E]]:
        items = start.read(lambda state: state.snapshot())
        self.narrator.start({} if self._initial else items, self._moment)
        if self._initial:
            events = self.narrator.events({key: (MISSING, items[key]) for key in items}, False)
            yield Commit(start.generation, tuple(events))

    def _narrate_next(self) -> Iterator[Commit[E]]:
        batch = self.backlog.take()
        changes = batch.changes
        if events := tuple(
            self.narrator.pass_time(batch.moment, (changes or {}) if batch.merged else {})
        ):
            yield Commit(self._generation, events)
        if changes is not None:
            self._generation = batch.generation
            events = tuple(self.narrator.events(changes, batch.merged))
            yield Commit(batch.generation, events, batch.merged)


class Watch(Generic[E]):
    """What `watch()` gives: whole commits, in order, for one consumer. It starts no thread."""

    def __init__(
        self,
        store: Store,
        narrator: Narrator[Any, Any, E],
        initial: bool,
        max_backlog: int,
    ) -> None:
        if not isinstance(max_backlog, int):
            raise TypeError(f"max_backlog must be a number of changes, not {max_backlog!r}")
        if max_backlog < 1:
            raise ValueError(f"max_backlog must be at least 1, not {max_backlog!r}")
        self._consumers: list[object] = []
        self._stream = Stream(self, store, narrator, initial, max_backlog)

    @property
    def closed(self) -> bool:
        return self._stream.backlog.closed

    def close(self) -> None:
        """End the consumer's loop, from any thread. What it has not been given is dropped."""
        self._stream.close()

    def next(self, timeout: float | None = None) -> Commit[E]:
        """Return the next commit. Raises TimeoutError, or RuntimeError once the watch is closed."""
        primitives.check_timeout(timeout)
        with self._consuming():
            commit = self._stream.wait(primitives.deadline_for(timeout))
        if commit is None:
            raise TimeoutError(f"no commit within {timeout:g} s")
        if commit == "closed":
            raise RuntimeError("this watch is closed")
        return commit

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Commit[E]:
        with self._consuming():
            commit = self._stream.wait(math.inf)
        if not isinstance(commit, Commit):
            raise StopIteration
        return commit

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Commit[E]:
        import asyncio

        stream = self._stream
        with self._consuming():
            await asyncio.sleep(0)  # a busy writer must not keep the loop from its other tasks
            bells, patience = stream.backlog.bells, stream.narrator.patience
            commit = stream.look() or await wait_until_async(bells, stream.look, math.inf, patience)
        if not isinstance(commit, Commit):
            raise StopAsyncIteration
        return commit

    @contextlib.contextmanager
    def _consuming(self) -> Iterator[None]:
        self._stream.store.refuse_to_wait_if_holding()
        me = object()
        try:
            self._consumers.append(me)
            if self._consumers[0] is not me and not self.closed:
                raise RuntimeError("a watch has one consumer: call watch() again for another")
            yield
        finally:
            discard(self._consumers, me)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a watch cannot be copied or pickled: call watch() again")

    def __repr__(self) -> str:
        backlog = self._stream.backlog
        return f"<Watch: {'closed' if backlog.closed else f'{backlog.undelivered()} changes'}>"
