"""ovsdbapp connections: our own, which start on time and always stop, and borrowed ones."""

import os
import time
import uuid
from typing import Any

from ovs import poller
from ovs.db import idl
from ovsdbapp import exceptions
from ovsdbapp.backend.ovs_idl import connection, idlutils, transaction

from rwcache._locking import primitives
from rwcache.ovn._client import schema as _schema
from rwcache.ovn._client import transport
from rwcache.ovn._client.remotes import Remote
from rwcache.ovn.errors import OperationError, UnreachableError

_BACKOFF_MS = (1000, 2000)
_DRAIN_PAUSE = 0.001
_FROM_SCRATCH = str(uuid.UUID(int=0))


class _Idl(connection.OvsdbIdl):
    def __init__(self, remotes: list[Remote], helper: Any, probe_interval: float) -> None:
        self._endpoints = [transport.Endpoint(remote) for remote in remotes]
        names = [endpoint.name for endpoint in self._endpoints]
        super().__init__(
            ",".join(names), helper, probe_interval=int(probe_interval * 1000), leader_only=False
        )
        self._session.__class__ = transport.Session
        self._session.reconnect.set_backoff(*_BACKOFF_MS)
        self.closing = self.committing = False
        self.callers: set[object] = set()  # transactions that somebody waits for
        self.deadline: float | None = None  # of the first load; ovsdbapp can overrun it twofold
        self.alarm = os.pipe()  # once written to, it ends every poll
        self._cluster: object = None

    def start_with(self, remote: Remote) -> None:
        """Try first the remote that is known to answer."""
        session = self._session
        name = next(e.name for e in self._endpoints if e.remote is remote)
        session.next_remote = session.remotes.index(name)
        session.pick_remote()

    def cooperative_yield(self) -> None:
        # Between real threads, this sleep for each row only hands the GIL away.
        if primitives.is_patched():
            time.sleep(0)

    def wait(self, waiter: Any) -> None:
        super().wait(waiter)
        waiter.fd_wait(self.alarm[0], poller.POLLIN)
        if self.deadline is not None:
            waiter.timer_wait(max(self.deadline - time.monotonic(), 0) * 1000 + 1)

    def run(self) -> Any:
        if self.closing and self.committing:
            raise OperationError("the site was closed")
        try:
            changed = super().run()
        except Exception:
            self._start_over()  # the replica may hold half an update
            raise
        self._notice_new_cluster()
        return changed

    def _notice_new_cluster(self) -> None:
        """python-ovs would take a rebuilt cluster's short log for stale data, for ever."""
        for row in self.server_tables["Database"].rows.values() if self.server_tables else ():
            cluster = row._data["cid"].as_list()
            if cluster and cluster != self._cluster and row.name == self._db.name:
                if self._cluster is not None:
                    self._min_index = 0
                self._cluster = cluster

    def _start_over(self) -> None:
        self.state = self.IDL_S_INITIAL
        self.last_id = _FROM_SCRATCH
        self.force_reconnect()


class Link:
    def __init__(
        self,
        remotes: list[Remote],
        database: _schema.Database,
        deadline: float,
        probe_interval: float,
    ) -> None:
        self._answered, schema = _schema.fetch(remotes, database, deadline)
        helper = idl.SchemaHelper(schema_json=schema)
        for table, columns in database.columns.items():
            helper.register_columns(table, list(columns))
        replica = _Idl(remotes, helper, probe_interval)
        replica.start_with(self._answered)
        self.connection = connection.Connection(replica, None)

    def start(self, deadline: float) -> None:
        """Return once the replica is loaded."""
        self.connection.timeout = max(deadline - time.monotonic(), 0.001)
        self.connection.idl.deadline = deadline
        try:
            self.connection.start()
        except exceptions.TimeoutException:
            raise UnreachableError(
                f"{self._answered.text} did not send its database in time; "
                "if it is a cluster member or a relay, it may be cut off from the others"
            ) from None
        finally:
            self.connection.idl.deadline = None
        self.connection.thread.name = "rwcache-idl"

    def close(self) -> None:
        # Connection.stop() can block for ever on its transaction queue.
        replica, thread = self.connection.idl, self.connection.thread
        replica.closing = True
        self.connection.is_running = False
        os.write(replica.alarm[1], b"!")
        if thread is not None and thread.is_alive():
            thread.join()
        replica.close()
        while replica.callers:  # the queue holds one transaction; the others wait to get in
            if (abandoned := self.connection.txns.get_nowait()) is not None:
                abandoned.give_up()
            time.sleep(_DRAIN_PAUSE)
        pipe = self.connection.txns._wait_queue  # ovsdbapp 2 has no method that closes it
        pipe.alertin.close()
        pipe.alertout.close()
        for descriptor in replica.alarm:
            os.close(descriptor)


class _Transaction(transaction.Transaction):
    def commit(self) -> Any:
        replica = self.api.idl
        if not isinstance(replica, _Idl):
            return super().commit()
        try:
            replica.callers.add(self)
            if replica.closing:
                raise OperationError("the site was closed")
            return super().commit()
        finally:
            replica.callers.discard(self)

    def do_commit(self) -> Any:
        self.api.idl.committing = True
        try:
            return super().do_commit()
        finally:
            self.api.idl.committing = False

    def give_up(self) -> None:
        self.results.put(idlutils.ExceptionResult(OperationError("the site was closed"), ""))


def connection_of(api: Any) -> Any:
    """Return the ovsdbapp Connection that `api` is or has, or None."""
    found = getattr(api, "ovsdb_connection", api)
    return found if isinstance(found, connection.Connection) else None


def borrow(api: Any, columns: _schema.Columns) -> Any:
    """Return an application's Connection, if it runs and monitors these columns."""
    found = connection_of(api)
    if found is None:
        raise TypeError(f"expected an ovsdbapp Connection or API object, not {api!r}")
    if not found.is_running:
        raise ValueError("the ovsdbapp Connection is not running: start it first")
    present = {name: table.columns for name, table in found.idl.tables.items()}
    _schema.require(present, columns, f"the IDL for {found.idl.session_name()}")
    return found


def execute(link: Any, command: Any, timeout: float) -> Any:
    """Commit one command through an ovsdbapp Connection, ours or an application's."""
    txn = _Transaction(link, link, timeout, check_error=True, log_errors=False)
    txn.add(command)
    remote = transport.remote_of(link.idl.session_name())
    try:
        txn.commit()
    except exceptions.TimeoutException:
        raise OperationError(f"{remote} did not answer within {timeout:g} s") from None
    except RuntimeError as error:
        raise OperationError(f"{remote}: {error}") from error
    return command.result
