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

from ovs.db import error as ovs_error
from ovsdbapp import exceptions
from ovsdbapp.backend.ovs_idl import command, connection, idlutils, transaction

from rwcache.ovn._client import python_ovs
from rwcache.ovn._client import schema as _schema
from rwcache.ovn._client.remotes import Remote
from rwcache.ovn._client.tables import Listener, Tables
from rwcache.ovn._client.values import Json
from rwcache.ovn.errors import (
    OperationError,
    OvnError,
    SchemaError,
    UnreachableError,
    WrongDatabaseError,
)

Connection: TypeAlias = connection.Connection

CLOSE_TIME = 5.0
_DRAIN_PAUSE = 0.001
_KEEP_ALIVE = 0.4  # a server may probe after one silent second, and hang up after two
_CLOSED = "the connection was closed"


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
        self.idl.closing, self.is_running = True, False
        os.close(self._trigger)

    def release(self) -> None:
        self.idl.close()
        while self.callers:  # the queue holds one transaction; the others wait to get in
            if (abandoned := self.txns.get_nowait()) is not None:
                abandoned.results.put(idlutils.ExceptionResult(OperationError(_CLOSED), ""))
            time.sleep(_DRAIN_PAUSE)
        self._queue_pipe.alertin.close()
        self._queue_pipe.alertout.close()
        os.close(self._alarm)


class Link:
    """A connection of our own."""

    def __init__(
        self,
        remotes: list[Remote],
        database: _schema.Database,
        deadline: float,
        probe_interval: float,
    ) -> None:
        self._answered, schema = _schema.fetch(remotes, database, deadline)
        at = remotes.index(self._answered)
        try:
            self._idl = python_ovs.OwnIdl(
                remotes[at:] + remotes[:at], database, schema, probe_interval
            )
        except (ovs_error.Error, ValueError) as error:
            where, cause = self._answered.text, getattr(error, "msg", error)
            raise SchemaError(f"python-ovs cannot use the schema at {where}: {cause}") from error
        self.connection = _OwnConnection(self._idl)
        self._is_probed = any(not isinstance(remote.address, str) for remote in remotes)
        self._stopped = threading.Event()
        self._threads: list[threading.Thread] = []

    def start(self, deadline: float) -> None:
        """Return once the tables are loaded."""
        self.connection.start()
        self.connection.thread.name = "rwcache-idl"
        self._threads.append(self.connection.thread)
        if self._is_probed:
            thread = threading.Thread(target=self._keep_alive, name="rwcache-echo", daemon=True)
            thread.start()
            self._threads.append(thread)
        settled = self._idl.settled.wait(max(deadline - time.monotonic(), 0))
        if not self._idl.has_loaded:
            late = "" if settled else f"{self._answered.text} did not send its database in time"
            raise UnreachableError(": ".join(filter(None, (late, self._idl.problem()))))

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
        while not self._stopped.wait(_KEEP_ALIVE):
            self._idl.keep_alive()


def join(thread: threading.Thread, deadline: float) -> None:
    """A finaliser can call `close` on any thread, even on one of ours."""
    if thread is not threading.current_thread():
        thread.join(max(deadline - time.monotonic(), 0))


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
    with link.lock:
        return python_ovs.tables_of(link.idl)


def listen(link: Connection, listener: Listener) -> None:
    """The listener starts with what the tables hold now."""
    with link.lock:
        tables_of(link).listeners.append(listener)
        listener.collect(True)


class Command(command.BaseCommand):
    """Raw operations, made on the connection's thread from what the tables hold.

    If a "wait" among them fails, they are made and sent again once the tables have changed.
    """

    def __init__(self) -> None:
        super().__init__(None)

    def operations(self, tables: Tables) -> list[Json]:
        raise NotImplementedError

    def run_idl(self, txn: Any) -> None:
        for operation in self.operations(python_ovs.tables_of(txn.idl)):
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
            if self._own and self._link.idl.closing:
                raise OperationError(_CLOSED)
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
        try:
            while not self.timeout_exceeded():
                with contextlib.suppress(exceptions.TimeoutException):
                    if python_ovs.tables_of(link_idl).in_sync():
                        return super().do_commit()
                    idlutils.wait_for_change(link_idl, self.time_remaining())
            raise TimeoutError
        finally:
            if self._own:
                link_idl.committing = False


def execute(link: Connection, one: Command, timeout: float) -> None:
    """Commit a command through an ovsdbapp Connection, ours or an application's."""
    txn = _Transaction(link, timeout)
    txn.add(one)
    tables = python_ovs.tables_of(link.idl)
    try:
        txn.commit()
    except TimeoutError:
        late = f"{tables.remote()} did not answer within {timeout:g} s"
        raise OperationError(": ".join(filter(None, (late, tables.problem())))) from None
    except RuntimeError as error:
        raise OperationError(f"{tables.remote()}: {error}") from error
