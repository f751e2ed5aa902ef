"""All that we use of python-ovs's private API, because its public one lacks these things.

On our own connections python-ovs runs the protocol and reconnects, and we replace:
- its sockets, which share one set of TLS files and resolve no host names without libunbound;
- its select(), which fails on descriptors above 1,023;
- its JSON parser and its rows, which cost several times what our plain values do;
- its verdict on a cluster member, which gives no reason and never accepts a restored cluster.

On an application's connection we only listen. There, `notify` marks no end of an update, and no
public member says whether the tables are current or gives a column without converting it.
"""

import errno
import itertools
import select
import socket
import threading
import time
import weakref
from collections.abc import Collection, Mapping
from typing import Any
from uuid import UUID

from ovs import jsonrpc, poller, stream, util
from ovs.db import idl
from ovsdbapp.backend.ovs_idl import connection

from rwcache._locking import primitives
from rwcache.ovn._client.cluster import Vetting
from rwcache.ovn._client.inbox import NOT_NOW, Inbox
from rwcache.ovn._client.log import SparseLog
from rwcache.ovn._client.remotes import Remote, explain
from rwcache.ovn._client.schema import FIRST_PATIENCE, Database
from rwcache.ovn._client.tables import Listener, SourceRow, Tables
from rwcache.ovn._client.values import Column, Json, Row, RowType
from rwcache.ovn.errors import OperationError, TlsError

_METHOD = "rwcache"
_CONNECT_TIMEOUT = 3.0
_BACKOFF_MS = (1000, 2000)
_LONGEST_POLL_MS = 3_600_000  # poll() takes a C int
_READS_A_TURN = 16  # so that a message without end cannot hold the thread
# Waking up costs more than an update does. So above this many a second, we let a few gather.
_STORM = 350
_GATHER = 0.005
_FROM_SCRATCH = str(UUID(int=0))
_ECHO = '{"id":"echo","method":"echo","params":[]}'  # python-ovs ignores the reply to this id
_GREETING = (idl.Idl.IDL_S_SERVER_SCHEMA_REQUESTED, idl.Idl.IDL_S_SERVER_MONITOR_REQUESTED)

_serial = itertools.count()
_endpoints: "weakref.WeakValueDictionary[str, _Endpoint]" = weakref.WeakValueDictionary()


class _Endpoint:
    """A remote under a name that python-ovs hands back to us when it wants a socket."""

    def __init__(self, remote: Remote, vetting: Vetting) -> None:
        self.remote = remote
        self.name = f"{_METHOD}:{next(_serial)}"
        self.problem = ""
        self._vetting = vetting
        _endpoints[self.name] = self

    def failed(self, problem: str) -> None:
        self.problem = problem
        self._vetting.unreachable(self.remote.text)


class _Stream(stream.Stream):
    @staticmethod
    def needs_probes() -> bool:
        return True  # a server behind a unix socket can freeze too

    @staticmethod
    def check_connection_completion(sock: socket.socket) -> int:
        return 0

    @staticmethod
    def _open(suffix: str, dscp: int) -> tuple[int, socket.socket | None]:
        endpoint = _endpoints[f"{_METHOD}:{suffix}"]
        try:
            sock = endpoint.remote.open(_CONNECT_TIMEOUT)
        except (OSError, TlsError) as error:
            endpoint.failed(str(explain(endpoint.remote, error)))
            return errno.ECONNREFUSED, None
        sock.setblocking(False)
        return 0, sock

    def send(self, text: str) -> int:
        try:
            return int(self.socket.send(text.encode()))  # ASCII, so bytes count as characters
        except NOT_NOW:
            return -errno.EAGAIN
        except OSError:
            return len(text)  # the next read fails too, and may bring the server's reason


stream.Stream.register_method(_METHOD, _Stream)


class _Connection(jsonrpc.Connection):
    output: str

    def __init__(self, opened: _Stream) -> None:
        super().__init__(opened)
        self.endpoint = _endpoints[opened.name]
        self.inbox = Inbox(self.endpoint.remote)
        self.input = self.inbox.messages  # the base class only asks whether it is empty
        self.opened_at = time.monotonic()
        self.refusal: Json = None  # the last error that the server replied with
        self._socket_lock = threading.RLock()  # `keep_alive` comes from another thread

    def recv(self) -> tuple[int, jsonrpc.Message | None]:
        try:
            for _ in range(_READS_A_TURN):
                if self.input or self.status:
                    break
                with self._socket_lock:
                    self.received_bytes += self.inbox.read(self.stream.socket)
            if self.status or not self.input:
                return self.status or errno.EAGAIN, None
            message = jsonrpc.Message.from_json(self.input.popleft())
            if isinstance(message, str):
                raise ValueError("the answer is not JSON-RPC")
        except NOT_NOW:
            return errno.EAGAIN, None
        except (OSError, ValueError) as error:
            self.endpoint.failed(self.inbox.explain(error))
            self.end()
            return self.status, None
        self.refusal = message.error or self.refusal
        return 0, message

    def send(self, message: jsonrpc.Message) -> int:
        with self._socket_lock:
            return int(super().send(message))

    def run(self) -> None:
        with self._socket_lock:
            super().run()

    def keep_alive(self) -> None:
        with self._socket_lock:
            if not self.status and not self.output:
                self.output = _ECHO[max(self.stream.send(_ECHO), 0) :]

    def error(self, error: int) -> None:
        if not self.status:  # for any other cause, we have called `end` first
            self.endpoint.failed(f"{self.endpoint.remote.text} does not answer our probes")
            self.end()

    def end(self) -> None:
        with self._socket_lock:
            super().error(util.EOF)

    def close(self) -> None:
        self.end()
        super().close()


