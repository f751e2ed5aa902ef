"""Carries whole OVSDB updates from the IDL's thread to an event writer.

The IDL's thread never waits for the registry's lock: it holds the connection's lock, which a
reader may want, and a server drops a client that stops answering.
"""

import dataclasses
import logging
import threading
import time
from collections.abc import Callable
from typing import Any
from uuid import UUID

from rwcache._cache.backlog import Backlog
from rwcache.ovn._client import transport
from rwcache.ovn._nodes import Mirror
from rwcache.ovn._rows import Changes, Node, read_committed
from rwcache.ovn._tap import Tap

LOG = logging.getLogger("rwcache.ovn")

_RETRY_PAUSE = 1.0
_GATHER = 0.002  # between writes, so that a storm of updates takes the lock in batches

Apply = Callable[[Changes, int | None], None]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Status:
    """How far a registry can be trusted.

    `connected`: the connection is up, and the registry has been loaded from it. Otherwise
    `problem` says why not. `stale_for`: seconds since the registry last equalled the database,
    as far as we can know. `backlog`: agents whose changes wait for the write lock.
    """

    connected: bool
    stale_for: float
    backlog: int
    remote: str
    problem: str
    nb_cfg: int | None = dataclasses.field(default=None, compare=False)
    northd_behind: int | None = dataclasses.field(default=None, compare=False)
    answers_off: bool = dataclasses.field(default=False, compare=False)


class _Batch(Backlog[Node]):
    """One or more whole updates."""

    def __init__(self) -> None:
        super().__init__()
        self.since = time.monotonic()
        self.nb_cfg: int | None = None
        self.serial = 0


