"""Carries whole OVSDB updates from a connection's thread to caches. It knows no table's name.

The connection's thread never waits for a cache's lock: it holds the connection's lock, which a
reader may want, and a server drops a client that stops answering. So it writes an update itself
only if the lock is free. Otherwise it leaves the update to a thread of the follower's, and merges
all later ones into a batch until that thread has caught up.
"""

import math
import sys
import threading
import time
from collections.abc import Callable, Mapping
from uuid import UUID

from rwcache._cache import wakeups
from rwcache._locking import primitives
from rwcache.ovn._client import link
from rwcache.ovn._client.log import LOG, SparseLog
from rwcache.ovn._client.schema import Columns
from rwcache.ovn._follow.process import FORKED, Process
from rwcache.ovn._follow.status import Status
from rwcache.ovn._follow.updates import Batch, UpdateSource
from rwcache.ovn.errors import ClosedError, SchemaError, UnreachableError

_RETRY_PAUSE = 1.0
_GATHER = 0.0015  # at least, between two batches
_STOPPED = "the application has stopped its connection"

Write = Callable[[Batch], None]


class Follower:
    def __init__(
        self,
        connection: link.Connection,
        sources: Mapping[str, UpdateSource],
        write: Write,
        *,
        write_at_once: Write | None = None,
        typed: Columns | None = None,
    ) -> None:
        """`write` may wait, and is called again if it raises. `write_at_once` raises instead.

        Without that, every write costs a change of threads, so updates are written in batches.
        The sources hand on the `typed` columns as they are, so their types must be right.
        """
        self.process = Process()
        self.has_loaded = self.is_closed = False
        self._connection = connection
        self._tables = link.tables_of(connection)
        self._sources = sources
        self._write, self._write_at_once = write, write_at_once
        self._typed = typed
        self._log = SparseLog()

        # Only the connection's thread uses these.
        tables = (name for source in sources.values() for name in source.table_names)
        self._rows: dict[str, set[UUID]] = {name: set() for name in tables}
        self._reload = True
        self._reading: Batch | None = None  # outlives a read that fails half-way
        self._retry_at = 0.0
        self._ticket = 0

        self._bells: wakeups.Bells = {}  # of all who wait for progress
        self._work = primitives.Bell()  # the writer's
        self._mutex = threading.RLock()  # guards the rest
        self._noted = False  # an update is being received
        self._pending: Batch | None = None
        self._writing: Batch | None = None
        self._handed = self._applied = 0  # serial numbers of updates
        self._synced = 0  # the last ticket of the barrier that the caches have caught up with
        self._handed_arrival: float | None = None
        self._in_sync = False
        self._lost_at: float | None = time.monotonic()  # until we have caught up again
        self._resync_serial = 0
        self._failure = ""  # of a source, or of a write
        self._misfit: SchemaError | None = None  # that failure, if no retry can cure it

        self._writer = threading.Thread(target=self._work_off, name="rwcache-writer", daemon=True)
        link.listen(connection, self)
        self._writer.start()

    @property
    def is_forked(self) -> bool:
        """Whether our threads have stayed behind in a parent. Once closed, we miss none."""
        return self.process.has_forked() and not self.is_closed

    # On the connection's thread

    def note(self, table: str, uuid: UUID) -> None:
        if (rows := self._rows.get(table)) is not None:
            rows.add(uuid)
            self._noted = True

    def collect(self, reload: bool) -> None:
        self._reload |= reload
        if self._tables.has_more and not self._write_at_once:
            return
        ticket = self._tables.barrier.passed
        if not self._tables.in_sync():
            self._lose_sync()
        elif self._noted or self._reload or not self._in_sync or ticket != self._ticket:
            if batch := self._read():
                batch.ticket = self._ticket = ticket
                self._hand_on(batch)
            else:
                self._lose_sync()

    def _read(self) -> Batch | None:
        now, tables = time.monotonic(), self._tables
        if now < self._retry_at:
            return None
        batch = self._reading = self._reading or Batch(tables.arriving_since() or now)
        batch.is_load = self._reload or not self._in_sync
        batch.merged = batch.is_load or tables.is_merging
        try:
            if self._reload and self._typed and not tables.confirm(self._typed):
                return None
            for name, source in self._sources.items():
                update = source.read(tables, self._rows, self._reload)
                if update.changes or self._reload or (tables.is_merging and self._is_noted(source)):
                    batch.add(name, update)
        except SchemaError as error:
            self._log.warn("schema", "Cannot follow the database: %s", error)
            self._failure, self._misfit, self._reload = str(error), error, True
            return None
        except Exception as error:  # it must not reach an application's connection
            self._log.warn("read", "Could not read an update; will try again", trace=True)
            self._failure = f"could not read an update: {error!r}"
            self._reload, self._retry_at = True, now + _RETRY_PAUSE
            return None
        finally:
            for rows in self._rows.values():
                rows.clear()
        self._reload, self._reading, self._misfit = False, None, None
        return batch

    def _is_noted(self, source: UpdateSource) -> bool:
        return any(self._rows[table] for table in source.table_names)

    def _hand_on(self, batch: Batch) -> None:
        """A load is large, so it is always the writer's."""
        with self._mutex:
            batch.serial = self._handed = self._handed + 1
            self._handed_arrival, self._noted = self._tables.arriving_since(), False
            if not self._in_sync:
                self._in_sync, self._resync_serial = True, batch.serial
            if self._pending or self._writing or batch.is_load or not self._write_at_once:
                self._queue(batch)
                return
            self._writing = batch
        try:
            self._write_at_once(batch)
        except Exception:  # the lock is taken, or else the writer will fail too, and say why
            with self._mutex:
                self._writing = None
                self._queue(batch)
        else:
            self._finish(batch)

    def _queue(self, batch: Batch) -> None:
        if self._pending:
            self._pending.absorb(batch)
        else:
            self._pending = batch
            self._work.ring()

    def _lose_sync(self) -> None:
        with self._mutex:
            was_in_sync, self._in_sync, self._noted = self._in_sync, False, False
            self._lost_at = self._lost_at or time.monotonic()
        wakeups.ring(self._bells)
        if was_in_sync and not self.is_closed:
            LOG.info("Lost %s; its last state stays readable", self._tables.database())

    def _finish(self, batch: Batch) -> None:
        """On whichever thread has written it."""
        with self._mutex:
            self._writing, self._applied, self._synced = None, batch.serial, batch.ticket
            self.has_loaded = True
            if self._in_sync and self._applied >= self._resync_serial:
                self._lost_at, self._failure = None, ""
        if self._bells:
            wakeups.ring(self._bells)

    # On the follower's thread

    def _work_off(self) -> None:
        while not self.is_closed:
            if self._pending is None:
                self._work.wait(math.inf)
            else:
                self._write_pending()
                if not self._write_at_once:
                    time.sleep(_GATHER)

    def _write_pending(self) -> None:
        with self._mutex:
            batch = self._writing = self._pending
            self._pending = None
        assert batch is not None
        while not self.is_closed:
            try:
                self._write(batch)
            except Exception as error:
                self._log.warn("write", "Could not apply an update; trying again", trace=True)
                self._failure = f"could not apply an update: {error!r}"
                self._wait(lambda: False, _RETRY_PAUSE)
            else:
                if not self.is_closed:  # or it may have been left unwritten
                    self._finish(batch)
                return

    # On any thread

    def _wait(self, done: Callable[[], bool], timeout: float) -> bool:
        deadline = primitives.deadline_for(timeout)
        wakeups.wait_until(self._bells, lambda: done() or self.is_closed, deadline, wakeups.forever)
        return done()

    def wait_for_load(self, timeout: float) -> bool:
        """Raise SchemaError if that is what keeps the first load from the caches."""
        self._wait(lambda: self.has_loaded or self._misfit is not None, timeout)
        if self._misfit is not None and not self.has_loaded:
            raise self._misfit
        return self.has_loaded

    def wait_for_backlog(self, timeout: float) -> bool:
        """Wait until the caches have all that the connection has received so far."""

        def has_caught_up() -> bool:
            with self._mutex:
                return self._applied >= min(target, self._handed + self._noted)

        with self._mutex:
            target = self._handed + self._noted
        return has_caught_up() or self._wait(has_caught_up, timeout)

    def sync(self, timeout: float | None) -> None:
        look, deadline = self._begin_sync(), primitives.deadline_for(timeout)
        if not wakeups.wait_until(self._bells, look, deadline, wakeups.forever):
            raise self._late(timeout)

    async def sync_async(self, timeout: float | None) -> None:
        look, deadline = self._begin_sync(), primitives.deadline_for(timeout)
        if not await wakeups.wait_until_async(self._bells, look, deadline, wakeups.forever):
            raise self._late(timeout)

    def _begin_sync(self) -> Callable[[], bool]:
        """Return a function that tells whether the caches have all that the server has now."""

        def look() -> bool:
            if self._synced >= ticket:
                return True
            is_running = self._connection.is_running  # first, since `close` stops it too
            if self.is_closed:
                raise ClosedError(f"the connection to {self._tables.remote()} was closed")
            if not is_running:
                raise UnreachableError(f"cannot catch up with {self._tables.remote()}: {_STOPPED}")
            if not self.has_loaded and (error := self._misfit or self._tables.fatal_error()):
                raise error
            return False

        if threading.current_thread() is self._connection.thread:
            raise RuntimeError("cannot sync on the connection's own thread, which must answer")
        ticket = self._tables.barrier.ask()
        link.wake(self._connection)
        return look

    def _late(self, timeout: float | None) -> TimeoutError:
        status = self.status()
        cause = status.problem or ("the lock is held" if status.backlog else "it has not answered")
        return TimeoutError(f"did not catch up with {status.remote} within {timeout:g} s: {cause}")

    def status(self) -> Status:
        if self.process.has_forked():  # another thread may have held the mutex
            age, problem = self.process.age(), "closed" if self.is_closed else FORKED
            return Status(connected=False, stale_for=age, backlog=0, remote="", problem=problem)
        with self._mutex:
            batches = [batch for batch in (self._writing, self._pending) if batch]
            moments = [batch.since for batch in batches]
            if (arrival := self._tables.arriving_since()) and arrival != self._handed_arrival:
                moments.append(arrival)
            problem = self._failure
            if self.has_loaded and not self._connection.is_running:
                problem = _STOPPED
            if self._lost_at is not None:
                moments.append(self._lost_at)
                waiting = "loading the database" if self._in_sync else "waiting for the database"
                problem = self._tables.problem() or problem or waiting
            return Status(
                connected=self._lost_at is None,
                stale_for=time.monotonic() - min(moments) if moments else 0.0,
                backlog=sum(_count_keys(name, batches) for name in self._sources),
                remote=self._tables.remote(),
                problem="closed" if self.is_closed else problem,
            )

    def close(self, wait: float = 0) -> None:
        """A writer that is waiting for a reader ends when that reader does."""
        if self.process.has_forked() or sys.is_finalizing():
            return  # our threads are gone or frozen, and may have held our locks
        with self._mutex:
            was_closed, self.is_closed = self.is_closed, True
        if not was_closed:
            self._tables.listeners.remove(self)
            self._lose_sync()
            self._work.ring()
        link.join(self._writer, time.monotonic() + wait)


def _count_keys(name: str, batches: list[Batch]) -> int:
    updates = [batch.updates[name].changes for batch in batches if name in batch.updates]
    return len(set().union(*updates))
