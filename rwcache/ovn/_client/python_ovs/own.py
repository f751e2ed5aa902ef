"""The IDL of a connection of our own."""

import threading
import time
from collections.abc import Collection, Mapping
from typing import Any
from uuid import UUID, uuid4

from ovs import jsonrpc, poller, timeval
from ovs.db import idl
from ovsdbapp.backend.ovs_idl import connection

from rwcache._locking import primitives
from rwcache.ovn._client.jsonrpc import KEEP_ALIVE
from rwcache.ovn._client.log import SparseLog
from rwcache.ovn._client.monitor import Monitor
from rwcache.ovn._client.python_ovs import names, session
from rwcache.ovn._client.python_ovs.transport import OwnRpc, Poller, Session, name_for
from rwcache.ovn._client.remotes import Remote
from rwcache.ovn._client.schema import FIRST_PATIENCE, Columns
from rwcache.ovn._client.servers import Servers
from rwcache.ovn._client.tables import Listener, SourceRow
from rwcache.ovn._client.values import Column, Json, Row, RowType
from rwcache.ovn.errors import ClosedError, OvnError, SchemaError, UnreachableError

_BACKOFF_MS = (1000, 2000)
# Waking up costs more than an update does. So above this many a second, we let a few gather.
_STORM = 350
_GATHER = 0.005
_BEHIND = 8  # with more updates than this in hand, we hand them on as one
_UPKEEP_MS = 500  # after the last update, python-ovs gets a turn before any probe can be due
_FROM_SCRATCH = str(UUID(int=0))
_GREETING = (idl.Idl.IDL_S_SERVER_SCHEMA_REQUESTED, idl.Idl.IDL_S_SERVER_MONITOR_REQUESTED)


