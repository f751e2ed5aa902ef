"""An application's IDL, as Tables."""

import time
from collections.abc import Collection, Mapping
from typing import Any
from uuid import UUID

from ovs.db import idl, types

from rwcache.ovn._client.python_ovs import names, session
from rwcache.ovn._client.schema import Columns, column_types
from rwcache.ovn._client.tables import Listener, SourceRow
from rwcache.ovn._client.values import Column, Row, RowType
from rwcache.ovn.errors import SchemaError


class Tap:
    """Hooks on an application's IDL, beside whatever it does with `notify`. They stay for good.

    When `run` returns, the tables hold a committed state. So `notify` only notes rows.
    """

    def __init__(self, tapped: idl.Idl) -> None:
        names.check(names.FOR_ANY_IDL)
        self.listeners: list[Listener] = []
        self._idl = tapped
        self._notify, self._run = tapped.notify, tapped.run
        self._since = time.monotonic()
        self._collected = tapped.change_seqno
        self._request: session.SchemaRequest | None = None  # at most one for each load
        tapped.notify, tapped.run, tapped.rwcache_tap = self._on_notify, self._on_run, self

    def database(self) -> str:
        return str(self._idl._db.name)

    def columns(self, table: str) -> Mapping[str, Column]:
        return session.columns(self._idl.tables[table])

    def confirm(self, columns: Columns) -> bool:
        """python-ovs goes on with the schema that it began with, and drops what does not fit it."""
        self._request = self._request or session.SchemaRequest(self._idl)
        if self._request.schema is None:
            return False
        served = column_types(self._request.schema, columns, f"the schema at {self.remote()}")
        for table, kinds in served.items():
            for name, kind in kinds.items():
                if types.Type.from_json(kind) != self._idl.tables[table].columns[name].type:
                    raise SchemaError(
                        f"{self.remote()} has another type for {table}.{name} than the "
                        "application's IDL, which must be made anew"
                    )
        return True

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
            if reload:
                self._request = None
            return changed
        finally:
            for listener in self.listeners.copy():
                listener.collect(reload)
            if self._collected != self._idl.change_seqno:
                self._collected, self._since = self._idl.change_seqno, time.monotonic()
