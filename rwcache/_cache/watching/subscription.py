"""A thread that runs over a cache's commits, and calls a subscriber for each event."""

from __future__ import annotations

import atexit
import inspect
import logging
import math
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, Self

from rwcache._cache.callables import refuse_async
from rwcache._cache.store.table import Table
from rwcache._cache.store.versions import last_serial
from rwcache._cache.wakeups import forever, wait_until
from rwcache._cache.watching.events import Commit
from rwcache._cache.watching.stream import Stream
from rwcache._locking import primitives

LOG = logging.getLogger("rwcache.subscription")

_CLOSE_TIME = 5.0
_A_YEAR = 365 * 86400  # a much longer timeout would overflow in join()

_running: set[Subscription] = set()


class Subscription:
    """What `subscribe()` gives. Close it, or use it in a `with` block.

    Those that are still open when the program ends are closed then, within 5 s in all. `failures`
    counts the callbacks that have failed.
    """

    def __init__(self, stream: Stream[Commit[Any]], callback: Callable[[Any], object]) -> None:
        if not callable(callback):
            raise TypeError(f"a subscriber must be callable, not {callback!r}")
        if inspect.iscoroutinefunction(callback):
            raise TypeError("the subscriber is async, and nothing would await it: use watch()")
        self.failures = 0
        self._stream, self._callback = stream, callback
        self._begun = 0  # how many events of the commit in hand have gone to the callback
        self._process = os.getpid()
        self._thread = threading.Thread(target=self._run, name="rwcache-subscriber", daemon=True)
        try:
            _running.add(self)
            self._thread.start()
        except BaseException:
            _running.discard(self)
            stream.close()
            raise

    @property
    def backlog(self) -> int:
        """How many changes are undelivered. A commit counts until its last callback has ended."""
        return self._stream.backlog.undelivered()

    @property
    def closed(self) -> bool:
        """Whether it takes no further commits."""
        return self._stream.backlog.ended

    def flush(self, timeout: float | None = None) -> None:
        """Return once all earlier commits are delivered. Raises TimeoutError."""
        primitives.check_timeout(timeout)
        source, backlog = self._stream.source, self._stream.backlog
        if self._thread is threading.current_thread():
            raise RuntimeError("a subscriber cannot wait for its own events")
        source.refuse_to_wait_if_holding()
        deadline = primitives.deadline_for(timeout)
        if backlog.is_untold():
            source.present_versions(timeout)
        # Once it has ended, it does not know which of the later commits were for its keys.
        serial = last_serial(source.versions()) if backlog.ended else backlog.latest

        def is_over() -> bool:
            return backlog.delivered >= serial or backlog.dropped

        if not wait_until(backlog.delivery_bells, is_over, deadline, forever):
            raise TimeoutError(f"{self.backlog} changes were not delivered within {timeout:g} s")
        if backlog.delivered < serial:
            raise RuntimeError("the subscription was closed before all was delivered")

    def close(self, timeout: float | None = _CLOSE_TIME) -> None:
        """Deliver what has been committed, for up to `timeout` seconds, and then stop.

        What is left then is dropped, with a warning. From the callback itself, it stops at once.
        Without a timeout, a thread that holds the lock gets a RuntimeError, as from `flush`.
        """
        primitives.check_timeout(timeout)
        stream = self._stream
        if self._process != os.getpid() or sys.is_finalizing():  # the thread is gone
            return
        must_wait = self._thread.is_alive() and self._thread is not threading.current_thread()
        if must_wait and (timeout is None or timeout > _A_YEAR):
            stream.source.refuse_to_wait_if_holding()
            timeout = None
        stream.end()
        if must_wait:
            self._thread.join(timeout)
        left = 0 if stream.backlog.dropped else self.backlog - self._begun
        stream.close()
        if left > 0:
            LOG.warning("Subscriber %r is closed: %d changes were dropped", self._callback, left)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = "closed" if self.closed else f"{self.backlog} changes undelivered"
        return f"<Subscription of {self._callback!r}: {state}, {self.failures} failures>"

    def _run(self) -> None:
        stream = self._stream
        try:
            while stream.wait(math.inf) and (ready := stream.ready):
                self._deliver(ready.popleft())  # a call, so that no value is kept while we wait
            stream.close()
        finally:
            _running.discard(self)

    def _deliver(self, commit: Commit[Any]) -> None:
        callback, backlog = self._callback, self._stream.backlog
        if commit.merged and backlog.has_overflowed:
            backlog.has_overflowed = False
            LOG.warning("Subscriber %r fell behind: it gets merged events", callback)
        for event in commit.events:
            if backlog.dropped:
                return
            self._begun += 1
            try:
                if (result := callback(event)) is not None:
                    refuse_async(result, "subscriber")
            except BaseException:  # even SystemExit: it would end this thread in silence
                self.failures += 1
                LOG.exception("Subscriber %r failed on %r", callback, event)
        self._begun = 0


def close_subscriptions(tables: set[Table] | None, deadline: float) -> None:
    """Close those of these tables, or of all, by that `time.monotonic()`."""
    for subscription in _running.copy():
        if tables is None or not tables.isdisjoint(subscription._stream.source.tables):
            subscription.close(max(deadline - time.monotonic(), 0))


@atexit.register
def _close_all() -> None:
    """Their threads are daemons, and would stop with events undelivered and nothing said."""
    close_subscriptions(None, time.monotonic() + _CLOSE_TIME)
