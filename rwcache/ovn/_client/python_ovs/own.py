"""The IDL of a connection of our own."""

import threading
import time
from collections.abc import Collection, Mapping
from typing import Any
from uuid import UUID

from ovs import jsonrpc, poller
from ovs.db import idl
from ovsdbapp.backend.ovs_idl import connection

from rwcache._locking import primitives
from rwcache.ovn._client.cluster import Vetting
from rwcache.ovn._client.log import SparseLog
from rwcache.ovn._client.python_ovs import names, session
from rwcache.ovn._client.python_ovs.transport import Connection, Endpoint, Poll, Session
from rwcache.ovn._client.remotes import Remote
from rwcache.ovn._client.schema import FIRST_PATIENCE, Columns, Database, column_types
from rwcache.ovn._client.tables import Listener, SourceRow
from rwcache.ovn._client.values import Column, Json, Row, RowType
from rwcache.ovn.errors import OperationError, SchemaError

_BACKOFF_MS = (1000, 2000)
# Waking up costs more than an update does. So above this many a second, we let a few gather.
_STORM = 350
_GATHER = 0.005
_FROM_SCRATCH = str(UUID(int=0))
_GREETING = (idl.Idl.IDL_S_SERVER_SCHEMA_REQUESTED, idl.Idl.IDL_S_SERVER_MONITOR_REQUESTED)


