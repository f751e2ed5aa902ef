"""Turns a registry's commits, and the passing of time, into events."""

from __future__ import annotations

import collections
import dataclasses
import enum
import heapq
import logging
import operator
import threading
import time
from collections.abc import Callable, Iterator
from typing import Self

from rwcache._agents.agent import NEVER, Agent
from rwcache._cache.backlog import Backlog
from rwcache._cache.cache import RWCache
from rwcache._cache.store import MISSING, Contents, Undo
from rwcache._locking import fork

LOG = logging.getLogger("rwcache.subscription")

# How many changes may wait for a subscriber before they are merged to one for each agent.
BACKLOG_LIMIT = 100_000
_CLOCK_CHECK = 1.0  # expiry follows the wall clock, which can jump while we sleep

Changes = dict[str, Agent | None]

_content = operator.attrgetter(
    *(f.name for f in dataclasses.fields(Agent) if f.name != "expires_at")
)


class EventKind(enum.StrEnum):
    ADDED = "added"
    CHANGED = "changed"
    REMOVED = "removed"
    WENT_DOWN = "went-down"
    CAME_UP = "came-up"


@dataclasses.dataclass(frozen=True, slots=True)
class AgentEvent:
    """`agent` is the record after the event, or the last one of a removed agent.

    `previous` is the record that a write replaced. `merged` says that the subscriber fell so far
    behind that this event sums up several writes.
    """

    kind: EventKind
    agent: Agent
    previous: Agent | None = None
    merged: bool = False


class Publisher:
    def __init__(self, cache: RWCache[str, Agent]) -> None:
        self._store = cache._store
        self._subscriptions: set[Subscription] = set()
        fork.register(self._after_fork)

    def subscribe(self, callback: Callable[[AgentEvent], object], initial: bool) -> Subscription:
        """The caller holds the read lock, so no commit falls between the copy and the hook."""
        if not callable(callback):
            raise TypeError(f"a subscriber must be callable, not {callback!r}")
        if self._store.transactions:
            raise RuntimeError("cannot subscribe inside write(): its changes may yet be undone")
        self._store.on_commit = self._publish
        return Subscription(callback, self._store.table.copy(), initial, self._subscriptions)

    def close(self) -> None:
        for subscription in self._subscriptions.copy():
            subscription.close()

    def _publish(self, log: list[Undo]) -> None:
        subscriptions = self._subscriptions.copy()
        if not subscriptions:
            return
        table = self._store.table
        existed: dict[str, bool] = {}
        for entry in log:
            if isinstance(entry, Contents):
                for key in (*entry.table, *table):
                    existed.setdefault(key, key in entry.table)
            else:
                existed.setdefault(entry[0], entry[1] is not MISSING)
        changes = {key: table.get(key) for key in existed}
        new = {key for key, was in existed.items() if not was}
        now = time.time()
        for subscription in subscriptions:
            subscription._offer(self._store.generation, now, changes, new)

    def _after_fork(self) -> None:
        for subscription in self._subscriptions:
            subscription._orphaned = True
        self._subscriptions.clear()


