"""Carries whole OVSDB updates from a connection's thread to a sink. It knows no table's name.

The connection's thread never waits for a cache's lock: it holds the connection's lock, which a
reader may want, and a server drops a client that stops answering. So a sink has two halves, and
a thread of the follower's runs the one that writes.
"""

import dataclasses
import sys
import threading
import time
from collections.abc import Callable, Collection, Container, Hashable, Mapping
from typing import Any, Generic, NamedTuple, Protocol, TypeVar
from uuid import UUID

from rwcache._locking import fork
from rwcache.ovn._client import link
from rwcache.ovn._client.log import LOG, SparseLog
from rwcache.ovn._client.schema import Columns
from rwcache.ovn._client.tables import Tables
from rwcache.ovn.errors import SchemaError

V = TypeVar("V")
S = TypeVar("S")

FORKED = "the connection was inherited through fork(): connect again in the child"
_RETRY_PAUSE = 1.0
_GATHER = 0.0015  # at least, between writes, so that a storm takes the lock in batches


@dataclasses.dataclass(frozen=True, kw_only=True)
class Status:
    """How far a registry or a mirror can be trusted.

    `connected`: the connection is up, and the data has been loaded from it. `problem` says why
    not, or that answers are switched off. `stale_for`: seconds since the data last equalled the
    database, as far as we can know. `backlog`: agents or rows that wait for the write lock.

    Only a site has the rest. `nb_cfg`: the Southbound one. `northd_behind`: how many pings have
    not reached the Southbound database. `answers_off`: controllers are told to answer no pings.
    `nb_connected`: the Northbound connection is up, or None if the site has none.
    """

    connected: bool
    stale_for: float
    backlog: int
    remote: str
    problem: str
    nb_cfg: int | None = dataclasses.field(default=None, compare=False)
    northd_behind: int | None = dataclasses.field(default=None, compare=False)
    answers_off: bool = dataclasses.field(default=False, compare=False)
    nb_connected: bool | None = dataclasses.field(default=None, compare=False)


class Update(NamedTuple, Generic[V, S]):
    changes: Mapping[Any, V | None]  # by the sink's own keys; None: removed
    new: Container[Any]  # the keys that did not exist before
    state: S  # whatever else the writing half needs; only the latest is kept


class Sink(Protocol[V, S]):
    @property
    def table_names(self) -> Collection[str]: ...

    def read(
        self, tables: Tables, changed: Mapping[str, Collection[UUID]], reload: bool
    ) -> Update[V, S]:
        """Runs on the connection's thread, between updates. After a reload, all has changed."""

    def write(self, changes: dict[Any, V | None], state: S, /) -> None:
        """Runs on the follower's thread, for one or more whole updates. Retried if it raises."""


class _Batch(Generic[V, S]):
    """Whole updates, merged by key. A key that comes and goes leaves nothing, so it is bounded."""

    state: S

    def __init__(self, since: float) -> None:
        self.since = since
        self.serial = 0
        self.changes: dict[Hashable, V | None] = {}
        self._unseen: set[Hashable] = set()  # keys that the writer has never had

    def absorb(self, update: Update[V, S], serial: int) -> None:
        self.state, self.serial = update.state, serial
        for key, value in update.changes.items():
            if key in update.new and key not in self.changes:
                self._unseen.add(key)
            if value is None and key in self._unseen:
                self._unseen.remove(key)
                self.changes.pop(key, None)
            else:
                self.changes[key] = value


