"""ovsdbapp connections: our own, which start on time and always stop, and borrowed ones.

One private attribute of ovsdbapp is used here, since release 2 cannot close a connection's pipe.
"""

import contextlib
import os
import queue
import threading
import time
from importlib import metadata
from typing import Any, TypeAlias

from ovsdbapp import exceptions
from ovsdbapp.backend.ovs_idl import command, connection, idlutils, transaction

from rwcache.ovn._client import python_ovs
from rwcache.ovn._client import schema as _schema
from rwcache.ovn._client.conditions import Where
from rwcache.ovn._client.jsonrpc import KEEP_ALIVE
from rwcache.ovn._client.monitor import Monitor
from rwcache.ovn._client.remotes import Remote
from rwcache.ovn._client.servers import Servers
from rwcache.ovn._client.tables import Listener, Tables
from rwcache.ovn._client.values import Json
from rwcache.ovn.errors import (
    ClosedError,
    OperationError,
    OvnError,
    RefusedError,
    SchemaError,
    UnreachableError,
    WrongDatabaseError,
)

Connection: TypeAlias = connection.Connection

CLOSE_TIME = 5.0
_DRAIN_PAUSE = 0.001
_LOCK_PATIENCE = 0.25  # a connection's lock is held for as long as a transaction goes unanswered
_CLOSED = "the connection was closed"


class ReadOnlyError(RefusedError):
    """The server takes no changes, as the backup in an active-backup pair does not."""


class _OwnConnection(Connection):
    """Its thread cleans up after itself, so that `close` need not outwait a slow connect."""

    def __init__(self, own_idl: python_ovs.OwnIdl) -> None:
        super().__init__(own_idl, None)
        self.callers: set[object] = set()  # transactions that somebody waits for
        self._queue_pipe: Any = getattr(self.txns, "_wait_queue", None)
        if self._queue_pipe is None:
            release = metadata.version("ovsdbapp")
            raise OvnError(f"rwcache cannot use ovsdbapp {release}, which lacks _wait_queue")
        self._alarm, self._trigger = os.pipe()
        own_idl.alarm = self._alarm

    def run(self) -> None:
        try:
            super().run()
        finally:
            self.release()

    def interrupt(self) -> None:
        """Connection.stop() can block for ever on its transaction queue."""
        os.write(self._trigger, b"!")  # to close it is not enough, since a child may have a copy
        self.is_running = False
        self.idl.monitor.is_closed = True
        os.close(self._trigger)
        self.idl.servers.abandon()

    def release(self) -> None:
        self.idl.close()
        while self.callers:  # the queue holds one transaction; the others wait to get in
            if (abandoned := self.txns.get_nowait()) is not None:
                abandoned.results.put(idlutils.ExceptionResult(ClosedError(_CLOSED), ""))
            time.sleep(_DRAIN_PAUSE)
        self._queue_pipe.alertin.close()
        self._queue_pipe.alertout.close()
        os.close(self._alarm)


class Link:
    """A connection of our own."""

    def __init__(
        self,
        remotes: list[Remote],
        database: _schema.DatabaseSpec,
        deadline: float | None,
        probe_interval: float,
    ) -> None:
        """With a deadline, first find a server that has the database, or raise why none has."""
        first, types = None, _schema.Types()
        if deadline is not None:
            first, types = _schema.fetch(remotes, database, deadline)
        servers = Servers(remotes, database.name, first)
        self._idl = python_ovs.OwnIdl(servers, Monitor(database, types), probe_interval)
        self.connection = _OwnConnection(self._idl)
        self._is_probed = any(not isinstance(remote.address, str) for remote in remotes)
        self._stopped = threading.Event()
        self._threads: list[threading.Thread] = []

    def start(self, deadline: float | None) -> None:
        """With a deadline, return once the tables are loaded."""
        self.connection.start()
        self.connection.thread.name = "rwcache-idl"
        self._threads.append(self.connection.thread)
        if self._is_probed:
            thread = threading.Thread(target=self._keep_alive, name="rwcache-echo", daemon=True)
            thread.start()
            self._threads.append(thread)
        if deadline is None:
            return
        settled = self._idl.settled.wait(max(deadline - time.monotonic(), 0))
        if not self._idl.has_loaded:
            if fatal := self._idl.fatal_error():
                raise fatal
            late = "" if settled else f"{self._idl.remote()} did not send its database in time"
            raise UnreachableError(": ".join(filter(None, (late, self._idl.problem()))))

    def set_where(self, table: str, where: Where) -> None:
        """Raise SchemaError if the clauses are known not to fit the schema."""
        self._idl.monitor.set_where(table, where)
        if isinstance(self._idl.fatal_error(), SchemaError):  # the former clauses may have been it
            self._idl.servers.forget_errors()
        wake(self.connection)

    def stop(self) -> None:
        """Tell the threads to end."""
        if not self._stopped.is_set():
            self._stopped.set()
            self.connection.interrupt()
            if self.connection.thread is None:
                self.connection.release()

    def close(self, deadline: float | None = None) -> None:
        self.stop()
        for thread in self._threads:
            join(thread, time.monotonic() + CLOSE_TIME if deadline is None else deadline)

    def _keep_alive(self) -> None:
        while not self._stopped.wait(KEEP_ALIVE):
            self._idl.keep_alive()


