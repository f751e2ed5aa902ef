"""Where events come from. Lag counts from when an event was due to when readers can see it."""

import bisect
import threading
import time
from typing import NamedTuple

from benchmarks.contention import events, transactions
from benchmarks.contention.events import Changes, Event
from benchmarks.contention.settings import Cell
from benchmarks.contention.strategies import Strategy
from benchmarks.shared.database import PATIENCE, parse_remote
from benchmarks.shared.sender import Sender
from rwcache.ovn._client import schema as _schema
from rwcache.ovn._client.link import Link
from rwcache.ovn._follow.follower import Follower
from rwcache.ovn._follow.updates import Batch
from rwcache.ovn._site.source import AgentSource

_DOWN_AFTER = 75


class Delay(NamedTuple):
    due: float
    seconds: float


class Source:
    def __init__(self, cell: Cell, strategy: Strategy) -> None:
        self.lags: list[Delay] = []
        self.lateness: list[Delay] = []  # the part of each lag that passed before a server's commit
        self.batches = 0
        self._strategy = strategy
        self._events = events.schedule(cell)

    def start(self, origin: float) -> None:
        """`origin` is the `time.monotonic()` at which the first event is due."""
        raise NotImplementedError

    def finish(self) -> None:
        """Return once every event has been applied."""
        raise NotImplementedError

    def _applied(self, batch: list[Event], origin: float) -> None:
        now = time.monotonic() - origin
        self.lags += [Delay(event.due, now - event.due) for event in batch]
        self.batches += 1


class Memory(Source):
    """Writer threads. Each applies all of its events that are due in one go."""

    def __init__(self, cell: Cell, strategy: Strategy) -> None:
        super().__init__(cell, strategy)
        self._shares: list[list[tuple[Event, Changes]]] = [[] for _ in range(cell.writers)]
        for event in self._events:  # by chassis, so that its events stay in order
            self._shares[event.chassis.number % cell.writers].append((event, event.changes()))
        self._threads: list[threading.Thread] = []
        self._begin = cell.writers_begin

    def start(self, origin: float) -> None:
        for share in self._shares:
            self._threads.append(threading.Thread(target=self._write, args=(share, origin)))
            self._threads[-1].start()

    def _write(self, share: list[tuple[Event, Changes]], origin: float) -> None:
        dues = [max(event.due, self._begin) for event, _ in share]
        done = 0
        while done < len(share):
            now = time.monotonic() - origin
            if now < dues[done]:
                time.sleep(dues[done] - now)
                continue
            batch = share[done : bisect.bisect_right(dues, now)]
            self._strategy.apply({k: v for _, changes in batch for k, v in changes.items()})
            self._applied([event for event, _ in batch], origin)
            done += len(batch)

    def finish(self) -> None:
        for thread in self._threads:
            thread.join()
        if len(self.lags) != len(self._events):
            raise RuntimeError("a writer failed")


class Ovsdb(Source):
    """Another process commits the events, and they arrive through ovsdbapp and the feed."""

    def __init__(self, cell: Cell, strategy: Strategy, remote: str) -> None:
        super().__init__(cell, strategy)
        self._origin = 0.0
        self._complete = threading.Event()
        self._sender = Sender(remote, lambda: transactions.plan(remote, cell))
        deadline = time.monotonic() + PATIENCE
        self._link = Link(parse_remote(remote), _schema.SOUTHBOUND, deadline, probe_interval=0)
        followed = {"agents": AgentSource(_DOWN_AFTER)}
        self._feed = Follower(self._link.connection, followed, self._apply)
        self._link.start(deadline)
        self._feed.wait_for_load(PATIENCE)

    def _apply(self, batch: Batch) -> None:
        changes = {k: v for update in batch.updates.values() for k, v in update.changes.items()}
        self._strategy.apply({k: v for k, v in changes.items() if k != transactions.MARKER})
        if self._origin:  # the first load has the serial numbers of earlier runs
            serials = (int(agent.description or 0) for agent in changes.values() if agent)
            committed = max(serials, default=0)
            self._applied(self._events[len(self.lags) : committed], self._origin)
            if committed == len(self._events):
                self._complete.set()

    def start(self, origin: float) -> None:
        self._origin = origin
        self._sender.start(origin)

    def finish(self) -> None:
        commits = zip(self._events, self._sender.finish(), strict=True)
        self.lateness = [Delay(event.due, moment - event.due) for event, moment in commits]
        if not self._complete.wait(PATIENCE):
            raise RuntimeError("not every event arrived from the database")
        self._feed.close(PATIENCE)
        self._link.close()