class Feed:
    """Calls `apply(changes, nb_cfg)` on its own thread, for one or more whole updates."""

    def __init__(self, connection: Any, apply: Apply, *, follow_nb_cfg: bool = True) -> None:
        self.mirror = Mirror()
        self.answers_off = False
        self._idl = connection.idl
        self._apply = apply
        self._follow_nb_cfg = follow_nb_cfg

        # Only the IDL's thread uses these.
        self._privates: set[UUID] = set()
        self._chassis: set[UUID] = set()
        self._reload = True

        self._changed = threading.Condition()  # guards the rest
        self._noted = False  # an update is being received
        self._pending: _Batch | None = None
        self._writing: _Batch | None = None
        self._handed = self._applied = 0  # serial numbers of updates
        self._in_sync = False
        self._lost_at: float | None = time.monotonic()  # until the reload is applied
        self._reload_serial = 0
        self._closed = False

        self._writer = threading.Thread(target=self._write, name="rwcache-writer", daemon=True)
        with connection.lock:
            self._tap = Tap.of(self._idl)
            self._tap.add(self)
            self.collect(False)
        self._writer.start()

    def claims(self, agent_id: str) -> tuple[Node, ...]:
        """Return the nodes that have this id, the one that is listed first."""
        return self.mirror.claims(agent_id)

    def note(self, row: Any) -> None:
        table = row._table.name
        if table in ("Chassis_Private", "Chassis"):
            (self._chassis if table == "Chassis" else self._privates).add(row.uuid)
            self._noted = True

    def collect(self, notices_lost: bool) -> None:
        idl, session = self._idl, self._idl._session
        in_sync = (
            session.is_connected()
            and idl._last_seqno == session.get_seqno()
            and idl.state == idl.IDL_S_MONITORING
        )
        # A reload after a reconnect sends no notice for the rows that went meanwhile.
        self._reload |= notices_lost or not in_sync
        if not in_sync:
            self._lose_sync()
            return
        rows = idl.tables["Chassis_Private"].rows
        nb_cfg = self._read_nb_cfg()
        if self._reload:
            stale = self.mirror.everything(rows)
        elif self._noted or nb_cfg != self.mirror.nb_cfg:
            stale = self._privates | self.mirror.referring_to(self._chassis)
        else:
            return
        changes, new = self.mirror.refresh(rows, stale, nb_cfg)
        self._privates, self._chassis, self._reload = set(), set(), False
        with self._changed:
            self._handed += 1
            batch = self._pending = self._pending or _Batch()
            batch.absorb(changes, new)
            batch.nb_cfg, batch.serial = nb_cfg, self._handed
            self._noted = False
            if not self._in_sync:
                self._in_sync, self._reload_serial = True, self._handed
            self._changed.notify_all()

    def _read_nb_cfg(self) -> int | None:
        if not self._follow_nb_cfg:
            return None
        rows = self._idl.tables["SB_Global"].rows
        options: dict[str, str]
        options = next((read_committed(rows[uuid], "options", {}) for uuid in rows), {})
        self.answers_off = options.get("enable_chassis_nb_cfg_update", "").lower() == "false"
        return next((read_committed(rows[uuid], "nb_cfg", 0) for uuid in rows), 0)

    def _lose_sync(self) -> None:
        with self._changed:
            was_in_sync, self._in_sync, self._noted = self._in_sync, False, False
            self._lost_at = self._lost_at or time.monotonic()
            self._changed.notify_all()
        if was_in_sync and not self._closed:
            LOG.info("Lost the Southbound database; the registry keeps its last state")

    def _write(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._pending or self._closed)
                batch = self._writing = self._pending
                self._pending = None
                if batch is None or self._closed:
                    return
            while not self._closed:
                try:
                    self._apply(batch.changes, batch.nb_cfg)
                    break
                except Exception:
                    LOG.exception("Could not apply an update; trying again")
                    self._wait(lambda: False, _RETRY_PAUSE)
            with self._changed:
                self._writing, self._applied = None, batch.serial
                if self._in_sync and self._applied >= self._reload_serial:
                    self._lost_at = None
                self._changed.notify_all()
            time.sleep(_GATHER)

    def _wait(self, done: Callable[[], bool], timeout: float) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: done() or self._closed, timeout)
            return done()

    def wait_for_load(self, timeout: float) -> bool:
        return self._wait(lambda: self._applied > 0, timeout)

    def wait_for_backlog(self, timeout: float) -> bool:
        """Wait until the registry shows all that the IDL has received so far."""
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
        name = self._idl.session_name()
        with self._changed:
            batches = [batch for batch in (self._writing, self._pending) if batch]
            moments = [batch.since for batch in batches]
            problem = ""
            if self._lost_at is not None:
                moments.append(self._lost_at)
                problem = transport.problem_of(name) or "waiting for the database"
            return Status(
                connected=self._lost_at is None,
                stale_for=time.monotonic() - min(moments) if moments else 0.0,
                backlog=len({key for batch in batches for key in batch.changes}),
                remote=transport.remote_of(name),
                problem="closed" if self._closed else problem,
                nb_cfg=self.mirror.nb_cfg,
                answers_off=self.answers_off,
            )

    def close(self, wait: float = 0) -> None:
        """A writer that is waiting for a reader ends when that reader does."""
        with self._changed:
            if self._closed:
                return
            self._closed = True
        self._tap.remove(self)
        self._lose_sync()
        if wait:
            self._writer.join(wait)


class NorthboundCounter:
    """Follows NB_Global.nb_cfg: the latest ping."""

    def __init__(self, connection: Any) -> None:
        self.nb_cfg: int | None = None
        self._idl = connection.idl
        with connection.lock:
            self._tap = Tap.of(self._idl)
            self._tap.add(self)
            self.collect(False)

    def note(self, row: Any) -> None:
        pass

    def collect(self, notices_lost: bool) -> None:
        rows = self._idl.tables["NB_Global"].rows
        self.nb_cfg = next((read_committed(rows[uuid], "nb_cfg", 0) for uuid in rows), None)

    def close(self) -> None:
        self._tap.remove(self)