class Subscription:
    """Delivers events until it is closed. `failures` counts the callbacks that raised."""

    def __init__(
        self,
        callback: Callable[[AgentEvent], object],
        agents: dict[str, Agent],
        initial: bool,
        members: set[Subscription],
    ) -> None:
        self.failures = 0
        self._callback = callback
        self._members = members
        self._closed = self._orphaned = False
        self._mutex = threading.RLock()  # unlike a Condition, safe from signal handlers
        self._wake = threading.Condition(self._mutex)
        self._commits: collections.deque[tuple[float, Changes]] = collections.deque()
        self._queued = 0  # changes in those commits
        self._overflow: Backlog[Agent] | None = None  # all that came after the limit
        self._generation: int | None = None

        # Only the delivering thread uses these: what the subscriber has been told so far.
        self._known = {} if initial else agents
        now = time.time()
        self._alive = {key for key, agent in self._known.items() if now < agent.expires_at}
        self._expiries: list[tuple[float, str]] = []
        self._list_expiries()

        if initial:
            self._offer(-1, now, dict(agents), set())
        self._thread = threading.Thread(target=self._run, name="rwcache-subscriber", daemon=True)
        self._thread.start()
        members.add(self)

    @property
    def backlog(self) -> int:
        """How many changes wait for delivery."""
        overflow = self._overflow
        return self._queued + (len(overflow.changes) if overflow else 0)

    def close(self, timeout: float | None = 5.0) -> None:
        """Stop delivering, and wait up to `timeout` seconds for a callback that is running."""
        self._members.discard(self)
        if self._orphaned:
            return
        with self._mutex:
            self._closed = True
            self._wake.notify()
        if self._thread is not threading.current_thread():
            self._thread.join(timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _offer(self, generation: int, moment: float, changes: Changes, new: set[str]) -> None:
        size = len(changes)
        with self._mutex:
            if generation != self._generation:  # an interrupted writer offers a commit again
                if self._overflow is None and self._queued < BACKLOG_LIMIT:
                    self._generation = generation
                    self._queued += size
                    self._commits.append((moment, changes))
                else:
                    self._overflow = self._overflow or Backlog()
                    self._overflow.absorb(changes, new)
                    self._generation = generation
            self._wake.notify()

    def _take(self) -> tuple[float, Changes, bool]:
        """Wait for a commit, or an expiry. Return its time, its changes, and if it is merged."""
        with self._mutex:
            if not (self._commits or self._overflow or self._closed):
                due = self._expiries[0][0] - time.time() if self._expiries else None
                self._wake.wait(None if due is None else min(due, _CLOCK_CHECK))
            if self._commits:
                moment, changes = self._commits.popleft()
                self._queued -= len(changes)
                return moment, changes, False
            overflow, self._overflow = self._overflow, None
            return time.time(), overflow.changes if overflow else {}, overflow is not None

    def _run(self) -> None:
        while not self._closed:
            moment, changes, merged = self._take()
            if merged:
                LOG.warning("Subscriber %r fell behind: it gets merged events", self._callback)
            for event in self._events(moment, changes, merged):
                if self._closed:
                    return
                try:
                    self._callback(event)
                except BaseException:  # even SystemExit: it would end this thread in silence
                    self.failures += 1
                    LOG.exception("Subscriber %r failed on %r", self._callback, event)

    def _events(self, moment: float, changes: Changes, merged: bool) -> Iterator[AgentEvent]:
        """Liveness is judged as of the commit, so a late delivery tells the same story."""
        while self._expiries and self._expiries[0][0] <= moment:
            _, key = heapq.heappop(self._expiries)
            renewed = merged and key in changes  # perhaps in time; `_note` gives the verdict
            if key in self._alive and self._known[key].expires_at <= moment and not renewed:
                self._alive.remove(key)
                yield AgentEvent(EventKind.WENT_DOWN, self._known[key])
        for key, agent in changes.items():
            previous = self._known.get(key)
            for kind in self._note(key, previous, agent, moment):
                if agent is not None:
                    yield AgentEvent(kind, agent, previous, merged)
                elif previous is not None:
                    yield AgentEvent(kind, previous, previous, merged)
        if len(self._expiries) > 2 * len(self._known) + 100:
            self._list_expiries()

    def _note(
        self, key: str, previous: Agent | None, agent: Agent | None, moment: float
    ) -> list[EventKind]:
        was_alive = key in self._alive
        self._alive.discard(key)
        if agent is None:
            return [EventKind.REMOVED] if self._known.pop(key, None) else []
        self._known[key] = agent
        alive = moment < agent.expires_at
        if alive:
            self._alive.add(key)
            if agent.expires_at != NEVER:
                heapq.heappush(self._expiries, (agent.expires_at, key))
        if previous is None:
            return [EventKind.ADDED]
        kinds = [EventKind.CHANGED] if _content(previous) != _content(agent) else []
        if alive != was_alive:
            kinds.append(EventKind.CAME_UP if alive else EventKind.WENT_DOWN)
        return kinds

    def _list_expiries(self) -> None:
        expiries = ((self._known[key].expires_at, key) for key in self._alive)
        self._expiries = sorted(entry for entry in expiries if entry[0] != NEVER)