class Follower(Generic[V, S]):
    def __init__(
        self, connection: link.Connection, sink: Sink[V, S], typed: Columns | None = None
    ) -> None:
        """The sink hands on the `typed` columns as they are, so their types must be right."""
        self._typed = typed
        self._tables = link.tables_of(connection)
        self._connection = connection
        self._sink = sink
        self._log = SparseLog()
        self._forked_at: float | None = None

        # Only the connection's thread uses these.
        self._rows: dict[str, set[UUID]] = {name: set() for name in sink.table_names}
        self._reload = True
        self._retry_at = 0.0

        self._changed = threading.Condition()  # guards the rest
        self._noted = False  # an update is being received
        self._pending: _Batch[V, S] | None = None
        self._writing: _Batch[V, S] | None = None
        self._handed = self._applied = 0  # serial numbers of updates
        self._handed_arrival: float | None = None
        self._in_sync = False
        self._lost_at: float | None = time.monotonic()  # until we have caught up again
        self._resync_serial = 0
        self._failure = ""  # of the sink
        self._misfit: SchemaError | None = None  # that failure, if no retry can cure it
        self._closed = False

        fork.register(self._after_fork)
        self._writer = threading.Thread(target=self._write, name="rwcache-writer", daemon=True)
        link.listen(connection, self)
        self._writer.start()

    @property
    def is_forked(self) -> bool:
        return self._forked_at is not None

    # On the connection's thread

    def note(self, table: str, uuid: UUID) -> None:
        if (rows := self._rows.get(table)) is not None:
            rows.add(uuid)
            self._noted = True

    def collect(self, reload: bool) -> None:
        self._reload |= reload
        if not self._tables.in_sync():
            self._lose_sync()
        elif self._noted or self._reload or not self._in_sync:
            self._read(time.monotonic())

    def _read(self, now: float) -> None:
        if now < self._retry_at:
            return
        changed, self._rows = self._rows, {name: set() for name in self._rows}
        try:
            if self._reload and self._typed and not self._tables.confirm(self._typed):
                self._lose_sync()
                return
            update = self._sink.read(self._tables, changed, self._reload)
        except SchemaError as error:
            self._log.warn("schema", "Cannot follow the database: %s", error)
            self._failure, self._misfit, self._reload = str(error), error, True
            self._lose_sync()
            return
        except Exception as error:  # it must not reach an application's connection
            self._log.warn("read", "Could not read an update; will try again", trace=True)
            self._failure = f"could not read an update: {error!r}"
            self._reload, self._retry_at = True, now + _RETRY_PAUSE
            self._lose_sync()
            return
        self._reload = False
        with self._changed:
            self._handed += 1
            self._handed_arrival = self._tables.arriving_since()
            batch = self._pending = self._pending or _Batch(self._handed_arrival or now)
            batch.absorb(update, self._handed)
            self._noted = False
            if not self._in_sync:
                self._in_sync, self._resync_serial = True, self._handed
            self._changed.notify_all()

    def _lose_sync(self) -> None:
        with self._changed:
            was_in_sync, self._in_sync, self._noted = self._in_sync, False, False
            self._lost_at = self._lost_at or time.monotonic()
            self._changed.notify_all()
        if was_in_sync and not self._closed:
            LOG.info("Lost %s; its last state stays readable", self._tables.database())

    # On the follower's thread

    def _write(self) -> None:
        written_at = 0.0
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._pending or self._closed)
            if (pause := written_at + _GATHER - time.monotonic()) > 0:
                time.sleep(pause)
            with self._changed:
                batch = self._writing = self._pending
                self._pending = None
                if batch is None or self._closed:
                    return
            while not self._closed:
                try:
                    self._sink.write(batch.changes, batch.state)
                    break
                except Exception as error:
                    self._log.warn("write", "Could not apply an update; trying again", trace=True)
                    self._failure = f"could not apply an update: {error!r}"
                    self._wait(lambda: False, _RETRY_PAUSE)
            with self._changed:
                self._writing, self._applied = None, batch.serial
                if self._in_sync and self._applied >= self._resync_serial:
                    self._lost_at, self._failure = None, ""
                self._changed.notify_all()
            del batch  # a load is large, and the next update may be far off
            written_at = time.monotonic()

    # On any thread

    def _wait(self, done: Callable[[], bool], timeout: float) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: done() or self._closed, timeout)
            return done()

    def wait_for_load(self, timeout: float) -> bool:
        """Raise SchemaError if that is what keeps the first load from the sink."""
        self._wait(lambda: self._applied > 0 or self._misfit is not None, timeout)
        if self._misfit is not None and not self._applied:
            raise self._misfit
        return self._applied > 0

    def wait_for_backlog(self, timeout: float) -> bool:
        """Wait until the sink has written all that the connection has received so far."""
        with self._changed:
            target = self._handed + self._noted
        return self._wait(lambda: self._applied >= min(target, self._handed + self._noted), timeout)

    def wait_until(self, done: Callable[[], bool], timeout: float) -> None:
        """Ask `done` after each write, holding no lock."""
        deadline = time.monotonic() + timeout
        while True:
            seen = self._applied
            if done() or not self._wait_for_write(seen, deadline - time.monotonic()):
                return

    def _wait_for_write(self, seen: int, timeout: float) -> bool:
        return timeout > 0 and self._wait(lambda: self._applied > seen, timeout)

    def status(self) -> Status:
        if self._forked_at is not None:
            age = time.monotonic() - self._forked_at
            return Status(connected=False, stale_for=age, backlog=0, remote="", problem=FORKED)
        with self._changed:
            batches = [batch for batch in (self._writing, self._pending) if batch]
            moments = [batch.since for batch in batches]
            if (arrival := self._tables.arriving_since()) and arrival != self._handed_arrival:
                moments.append(arrival)
            problem = self._failure
            if self._applied and not self._connection.is_running:  # no thread is left to tell us
                self._lost_at = self._lost_at or time.monotonic()
                problem = "the application has stopped its connection"
            if self._lost_at is not None:
                moments.append(self._lost_at)
                waiting = "loading the database" if self._in_sync else "waiting for the database"
                problem = self._tables.problem() or problem or waiting
            return Status(
                connected=self._lost_at is None,
                stale_for=time.monotonic() - min(moments) if moments else 0.0,
                backlog=len(set().union(*(batch.changes for batch in batches))),
                remote=self._tables.remote(),
                problem="closed" if self._closed else problem,
            )

    def close(self, wait: float = 0) -> None:
        """A writer that is waiting for a reader ends when that reader does."""
        if self._forked_at is not None or sys.is_finalizing():
            return  # our threads are gone or frozen, and may have held our locks
        with self._changed:
            was_closed, self._closed = self._closed, True
        if not was_closed:
            self._tables.listeners.remove(self)
            self._lose_sync()
        link.join(self._writer, time.monotonic() + wait)

    def _after_fork(self) -> None:
        self._changed = threading.Condition()
        if not self._closed:
            self._forked_at = time.monotonic()
