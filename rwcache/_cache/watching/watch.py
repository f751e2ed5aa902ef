"""Commits, one after another, for a `for` loop or an `async for`."""

from __future__ import annotations

import math
from typing import Generic, NoReturn, Self, TypeVar

from rwcache._cache.wakeups import running_loop
from rwcache._cache.watching.events import Commit
from rwcache._cache.watching.stream import Stream
from rwcache._locking import primitives

C = TypeVar("C")
E = TypeVar("E")


class Commits(Generic[C]):
    """Whole commits, in order, for one consumer. It starts no thread.

    A signal handler runs only at a call or a loop. There is none between taking a commit from the
    stream and returning it, so a handler that raises cannot lose one.
    """

    def __init__(self, stream: Stream[C]) -> None:
        self._stream = stream
        self._consumers: dict[object, None] = {}

    @property
    def closed(self) -> bool:
        """Whether no further commit will arrive."""
        return self._stream.backlog.ended

    def close(self, *, drain: bool = False) -> None:
        """End the consumer's loop, from any thread. What it has not been given is dropped.

        With `drain`, the loop first gets every commit that was made before this call.
        """
        self._stream.end() if drain else self._stream.close()

    def next(self, timeout: float | None = None) -> C:
        """Return the next commit. Raises TimeoutError, or RuntimeError once the watch is closed."""
        primitives.check_timeout(timeout)
        commit = self._take(timeout)
        if commit is None:
            raise RuntimeError("this watch is closed")
        return commit

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> C:
        commit = self._take(None)
        if commit is None:
            raise StopIteration
        return commit

    def _take(self, timeout: float | None) -> C | None:
        me = object()
        try:
            self._consumers[me] = None
            self._check_consumer(me)
            if not self._stream.wait(primitives.deadline_for(timeout)):
                raise TimeoutError(f"no commit within {timeout:g} s")
            return self._first_ready()
        finally:
            del self._consumers[me]

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> C:
        import asyncio

        running_loop()
        me = object()
        try:
            self._consumers[me] = None
            self._check_consumer(me)
            await asyncio.sleep(0)  # a busy writer must not keep the loop from its other tasks
            await self._stream.wait_async(math.inf)
            commit = self._first_ready()
        finally:
            del self._consumers[me]
        if commit is None:
            raise StopAsyncIteration
        return commit

    def _check_consumer(self, me: object) -> None:
        self._stream.source.refuse_to_wait_if_holding()
        if next(iter(self._consumers.copy())) is not me and not self._stream.backlog.dropped:
            raise RuntimeError("a watch has one consumer: call watch() again for another")

    def _first_ready(self) -> C | None:
        if not (ready := self._stream.ready):
            return None
        commit = ready[0]
        del ready[0]
        return commit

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
        state = "closed" if self.closed else f"backlog {self._stream.backlog.undelivered()}"
        return f"<{type(self).__name__}: {state}>"


class Watch(Commits[Commit[E]]):
    """What `watch()` gives on a cache or a registry: whole commits, in order, for one consumer."""
