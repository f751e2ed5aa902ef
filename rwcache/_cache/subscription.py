"""Carries a cache's commits to a subscriber, on a thread of its own."""

from __future__ import annotations

import collections
import dataclasses
import enum
import inspect
import logging
import math
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, Protocol, Self, TypeVar

from rwcache._cache.store import Store
from rwcache._cache.table import MISSING, Changes
from rwcache._locking import fork, primitives

LOG = logging.getLogger("rwcache.subscription")

K = TypeVar("K")
V = TypeVar("V")
E = TypeVar("E")
E_co = TypeVar("E_co", covariant=True)

# How many changes may wait for a subscriber before they are merged to one for each key.
BACKLOG_LIMIT = 100_000


class EventKind(enum.StrEnum):
    """The last two occur only in a registry of agents."""

    ADDED = "added"
    CHANGED = "changed"
    REMOVED = "removed"
    WENT_DOWN = "went-down"
    CAME_UP = "came-up"


@dataclasses.dataclass(frozen=True)
class CacheEvent(Generic[K, V]):
    """`value` is the value after the event, or the last one of a removed key.

    `previous` is the value that a write replaced. `merged` says that the subscriber fell so far
    behind that this event sums up several writes.
    """

    kind: EventKind
    key: K
    value: V
    previous: V | None = None
    merged: bool = False


class Narrator(Protocol[K, V, E_co]):
    """Turns commits into the events that a subscriber gets. It runs on the delivering thread."""

    def start(self, items: dict[K, V], moment: float) -> None:
        """`items` is what the subscriber is taken to know already."""

    def events(self, changes: Changes[K, V], moment: float, merged: bool) -> Iterable[E_co]:
        """`moment` is the `time.time()` of the commit. With no changes, only time has passed."""

    def patience(self) -> float:
        """How many seconds may pass without a call of `events`."""


class CacheNarrator(Generic[K, V]):
    def start(self, items: dict[K, V], moment: float) -> None:
        pass

    def events(
        self, changes: Changes[K, V], moment: float, merged: bool
    ) -> Iterator[CacheEvent[K, V]]:
        for key, (old, new) in changes.items():
            if old is not MISSING and new is MISSING:
                yield CacheEvent(EventKind.REMOVED, key, old, old, merged)
            elif old is MISSING and new is not MISSING:
                yield CacheEvent(EventKind.ADDED, key, new, None, merged)
            elif old is not MISSING and new is not MISSING and not _is_same(old, new):
                yield CacheEvent(EventKind.CHANGED, key, new, old, merged)

    def patience(self) -> float:
        return math.inf


def _is_same(old: object, new: object) -> bool:
    try:
        return old is new or (type(old) is type(new) and bool(old == new))
    except Exception:  # arrays, for one, will not say
        return False


class _Inbox(Generic[K, V]):
    """Commits that wait for delivery. Beyond the limit, it cannot outgrow the cache."""

    def __init__(self) -> None:
        self.bell = primitives.Bell()
        self._mutex = primitives.new_mutex()
        self._generation = -1
        self._commits: collections.deque[tuple[Changes[K, V], float]] = collections.deque()
        self._queued = 0  # changes in those commits
        self._overflow: Changes[K, V] | None = None  # all that came after the limit

    def __len__(self) -> int:
        return self._queued + len(self._overflow or ())

    def put(self, generation: int, changes: Changes[K, V]) -> None:
        primitives.exclusively(self._mutex, self._put, generation, (changes, time.time()))
        self.bell.ring()

    def _put(self, generation: int, commit: tuple[Changes[K, V], float]) -> None:
        size = len(commit[0])
        if generation == self._generation:  # an interrupted writer offers a commit again
            return
        if self._overflow is None and self._queued < BACKLOG_LIMIT:
            self._generation = generation
            self._queued += size
            self._commits += (commit,)  # not a call, so these three lines cannot be cut short
        else:
            self._merge(commit[0])
            self._generation = generation

    def _merge(self, changes: Changes[K, V]) -> None:
        overflow = self._overflow = self._overflow or {}
        for key, change in changes.items():
            old, new = overflow.get(key, change)[0], change[1]
            if old is MISSING and new is MISSING:
                overflow.pop(key, None)
            else:
                overflow[key] = old, new

    def take(self) -> tuple[Changes[K, V], float, bool]:
        """Return the next changes, if any, with their time and whether they are merged."""
        with self._mutex:  # on the delivering thread, which gets no signals
            if self._commits:
                changes, moment = self._commits.popleft()
                self._queued -= len(changes)
                return changes, moment, False
            overflow, self._overflow = self._overflow, None
            return overflow or {}, time.time(), overflow is not None

    def is_empty(self) -> bool:
        return not self._commits and self._overflow is None


class Subscription:
    """Delivers events until it is closed. `failures` counts the callbacks that raised."""

    def __init__(
        self,
        store: Store[K, V],
        narrator: Narrator[K, V, E],
        callback: Callable[[E], object],
        initial: bool,
    ) -> None:
        if not callable(callback):
            raise TypeError(f"a subscriber must be callable, not {callback!r}")
        if inspect.iscoroutinefunction(callback):
            raise TypeError("the subscriber is async, and nothing would await it")
        self.failures = 0
        self._closed = False
        self._listeners = store.listeners
        with store.overtaking_read:  # so no commit falls between the first state and the hook
            store.refuse_if_uncommitted("subscribe")
            self._inbox: _Inbox[Any, Any] = _Inbox()
            narrator.start({} if initial else store.table.items, time.time())
            if initial:
                items = store.table.items.items()
                self._inbox.put(store.generation, {key: (MISSING, value) for key, value in items})
            self._thread = threading.Thread(
                target=self._run, args=(narrator, callback), name="rwcache-subscriber", daemon=True
            )
            self._thread.start()
            store.listeners[self] = self._inbox.put
        fork.register(self._after_fork)

    @property
    def backlog(self) -> int:
        """How many changes wait for delivery."""
        return len(self._inbox)

    def close(self, timeout: float | None = 5.0) -> None:
        """Stop delivering, and wait up to `timeout` seconds for a callback that is running."""
        self._listeners.pop(self, None)
        self._closed = True
        self._inbox.bell.ring()
        if self._thread is not threading.current_thread() and not sys.is_finalizing():
            self._thread.join(timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _run(self, narrator: Narrator[K, V, E], callback: Callable[[E], object]) -> None:
        while not self._closed:
            self._deliver(narrator, callback)  # a call, so that no value is kept while we wait
            if self._inbox.is_empty() and not self._closed:
                self._inbox.bell.wait(narrator.patience())

    def _deliver(self, narrator: Narrator[K, V, E], callback: Callable[[E], object]) -> None:
        changes, moment, merged = self._inbox.take()
        if merged:
            LOG.warning("Subscriber %r fell behind: it gets merged events", callback)
        for event in narrator.events(changes, moment, merged):
            if self._closed:
                return
            try:
                callback(event)
            except BaseException:  # even SystemExit: it would end this thread in silence
                self.failures += 1
                LOG.exception("Subscriber %r failed on %r", callback, event)

    def _after_fork(self) -> None:
        self._listeners.pop(self, None)
        self._closed = True
        self._thread = threading.current_thread()  # its own is gone, so there is none to wait for
