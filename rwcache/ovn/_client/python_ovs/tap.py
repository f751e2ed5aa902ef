"""An application's IDL, as Tables."""

import time
from collections.abc import Collection, Mapping
from typing import Any
from uuid import UUID

from ovs import poller
from ovs.db import idl, types

from rwcache.ovn._client.log import SparseLog
from rwcache.ovn._client.python_ovs import names, session
from rwcache.ovn._client.schema import Columns, column_types
from rwcache.ovn._client.tables import Listener, SourceRow
from rwcache.ovn._client.values import Column, Json, Row, RowType
from rwcache.ovn.errors import SchemaError


class Tap:
    """Hooks on an application's IDL, beside whatever it does with `notify`. They stay for good.

    The tables hold a committed state when `run` returns. They also do at the `cooperative_yield`
    that comes before the first row of the next update. So `notify` only notes rows.
    """

    is_merging = False

    def __init__(self, tapped: idl.Idl) -> None:
        names.check(names.FOR_ANY_IDL)
        self.listeners: list[Listener] = []
        self._idl = tapped
        self.barrier = session.Barrier(tapped)
        self._notify, self._run, self._close = tapped.notify, tapped.run, tapped.close
        self._yield, self._wait = tapped.cooperative_yield, tapped.wait
        self._since = time.monotonic()
        self._collected = tapped.change_seqno
        self._is_following = self._has_noted = self.has_more = False  # during `run`
        self._schema: session.Request | None = None  # at most one for each load
        self._log = SparseLog()

    def install(self) -> "Tap":
        """Return the IDL's one tap. Any thread may call this, even in the middle of a `run`."""
        tapped = self._idl
        first: Tap = vars(tapped).setdefault("rwcache_tap", self)
        tapped.notify, tapped.cooperative_yield = first._on_notify, first._on_yield
        tapped.run, tapped.wait, tapped.close = first._on_run, first._on_wait, first._on_close
        return first

    def database(self) -> str:
        return str(self._idl._db.name)

    def columns(self, table: str) -> Mapping[str, Column]:
        known = session.columns(self._idl.tables[table])
        return {name: known[name] for name in session.monitored(self._idl)[table]}

    def confirm(self, columns: Columns) -> bool:
        """python-ovs goes on with the schema that it began with, and drops what does not fit it."""
        # The copy in the _Server database will not do: a standalone server leaves it as it was.
        self._schema = self._schema or session.Request(self._idl, "get_schema", [self.database()])
        if self._schema.result is None:
            return False
        monitored = session.monitored(self._idl)
        in_use = {table: monitored[table].intersection(wanted) for table, wanted in columns.items()}
        served = column_types(self._schema.result, in_use, f"the schema at {self.remote()}")
        for table, wanted in columns.items():
            for name in wanted:
                if name in in_use[table]:
                    self._check_type(table, name, served[table][name])
                elif name in served[table]:
                    text = "%s has %s.%s, but the application's IDL does not, so it reads as None"
                    self._log.warn((table, name), text, self.remote(), table, name)
        return True

    def _check_type(self, table: str, column: str, served: Json) -> None:
        if types.Type.from_json(served) != self._idl.tables[table].columns[column].type:
            raise SchemaError(
                f"{self.remote()} has another type for {table}.{column} than the "
                "application's IDL, which must be made anew"
            )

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
        return session.in_sync(self._idl)

    def arriving_since(self) -> float | None:
        arriving = self._is_parsing() or self._idl.change_seqno != self._collected
        return self._since if arriving else None

    def remote(self) -> str:
        return str(self._idl.session_name())

    def remotes(self) -> list[str]:
        return list(self._idl._session.remotes)

    def server(self) -> None:
        return None

    def problem(self) -> str:
        return ""

    def fatal_error(self) -> None:
        return None

    def _is_parsing(self) -> bool:
        return getattr(self._idl._session.rpc, "parser", None) is not None

    def _on_notify(self, event: str, row: idl.Row, updates: idl.Row | None = None) -> None:
        for listener in self.listeners.copy():
            listener.note(row._table.name, row.uuid)
        self._has_noted = False  # the application may yield in the middle of the notices
        self._notify(event, row, updates)
        self._has_noted = self._is_following

    def _on_yield(self) -> None:
        if self._has_noted:
            self._has_noted, self.has_more = False, True
            for listener in self.listeners.copy():
                listener.collect(False)
        self._yield()

    def _on_wait(self, waiter: poller.Poller) -> None:
        self._wait(waiter)
        if self._barrier_is_due():
            waiter.immediate_wake()

    def _on_close(self) -> None:
        """No further turn will show the listeners that we are out of sync."""
        self._close()
        for listener in self.listeners.copy():
            listener.collect(False)

    def _barrier_is_due(self) -> bool:
        return self.barrier.asked > self.barrier.sent and self.in_sync()

    def _on_run(self) -> Any:
        if not self._is_parsing():
            self._since = time.monotonic()
        # A reload sends no notice for the rows that went meanwhile.
        reload = True  # and an exception in `notify` drops the rest of an update's notices
        try:
            self._is_following = self.in_sync()
            changed = self._run()
            reload = not self._is_following
            if reload:
                self._schema = None
                self.barrier.send_again()
            if self._barrier_is_due():
                self.barrier.send(self.barrier.asked)
            return changed
        finally:
            self._has_noted = self.has_more = False
            for listener in self.listeners.copy():
                listener.collect(reload)
            if self._collected != self._idl.change_seqno:
                self._collected, self._since = self._idl.change_seqno, time.monotonic()