class _Session(jsonrpc.Session):
    rpc: Any

    def run(self) -> None:
        super().run()
        if self.rpc is not None and not isinstance(self.rpc, _Connection):
            fresh = _Connection(self.rpc.stream)  # nothing has been received on it yet
            fresh.output = self.rpc.output
            self.rpc = fresh


class _Poll:
    """Takes the place of the select() inside a Poller."""

    def __init__(self) -> None:
        self._events: dict[int, int] = {}

    def register(self, source: int | socket.socket, events: int) -> None:
        number = source if isinstance(source, int) else source.fileno()
        self._events[number] = self._events.get(number, 0) | events

    def poll(self, milliseconds: float) -> list[tuple[int, int]]:
        system = select.poll()
        for number, events in self._events.items():
            system.register(number, events)
        return system.poll(min(milliseconds, _LONGEST_POLL_MS))


class OwnIdl(connection.OvsdbIdl):
    """Its tables hold our Rows, so a transaction can only be made of raw operations."""

    def __init__(
        self, remotes: list[Remote], database: Database, schema: Json, probe_interval: float
    ) -> None:
        """The remotes are tried in their order."""
        helper = idl.SchemaHelper(schema_json=schema)
        for table, columns in database.columns.items():
            helper.register_columns(table, list(columns))
        self._vetting = Vetting(database.name, remotes[0].cluster, len(remotes))
        self._endpoints = {e.name: e for e in (_Endpoint(r, self._vetting) for r in remotes)}
        probe_ms = max(probe_interval * 1000, 1000) if probe_interval else 0
        super().__init__(",".join(self._endpoints), helper, probe_ms, leader_only=False)
        session = self._session
        session.__class__ = _Session
        session.remotes, session.next_remote = list(self._endpoints), 0
        session.pick_remote()
        session.reconnect.set_backoff(*_BACKOFF_MS)

        self.listeners: list[Listener] = []
        self.loaded = threading.Event()
        self.closing = self.committing = self.busy = False
        self.alarm: int | None = None  # a descriptor that ends every poll once it is readable
        self._row_types: dict[str, RowType] = {}
        for name, wanted in database.columns.items():
            known = self.columns(name)
            self._row_types[name] = RowType({column: known[column] for column in wanted})
            self.tables[name].rows = {}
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
        return _columns(self.tables[table])

    def rows(self, table: str) -> Mapping[UUID, SourceRow]:
        rows: dict[UUID, Row] = self.tables[table].rows
        return rows

    read = staticmethod(getattr)

    def freeze(self, row: Row, kind: RowType, columns: Collection[str]) -> Row:
        return row

    def in_sync(self) -> bool:
        return _in_sync(self)

    def arriving_since(self) -> float | None:
        rpc = self._session.rpc
        return rpc.inbox.arriving_since if isinstance(rpc, _Connection) else None

    def remote(self) -> str:
        return self._endpoints[self.session_name()].remote.text

    def problem(self) -> str:
        return "; ".join(filter(None, (each.problem for each in self._endpoints.values())))

    # On the connection's thread

    def has_ever_connected(self) -> bool:
        return True  # or ovsdbapp would load on the caller's thread, timed by the wall clock

    def wait(self, waiter: poller.Poller) -> None:
        if not primitives.is_patched():  # eventlet has no poll(), and its select() no limit
            waiter.poll = _Poll()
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
            self._hang_up(f"cannot use what it sent: {error!r:.200}")
        reload, self._reload = self._reload, False
        for listener in self.listeners.copy():
            listener.collect(reload)
        if self.in_sync():
            self._session.rpc.inbox.handed_on()
            if not was_in_sync:
                self._patience = FIRST_PATIENCE
                for endpoint in self._endpoints.values():
                    endpoint.problem = ""
                self.loaded.set()
        self.busy, now = False, time.monotonic()
        if self.change_seqno - before > _STORM * (now - self._ran_at):
            self._gather_until = now + _GATHER
        self._ran_at = now
        return bool(before != self.change_seqno)

    def keep_alive(self) -> None:
        """A server drops a client that is too busy to answer its probe, unless it hears of it."""
        rpc = self._session.rpc
        if self.busy and isinstance(rpc, _Connection):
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
        if refusal not in (None, "unknown method") and self.state != self.IDL_S_MONITORING:
            cause = refusal.get("details", refusal) if isinstance(refusal, dict) else refusal
            self._hang_up(f"it refuses our request: {cause!r:.200}")
        elif limit is not None and time.monotonic() >= limit:
            self._patience *= 2 ** (1 / len(self._endpoints))
            self._vetting.unreachable(self.remote())
            self._hang_up("no answer in time")

    def _greeting_deadline(self) -> float | None:
        """When to leave a silent server for the next one."""
        rpc = self._session.rpc
        if len(self._endpoints) > 1 and rpc and not rpc.status and self.state in _GREETING:
            return float(rpc.opened_at + self._patience)
        return None

    def _hang_up(self, cause: str) -> None:
        self._endpoints[self.session_name()].problem = f"{self.remote()}: {cause}"
        self.state = self.IDL_S_INITIAL  # in which python-ovs pauses before it tries again
        if isinstance(self._session.rpc, _Connection):
            self._session.rpc.end()
        self.force_reconnect()

    def restart_fsm(self) -> None:
        self._server_row_type, self._server_rows = None, {}
        self._session.rpc.opened_at = time.monotonic()
        super().restart_fsm()

    # These three take the place of private methods of python-ovs's Idl.

    def _Idl__clear(self) -> None:
        self._reload = True
        super()._Idl__clear()

    def _Idl__do_parse_update(self, update: Json, version: str, tables: Any) -> None:
        if tables is self.server_tables:
            kind = self._server_row_type = self._server_row_type or RowType(
                _columns(tables["Database"])
            )
            for text, change in update.get("Database", {}).items():
                kind.apply(self._server_rows, UUID(text), change)
            return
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