class OwnIdl(connection.OvsdbIdl):
    """python-ovs knows none of its tables, so a transaction can only be made of raw operations."""

    def __init__(self, servers: Servers, monitor: Monitor, probe_interval: float) -> None:
        names.check(names.FOR_ANY_IDL, names.FOR_OUR_IDL)
        no_tables = {"name": monitor.database.name, "version": "0.0.0", "tables": {}}
        probe_ms = max(probe_interval * 1000, 1000) if probe_interval else 0
        schema = idl.SchemaHelper(schema_json=no_tables)
        super().__init__(name_for(servers), schema, probe_ms, leader_only=False)
        self._session.__class__ = Session
        self._session.reconnect.set_backoff(*_BACKOFF_MS)

        self.servers, self.monitor = servers, monitor
        self.barrier = session.Barrier(self)
        self.listeners: list[Listener] = []
        self.has_loaded = self.is_merging = self.has_more = False
        self.settled = threading.Event()  # it has loaded, or every remote has sent what is unusable
        self.committing = self.busy = False
        self.alarm: int | None = None  # a descriptor that ends every poll once it is readable
        self._schema: session.Request | None = None
        self._dispensable: set[object] = set()  # the ids of requests that a server may refuse
        self._unusable: set[str] = set()
        self._server_row_type: RowType | None = None
        self._server_rows: dict[UUID, Row] = {}
        self._is_flowing = False  # the last turn brought updates, and nothing else
        self._cleared = False  # the next update has all the rows
        self._reload = False  # the listeners have not been told of each row that changed
        self._ran_at = self._gather_until = 0.0
        self._patience = FIRST_PATIENCE
        self._log = SparseLog()

    # As Tables

    def database(self) -> str:
        return self.monitor.database.name

    def columns(self, table: str) -> Mapping[str, Column]:
        return self.monitor.columns(table)

    def confirm(self, columns: Columns) -> bool:
        return True  # each load brings its schema

    def rows(self, table: str) -> Mapping[UUID, SourceRow]:
        return self.monitor.rows[table]

    read = staticmethod(getattr)

    def freeze(self, row: Row, kind: RowType, columns: Collection[str]) -> Row:
        return kind.narrow(row)

    def in_sync(self) -> bool:
        return session.in_sync(self)

    def arriving_since(self) -> float | None:
        rpc = self._session.rpc
        return rpc.inbox.arriving_since if isinstance(rpc, OwnRpc) else None

    def remote(self) -> str:
        return self.servers.current.text

    def remotes(self) -> list[str]:
        return [remote.text for remote in self.servers.remotes]

    def server(self) -> Remote:
        return self.servers.current

    def problem(self) -> str:
        return self.servers.problem()

    def fatal_error(self) -> OvnError | None:
        return self.servers.fatal_error()

    # On the connection's thread

    def has_ever_connected(self) -> bool:
        return True  # or ovsdbapp would load on the caller's thread, timed by the wall clock

    def wait(self, waiter: poller.Poller) -> None:
        # eventlet has no poll(), and its select() no limit.
        if type(waiter) is not Poller and not primitives.is_patched():
            Poller.adopt(waiter)
        if self.alarm is not None:
            waiter.fd_wait(self.alarm, poller.POLLIN)
        now = time.monotonic()
        is_awaited = self.committing or self.barrier.asked > self.barrier.passed
        if now < self._gather_until and not is_awaited:
            waiter.timer_wait((self._gather_until - now) * 1000)
        elif self._is_flowing and not is_awaited:
            waiter.fd_wait(self._session.rpc.stream.socket, poller.POLLIN)
            waiter.timer_wait(_UPKEEP_MS)
        else:
            super().wait(waiter)
            if self._is_receiving():
                waiter.timer_wait(KEEP_ALIVE * 1000)
            if (limit := self._greeting_deadline()) is not None:
                waiter.timer_wait((limit - now) * 1000)
        if self._has_requests():
            waiter.immediate_wake()

    def run(self) -> bool:
        if self.monitor.is_closed and self.committing:
            raise ClosedError("the connection was closed")
        before, self.busy = self.change_seqno, True
        try:
            self._is_flowing = self._take_updates()
            if not self._is_flowing:
                self._take_a_turn()
        except Exception as error:  # ovsdbapp would log it and call again, without a pause
            self._give_up(error)
            self._hand_on()
        self.busy, now = False, time.monotonic()
        if self.change_seqno - before > _STORM * (now - self._ran_at):
            self._gather_until = now + _GATHER
        self._ran_at = now
        return bool(before != self.change_seqno)

    def keep_alive(self) -> None:
        """For another thread. A server drops a client that is too busy to answer its probe."""
        rpc = self._session.rpc
        if self.busy and isinstance(rpc, OwnRpc):
            rpc.keep_alive()

    def leave_read_only(self, tried: set[Remote]) -> bool:
        """Go on to the next server, unless there is none or we have come back to this one."""
        if len(self.servers) == 1 or self.servers.current in tried:
            return False
        tried.add(self.servers.current)
        self._session.reconnect.set_backoff_free_tries(len(self.servers) + 1)
        self._hang_up("it refuses changes")
        return True

    def _take_updates(self) -> bool:
        """Read the socket, and apply the updates that came. Return whether that was all to do.

        Nearly every turn is of this kind, and python-ovs's own would double its cost.
        """
        rpc = self._session.rpc
        if rpc is None:
            return False
        if rpc.read():
            self._session.reconnect.activity(timeval.msec())
        is_behind, taken = len(rpc.input) > _BEHIND, 0
        while params := rpc.next_update():
            self.monitor.apply(params[-1], self.listeners.copy())
            self.change_seqno += 1
            taken += 1
            if len(params) == 3:
                self.last_id = params[1]
            if not is_behind:
                self._hand_on()
        if is_behind and taken:
            self.is_merging = taken > 1
            self._hand_on()
        is_done = taken and not (rpc.input or rpc.output or rpc.status or rpc.inbox.is_midway)
        return bool(is_done) and not self._has_requests()

    def _take_a_turn(self) -> None:
        """python-ovs connects, greets the server, probes it, and hands out replies."""
        was_in_sync = self.in_sync()
        super().run()
        self._session.allow_for(len(self.servers))
        rpc = self._session.rpc
        if self.in_sync() and not was_in_sync:
            rpc.monitor_id, rpc.server_monitor_id = str(self.uuid), str(self.server_monitor_uuid)
            self._patience = FIRST_PATIENCE
            self.servers.forget_errors()
        if rpc is not None and not rpc.status:
            self._check_progress(rpc)
        if self._has_requests():
            self._send_requests()
        if self._is_receiving():
            rpc.keep_alive()
        self._hand_on()
        if self.in_sync():
            self.has_loaded = True
            self.settled.set()

    def _hand_on(self) -> None:
        reload, self._reload = self._reload, False
        for listener in self.listeners.copy():
            listener.collect(reload)
        self.is_merging = False
        if (rpc := self._session.rpc) is not None:
            rpc.inbox.handed_on()

    def _has_requests(self) -> bool:
        is_due = self.monitor.has_new_conditions or self.barrier.asked > self.barrier.sent
        return is_due and self.in_sync()

    def _send_requests(self) -> None:
        ticket = self.barrier.asked  # first, so that it follows all conditions that were set before
        if changes := self.monitor.changes():
            if self.monitor.lacks_columns():
                self._replace_monitor(changes)
            else:
                params = [str(self.uuid), str(self.uuid), changes]
                session.Request(self, "monitor_cond_change", params, self._on_new_conditions)
        if ticket > self.barrier.sent:
            self.barrier.send(ticket)

    def _replace_monitor(self, to_load: Collection[str]) -> None:
        """The new one starts before the old one ends, so that no transaction falls between them.

        A server sends what is due before it reads a request. So by the reply, the old monitor has
        told us all that came before the new one, and whatever else it says is a repetition.
        """

        def take_over(reply: jsonrpc.Message) -> None:
            self._on_new_conditions(reply)
            if not reply.error:
                rpc.monitor_id = new
                self.monitor.load(reply.result[2], to_load, self.listeners.copy())
                self.change_seqno += 1

        rpc, old = self._session.rpc, str(self.uuid)
        self.uuid: UUID = uuid4()
        new = str(self.uuid)
        params = [self.database(), new, self.monitor.requests(to_load), _FROM_SCRATCH]
        session.Request(self, "monitor_cond_since", params, take_over)
        session.Request(self, "monitor_cancel", [old])

    def _on_new_conditions(self, reply: jsonrpc.Message) -> None:
        if reply.error:
            self._hang_up(f"it refuses our conditions: {_cause(reply)}")

    def _is_receiving(self) -> bool:
        """Whether a long message may be on its way, with the server's probe stuck behind it."""
        rpc = self._session.rpc
        if rpc is None or rpc.status:
            return False
        is_loading = self.state != self.IDL_S_MONITORING and self.state not in _GREETING
        return bool(is_loading or rpc.inbox.is_midway)

    def _check_progress(self, rpc: OwnRpc) -> None:
        refusal, rpc.refusal = rpc.refusal, None
        limit = self._greeting_deadline()
        if refusal and self.state != self.IDL_S_MONITORING and not self._has_fallback(refusal):
            self._hang_up(f"it refuses our request: {_cause(refusal)}")
        elif limit is not None and time.monotonic() >= limit:
            self._patience *= 2 ** (1 / len(self.servers))
            self.servers.vetting.unreachable(self.servers.current)
            self._hang_up("no answer in time")

    def _has_fallback(self, refusal: jsonrpc.Message) -> bool:
        """python-ovs asks an old server again, in an older way."""
        return bool(refusal.error == "unknown method" or refusal.id in self._dispensable)

    def _greeting_deadline(self) -> float | None:
        """When to leave a silent server for the next one."""
        rpc = self._session.rpc
        if self.state in _GREETING and len(self.servers) > 1 and rpc and not rpc.status:
            return float(rpc.opened_at + self._patience)
        return None

    def _give_up(self, error: Exception) -> None:
        self.last_id, self._reload = _FROM_SCRATCH, True  # we may hold half an update
        if isinstance(error, SchemaError):
            self._log.warn("schema", "Cannot follow %s: %s", self.remote(), error)
            self._hang_up(str(error), SchemaError)
        else:
            if not self.monitor.is_closed:
                self._log.warn("update", "Cannot use what %s sent", self.remote(), trace=True)
            self._hang_up(f"cannot use what it sent: {error!r:.200}")
        self._unusable.add(self.remote())
        if len(self._unusable) == len(self.servers.remotes):
            self.settled.set()

    def _hang_up(self, cause: str, kind: type[OvnError] = UnreachableError) -> None:
        self.servers.reject(kind(f"{self.remote()}: {cause}"))
        self._is_flowing = False
        self.state = self.IDL_S_INITIAL  # in which python-ovs pauses before it tries again
        if isinstance(self._session.rpc, OwnRpc):
            self._session.rpc.end()
        self.force_reconnect()

    # The rest takes the place of methods of python-ovs's Idl.

    def restart_fsm(self) -> None:
        """The schema comes first, since it says how to write the conditions.

        It cannot go out of date unnoticed: at a conversion, a server hangs up or cancels monitors.
        """
        greet = super().restart_fsm
        self._server_row_type, self._server_rows = None, {}
        self._session.rpc.opened_at = time.monotonic()
        self.barrier.send_again()
        self.state = self.IDL_S_SERVER_SCHEMA_REQUESTED
        self._schema = session.Request(self, "get_schema", [self.database()], lambda _: greet())
        self._dispensable = {self._schema.id}  # the _Server database will tell us more

    def send_request(self, request: jsonrpc.Message) -> Any:
        if request.method.startswith("monitor") and request.params[0] == self.database():
            if self._schema is not None:  # or else we are asking again, in an older way
                if self._schema.result is None:
                    return self._hang_up(f"it does not serve {self.database()} yet")
                self.monitor.use_schema(self._schema.result, self.remote())
                self._schema = None
            self._fill_in(request)
        elif request.method == "get_schema" and self.servers.current.cluster is None:
            self._dispensable.add(request.id)  # an old server has no _Server database
        return super().send_request(request)

    def _fill_in(self, request: jsonrpc.Message) -> None:
        tables, may_resume = self.monitor.first_requests()
        if request.method == "monitor" and any("where" in each for (each,) in tables.values()):
            raise SchemaError("conditions need the ovsdb-server of Open vSwitch 2.12 or later")
        request.params[2] = tables
        if not may_resume:
            self.last_id = _FROM_SCRATCH
        if request.method == "monitor_cond_since":
            request.params[3] = self.last_id

    def handle_monitor_canceled(self, message: jsonrpc.Message) -> bool:
        """python-ovs would start over on this socket, with updates to the old state under way."""
        if message.method != "monitor_canceled":
            return False
        self.last_id = _FROM_SCRATCH
        self._hang_up("the database was converted or removed")
        return True

    def _Idl__clear(self) -> None:
        self._cleared = True

    def _Idl__do_parse_update(self, update: Json, version: str, tables: Any) -> None:
        if tables is self.server_tables:
            kind = self._server_row_type = self._server_row_type or RowType(
                session.columns(tables["Database"])
            )
            for text, change in update.get("Database", {}).items():
                kind.apply(self._server_rows, UUID(text), change)
        elif self._cleared:
            self._cleared, self._reload = False, True
            self.monitor.load(update, self.monitor.rows, ())
        else:  # what we missed while we were away, and what has come right behind it
            self.monitor.apply(update, self.listeners.copy())

    def _Idl__check_server_db(self) -> bool:
        servers = self.servers
        objection = servers.vetting.objection(servers.current, self._server_rows.values())
        if objection:
            servers.reject(type(objection)(f"{self.remote()}: {objection}"))
            self._session.rpc.end()
        return not objection


def _cause(refusal: jsonrpc.Message) -> str:
    error = refusal.error
    return f"{error.get('details', error) if isinstance(error, dict) else error!r:.200}"
