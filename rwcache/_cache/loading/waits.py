"""One caller's wait for a load, and the circles that such waits show.

A load cannot end while its loader's own thread or task waits, or while its event loop is blocked.
A circle of those waits is certain. A loader may also be waiting for any work that it has started,
and only context variables show that work. A circle through it is only suspected.
"""

from __future__ import annotations

import logging
import math
import threading
from typing import Literal

from rwcache._cache.loading.loads import Load, running
from rwcache._cache.wakeups import Bells, ring
from rwcache._locking import primitives
from rwcache._locking.atomic import discard
from rwcache._locking.tasks import asyncio_loop, loop_task

LOG = logging.getLogger("rwcache.lock")

# An interrupt, or a loop that stops, can end a load without ringing. A lookout looks this often.
LOOK_EVERY = 1.0
# A caller that the loader may be waiting for loads for itself after this many seconds.
SUSPECT_AFTER = 2.0

_blocking: dict[object, Wait] = {}  # by the event loop whose thread is in that wait


class Wait:
    """A thread's wait `blocks`, and a task's does not. A task also waits for its own load."""

    def __init__(self, load: Load, mine: Load, warn_after: float | None, *, blocks: bool) -> None:
        self.load, self._is_own = load, load is mine
        self.bells: Bells = {}
        self._thread, self._task, loop = threading.get_ident(), loop_task(), asyncio_loop()
        self._blocked_loop = loop if blocks else None
        self._started_by = running.get()
        self._listed_in = [load.callers, *(each.started for each in self._started_by)]
        # The first is the lookout. Each loop has its own, since a loop can stop.
        self._peers = load.lookouts.setdefault(None if blocks else loop, [])
        may_hold_up = self._started_by or self._blocked_loop
        self._suspect_at = primitives.deadline_for(SUSPECT_AFTER if may_hold_up else None)
        self._warn_at = primitives.deadline_for(warn_after)

    def __enter__(self) -> Wait:
        """Each wait is listed before it looks for a circle, so the last one to come sees it."""
        self._peers.append(self)
        for waits in self._listed_in:
            waits[self] = None
        if self._blocked_loop is not None:
            _blocking[self._blocked_loop] = self
        if self._closes_circle(or_may=False):
            self.__exit__()
            raise self._circle_error()
        return self

    def __exit__(self, *exc_info: object) -> None:
        _blocking.pop(self._blocked_loop, None)
        for waits in self._listed_in:
            waits.pop(self, None)
        discard(self._peers, self)
        for lookout in self._peers[:1]:
            ring(lookout.bells)

    def patience(self) -> float:
        seconds = self._suspect_at - primitives.now()
        return min(seconds, LOOK_EVERY) if self._peers[:1] == [self] else seconds

    def look(self) -> Literal["ended", "suspect"] | None:
        load, now = self.load, primitives.now()
        if load.is_over():
            return "ended"
        if now >= self._suspect_at:
            self._suspect_at = math.inf
            if self._closes_circle(or_may=True):
                if self._started_by.count(load) > 1:  # the caller is loading for itself already
                    raise self._circle_error()
                return "suspect"
        if now >= self._warn_at and not load.was_reported and len(load.callers) > self._is_own:
            load.was_reported = True
            LOG.warning("A caller is still waiting for another's load of %r", load.key)
        return None

    def _holds_up(self, load: Load, or_may: bool) -> bool:
        if or_may and load in self._started_by:
            return True
        if load.task is None:
            return load.thread == self._thread
        return load.task is self._task or load.task.get_loop() is self._blocked_loop

    def _closes_circle(self, or_may: bool) -> bool:
        """Follow the waits that hold up our load, and those that hold up theirs."""
        loads, seen = [self.load], set()
        while loads:
            if (load := loads.pop()) in seen or load.is_over():
                continue
            if self._holds_up(load, or_may):
                return True
            seen.add(load)
            waits = [*load.started.copy(), load.task and _blocking.get(load.task.get_loop())]
            loads += [wait.load for wait in waits if wait and wait._holds_up(load, or_may)]
        return False

    def _circle_error(self) -> RuntimeError:
        return RuntimeError(f"loading {self.load.key!r} needs a value whose loader waits for it")