def join(thread: threading.Thread, deadline: float) -> None:
    """A finaliser can call `close` on any thread, even on one of ours."""
    if thread is not threading.current_thread():
        thread.join(max(deadline - time.monotonic(), 0))


def wake(link: Connection) -> None:
    """Have the connection's thread take a turn. This never waits.

    ovsdbapp skips a None in its queue. If the queue is full, the thread is awake already.
    """
    if link.is_running:
        with contextlib.suppress(queue.Full, OSError, ValueError):  # the others: it has just ended
            link.txns.put(None, block=False)


def connection_of(api: object) -> Connection | None:
    """Return the ovsdbapp Connection that `api` is or has, or None."""
    found = getattr(api, "ovsdb_connection", api)
    return found if isinstance(found, connection.Connection) else None


def borrow(api: object, columns: _schema.Columns, database: str | None = None) -> Connection:
    """Return an application's Connection, if it runs and monitors these columns."""
    found = connection_of(api)
    if found is None:
        raise TypeError(f"expected an ovsdbapp Connection or API object, not {api!r}")
    if not found.is_running:
        raise ValueError("the ovsdbapp Connection is not running: start it first")
    where = f"the IDL for {found.idl.session_name()}"
    if database not in (None, served := tables_of(found).database()):
        raise WrongDatabaseError(f"{where} follows {served}, not {database}")
    _schema.require(python_ovs.monitored(found.idl), columns, where)
    return found


def tables_of(link: Connection) -> Tables:
    return python_ovs.tables_of_idl(link.idl)


def listen(link: Connection, listener: Listener) -> None:
    """The listener starts with what the tables hold now, or after the connection's next turn."""
    tables_of(link).listeners.append(listener)
    if not link.lock.acquire(timeout=_LOCK_PATIENCE):
        wake(link)
        return
    try:
        listener.collect(True)
    finally:
        link.lock.release()


class Command(command.BaseCommand):
    """Raw operations, made on the connection's thread from what the tables hold.

    If a "wait" among them fails, they are made and sent again once the tables have changed.
    """

    def __init__(self) -> None:
        super().__init__(None)

    def operations(self, tables: Tables) -> list[Json]:
        raise NotImplementedError

    def run_idl(self, txn: Any) -> None:
        for operation in self.operations(python_ovs.tables_of_idl(txn.idl)):
            txn.add_op(operation)


class _Transaction(transaction.Transaction):
    """ovsdbapp times parts of a transaction by the wall clock, and each part anew."""

    def __init__(self, link: Connection, timeout: float) -> None:
        super().__init__(link, link, timeout, check_error=True, log_errors=False)
        self._link = link
        self._own = isinstance(link, _OwnConnection)
        self._start = time.monotonic()

    def elapsed_time(self) -> float:
        return time.monotonic() - self._start

    def time_remaining(self) -> float:
        return max(float(super().time_remaining()), 0.001)  # ovsdbapp takes 0 for no limit

    def commit(self) -> None:
        callers = self._link.callers if self._own else set()
        try:
            callers.add(self)
            if self._own and self._link.idl.monitor.is_closed:
                raise ClosedError(_CLOSED)
            self._link.txns.put(self, timeout=self.time_remaining())
            result = self.results.get(timeout=self.time_remaining())
        except (queue.Full, queue.Empty):
            raise TimeoutError from None
        finally:
            callers.discard(self)
        if isinstance(result, idlutils.ExceptionResult):
            raise result.ex

    def do_commit(self) -> Any:
        link_idl = self._link.idl
        if self._own:
            link_idl.committing = True
        read_only: set[Remote] = set()
        try:
            while not self.timeout_exceeded():
                try:
                    if python_ovs.tables_of_idl(link_idl).in_sync():
                        return super().do_commit()
                    idlutils.wait_for_change(link_idl, self.time_remaining())
                except exceptions.TimeoutException:
                    pass
                except ReadOnlyError:
                    if not self._own or not link_idl.leave_read_only(read_only):
                        raise
            raise TimeoutError
        finally:
            if self._own:
                link_idl.committing = False


def execute(link: Connection, one: Command, timeout: float) -> None:
    """Commit a command through an ovsdbapp Connection, ours or an application's."""
    txn = _Transaction(link, timeout)
    txn.add(one)
    tables = tables_of(link)
    try:
        txn.commit()
    except TimeoutError:
        late = f"{tables.remote()} did not answer within {timeout:g} s"
        raise OperationError(": ".join(filter(None, (late, tables.problem())))) from None
    except RuntimeError as error:
        raise OperationError(f"{tables.remote()}: {error}") from error