class _Tap:
    """Hooks on an application's IDL, beside whatever it does with `notify`. They stay for good.

    When `run` returns, the tables hold a committed state. So `notify` only notes rows.
    """

    def __init__(self, tapped: idl.Idl) -> None:
        self.listeners: list[Listener] = []
        self._idl = tapped
        self._notify, self._run = tapped.notify, tapped.run
        self._since = time.monotonic()
        self._collected = tapped.change_seqno
        tapped.notify, tapped.run, tapped.rwcache_tap = self._on_notify, self._on_run, self

    def database(self) -> str:
        return str(self._idl._db.name)

    def columns(self, table: str) -> Mapping[str, Column]:
        return _columns(self._idl.tables[table])

    def rows(self, table: str) -> Mapping[UUID, SourceRow]:
        rows: Mapping[UUID, idl.Row] = self._idl.tables[table].rows
        return rows

    def read(self, row: idl.Row, column: str, default: Any) -> Any:
        datum = row._data.get(column)
        if datum is None:  # not monitored, or never set
            return default
        if isinstance(default, dict):
            return {key.value: value.value for key, value in datum.values.items()}
        return next(iter(datum.values)).value if datum.values else default

    def freeze(self, row: idl.Row, kind: RowType, columns: Collection[str]) -> Row:
        return kind.create(row.uuid, {name: row._data[name].to_json() for name in columns})

    def in_sync(self) -> bool:
        return _in_sync(self._idl)

    def arriving_since(self) -> float | None:
        arriving = self._is_parsing() or self._idl.change_seqno != self._collected
        return self._since if arriving else None

    def remote(self) -> str:
        return str(self._idl.session_name())

    def problem(self) -> str:
        return ""

    def _is_parsing(self) -> bool:
        return getattr(self._idl._session.rpc, "parser", None) is not None

    def _on_notify(self, event: str, row: idl.Row, updates: idl.Row | None = None) -> None:
        for listener in self.listeners.copy():
            listener.note(row._table.name, row.uuid)
        self._notify(event, row, updates)

    def _on_run(self) -> Any:
        if not self._is_parsing():
            self._since = time.monotonic()
        # A reload sends no notice for the rows that went meanwhile.
        reload = True  # and an exception in `notify` drops the rest of an update's notices
        try:
            was_in_sync = self.in_sync()
            changed = self._run()
            reload = not was_in_sync
            return changed
        finally:
            for listener in self.listeners.copy():
                listener.collect(reload)
            if self._collected != self._idl.change_seqno:
                self._collected, self._since = self._idl.change_seqno, time.monotonic()


def tables_of(any_idl: idl.Idl) -> Tables:
    """For an application's IDL, the first caller must hold the connection's lock."""
    if isinstance(any_idl, OwnIdl):
        return any_idl
    return getattr(any_idl, "rwcache_tap", None) or _Tap(any_idl)


def monitored(any_idl: idl.Idl) -> dict[str, set[str]]:
    """python-ovs does not monitor the columns that were registered as read-only."""
    return {
        name: set(table.columns) - set(any_idl.readonly.get(name, ()))
        for name, table in any_idl.tables.items()
    }


def _columns(table: Any) -> dict[str, Column]:
    return {name: Column(column.type.to_json()) for name, column in table.columns.items()}


def _in_sync(any_idl: idl.Idl) -> bool:
    """The state stays MONITORING while the connection is down."""
    session = any_idl._session
    return bool(
        any_idl.state == any_idl.IDL_S_MONITORING
        and session.is_connected()
        and not session.rpc.status
        and any_idl._last_seqno == session.get_seqno()
    )
