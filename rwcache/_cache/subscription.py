"""A thread that runs over a cache's commits, and calls a subscriber for each event."""

from __future__ import annotations

import inspect
import logging
import math
import os
import sys
import threading
from collections.abc import Callable
from typing import Any, Self, TypeVar

from rwcache._cache import watch
from rwcache._cache.callables import refuse_async
from rwcache._cache.events import Commit, Narrator
from rwcache._cache.store import Store
from rwcache._cache.wakeups import forever, wait_until
from rwcache._locking import primitives

LOG = logging.getLogger("rwcache.subscription")

E = TypeVar("E")


class Subscription:
    """Delivers events until it is closed. `failures` counts the callbacks that raised."""

    def __init__(
        self,
        store: Store,
        narrator: Narrator[Any, Any, E],
        callback: Callable[[E], object],
        initial: bool,
    ) -> None:
        if not callable(callback):
            raise TypeError(f"a subscriber must be callable, not {callback!r}")
        if inspect.iscoroutinefunction(callback):
            raise TypeError("the subscriber is async, and nothing would await it: use watch()")
        self.failures = 0
        self._process = os.getpid()
        self._thread = threading.Thread(
            target=self._run, args=(callback,), name="rwcache-subscriber", daemon=True
        )
        self._stream: watch.Stream[Any]
        self._stream = watch.Stream(self, store, narrator, initial, watch.MAX_BACKLOG)
        self._thread.start()

    @property
    def backlog(self) -> int:
        """How many changes are undelivered. A commit counts until its last callback has ended."""
        return self._stream.backlog.undelivered()

    @property
    def closed(self) -> bool:
        return self._stream.backlog.closed

    def flush(self, timeout: float | None = None) -> None:
        """Return once all earlier commits are delivered. Raises TimeoutError."""
        primitives.check_timeout(timeout)
        store, backlog = self._stream.store, self._stream.backlog
        if self._thread is threading.current_thread():
            raise RuntimeError("a subscriber cannot wait for its own events")
        store.refuse_to_wait_if_holding()
        store.lock.sweep()  # a writer that ran out of stack may not have told of its commit
        generation, deadline = store.journal.revision.generation, primitives.deadline_for(timeout)

        def is_over() -> bool:
            return backlog.delivered >= generation or backlog.closed

        if not wait_until(backlog.delivery_bells, is_over, deadline, forever):
            raise TimeoutError(f"{self.backlog} changes were not delivered within {timeout:g} s")
        if backlog.delivered < generation:
            raise RuntimeError("the subscription was closed before all was delivered")

    def close(self, timeout: float | None = 5.0) -> None:
        """Stop delivering, and wait up to `timeout` seconds for a callback that is running."""
        self._stream.close()
        can_end = self._process == os.getpid() and not sys.is_finalizing()
        if can_end and self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join(timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _run(self, callback: Callable[[E], object]) -> None:
        while not self.closed:  # a call, so that no value is kept while we wait
            self._deliver(self._stream.wait(math.inf), callback)

    def _deliver(self, commit: Commit[E] | str | None, callback: Callable[[E], object]) -> None:
        if not isinstance(commit, Commit):
            return
        if commit.merged:
            LOG.warning("Subscriber %r fell behind: it gets merged events", callback)
        for event in commit.events:
            if self.closed:
                return
            try:
                if (result := callback(event)) is not None:
                    refuse_async(result, "subscriber")
            except BaseException:  # even SystemExit: it would end this thread in silence
                self.failures += 1
                LOG.exception("Subscriber %r failed on %r", callback, event)