class OwnIdl(connection.OvsdbIdl):
    """Its tables hold our Rows, so a transaction can only be made of raw operations."""

    def __init__(
        self, remotes: list[Remote], database: Database, schema: Json, probe_interval: float
    ) -> None:
        """The remotes are tried in their order."""
        names.check(names.FOR_ANY_IDL, names.FOR_OUR_IDL)
        helper = idl.SchemaHelper(schema_json=schema)
        for table, columns in database.columns.items():
            helper.register_columns(table, list(columns))
        self._vetting = Vetting(database.name, remotes[0].cluster, len(remotes))
        self._needs_cluster = remotes[0].cluster is not None
        self._endpoints = {e.name: e for e in (Endpoint(r, self._vetting) for r in remotes)}
        probe_ms = max(probe_interval * 1000, 1000) if probe_interval else 0
        super().__init__(",".join(self._endpoints), helper, probe_ms, leader_only=False)
        self._session.__class__ = Session
        self._session.remotes, self._session.next_remote = list(self._endpoints), 0
        self._session.pick_remote()
        self._session.reconnect.set_backoff(*_BACKOFF_MS)

        self.listeners: list[Listener] = []
        self.has_loaded = False
        self.settled = threading.Event()  # it has loaded, or every remote has sent what is unusable
        self.closing = self.committing = self.busy = False
        self.alarm: int | None = None  # a descriptor that ends every poll once it is readable
        self._wanted = database.columns
        self._types: dict[str, dict[str, Json]] = {}  # as of the last load
        self._row_types: dict[str, RowType] = {}
        for table in self.tables.values():
            table.rows = {}
        self._request: session.SchemaRequest | None = None
        self._dispensable: object = None  # the id of a request that an old server may refuse
        self._unusable: set[str] = set()
        self._server_row_type: RowType | None = None
        self._server_rows: dict[UUID, Row] = {}
        self._reload = False
        self._ran_at = self._gather_until = 0.0
        self._patience = FIRST_PATIENCE
        self._log = SparseLog()

    # As Tables

    def database(self) -> str:
        return str(self._db.name)

    def columns(self, table: str) -> Mapping[str, Column]:
        return {name: Column(kind) for name, kind in self._types[table].items()}

    def confirm(self, columns: Columns) -> bool:
        return True  # each load brings its schema

    def rows(self, table: str) -> Mapping[UUID, SourceRow]:
        rows: dict[UUID, Row] = self.tables[table].rows
        return rows

    read = staticmethod(getattr)

    def freeze(self, row: Row, kind: RowType, columns: Collection[str]) -> Row:
        return row

    def in_sync(self) -> bool:
        return session.in_sync(self)

    def arriving_since(self) -> float | None:
        rpc = self._session.rpc
        return rpc.inbox.arriving_since if isinstance(rpc, Connection) else None

    def remote(self) -> str:
        return self._endpoints[self.session_name()].remote.text

    def problem(self) -> str:
        return "; ".join(filter(None, (each.problem for each in self._endpoints.values())))

    # On the connection's thread

    def has_ever_connected(self) -> bool:
        return True  # or ovsdbapp would load on the caller's thread, timed by the wall clock

    def wait(self, waiter: poller.Poller) -> None:
        if not primitives.is_patched():  # eventlet has no poll(), and its select() no limit
            waiter.poll = Poll()
        if (pause := self._gather_until - time.monotonic()) > 0 and not self.committing:
            waiter.timer_wait(pause * 1000)
        else:
            super().wait(waiter)
        if self.alarm is not None:
            waiter.fd_wait(self.alarm, poller.POLLIN)
        if (limit := self._greeting_deadline()) is not None:
            waiter.timer_wait((limit - time.monotonic()) * 1000)

    def run(self) -> bool:
        if self.closing and self.committing:
            raise OperationError("the connection was closed")
        before, was_in_sync, self.busy = self.change_seqno, self.in_sync(), True
        try:
            self._receive()
        except Exception as error:  # ovsdbapp would log it and call again, without a pause
            self.last_id, self._reload = _FROM_SCRATCH, True  # we may hold half an update
            if not self.closing:
                self._log.warn("update", "Cannot use what %s sent", self.remote(), trace=True)
            self._unusable.add(self.session_name())
            self._hang_up(f"cannot use what it sent: {error!r:.200}")
            if len(self._unusable) == len(self._endpoints):
                self.settled.set()
        reload, self._reload = self._reload, False
        for listener in self.listeners.copy():
            listener.collect(reload)
        if self.in_sync():
            self._session.rpc.inbox.handed_on()
            if not was_in_sync:
                self._patience = FIRST_PATIENCE
                for endpoint in self._endpoints.values():
                    endpoint.problem = ""
                self.has_loaded = True
                self.settled.set()
        self.busy, now = False, time.monotonic()
        if self.change_seqno - before > _STORM * (now - self._ran_at):
            self._gather_until = now + _GATHER
        self._ran_at = now
        return bool(before != self.change_seqno)

    def keep_alive(self) -> None:
        """A server drops a client that is too busy to answer its probe, unless it hears of it."""
        rpc = self._session.rpc
        if self.busy and isinstance(rpc, Connection):
            rpc.keep_alive()

    def _receive(self) -> None:
        super().run()
        rpc = self._session.rpc
        # python-ovs takes 50 messages a turn, and beside busy threads each turn waits for the GIL.
        for _ in range(len(rpc.input) // 50 if rpc else 0):
            if not self.in_sync():
                break
            super().run()
        if rpc is None or rpc.status:
            return
        refusal, rpc.refusal = rpc.refusal, None
        limit = self._greeting_deadline()
        if refusal and self.state != self.IDL_S_MONITORING and not self._has_fallback(refusal):
            error = refusal.error
            cause = error.get("details", error) if isinstance(error, dict) else error
            self._hang_up(f"it refuses our request: {cause!r:.200}")
        elif limit is not None and time.monotonic() >= limit:
            self._patience *= 2 ** (1 / len(self._endpoints))
            self._vetting.unreachable(self.remote())
            self._hang_up("no answer in time")

    def _has_fallback(self, refusal: jsonrpc.Message) -> bool:
        """python-ovs asks an old server again, in an older way."""
        return bool(refusal.error == "unknown method" or refusal.id == self._dispensable)

    def _greeting_deadline(self) -> float | None:
        """When to leave a silent server for the next one."""
        rpc = self._session.rpc
        if len(self._endpoints) > 1 and rpc and not rpc.status and self.state in _GREETING:
            return float(rpc.opened_at + self._patience)
        return None

    def _hang_up(self, cause: str) -> None:
        self._endpoints[self.session_name()].problem = f"{self.remote()}: {cause}"
        self.state = self.IDL_S_INITIAL  # in which python-ovs pauses before it tries again
        if isinstance(self._session.rpc, Connection):
            self._session.rpc.end()
        self.force_reconnect()

    def restart_fsm(self) -> None:
        self._server_row_type, self._server_rows = None, {}
        self._session.rpc.opened_at = time.monotonic()
        super().restart_fsm()

    def send_request(self, request: jsonrpc.Message) -> Any:
        if request.method.startswith("monitor") and request.params[0] == self.database():
            self._request = session.SchemaRequest(self)
        elif request.method == "get_schema" and not self._needs_cluster:  # that of _Server
            self._dispensable = request.id
        return super().send_request(request)

    def handle_monitor_canceled(self, message: jsonrpc.Message) -> bool:
        """python-ovs would start over on this socket, with updates to the old state under way."""
        if message.method != "monitor_canceled":
            return False
        self.last_id = _FROM_SCRATCH
        self._hang_up("the database was converted or removed")
        return True

    def _adopt_schema(self) -> None:
        """A column's type decides what a missing value is, and how to apply a difference."""
        assert self._request is not None
        served = column_types(self._request.schema, self._wanted, "its schema")
        if served != self._types:
            if self._types and not self._reload:
                raise SchemaError("changes to rows that were loaded under another schema")
            self._types = served
            self._row_types = {table: RowType(self.columns(table)) for table in served}

    # These three take the place of private methods of python-ovs's Idl.

    def _Idl__clear(self) -> None:
        self._reload = True
        for table in self.tables.values():
            table.rows = {}  # python-ovs 3.5 would put a container of its own here

    def _Idl__do_parse_update(self, update: Json, version: str, tables: Any) -> None:
        if tables is self.server_tables:
            kind = self._server_row_type = self._server_row_type or RowType(
                session.columns(tables["Database"])
            )
            for text, change in update.get("Database", {}).items():
                kind.apply(self._server_rows, UUID(text), change)
            return
        if self.state != self.IDL_S_MONITORING:
            self._adopt_schema()
        listeners = () if self._reload else self.listeners.copy()
        green = primitives.is_patched()
        for table, changes in update.items():
            apply, rows = self._row_types[table].apply, tables[table].rows
            for text, change in changes.items():
                if self.closing:
                    raise OperationError("the connection was closed")
                uuid = UUID(text)
                apply(rows, uuid, change)
                for listener in listeners:
                    listener.note(table, uuid)
                if green:
                    time.sleep(0)
            self.change_seqno += 1

    def _Idl__check_server_db(self) -> bool:
        objection = self._vetting.objection(self.remote(), self._server_rows.values())
        if objection:
            self._endpoints[self.session_name()].problem = f"{self.remote()}: {objection}"
            self._session.rpc.end()
        return not objection
