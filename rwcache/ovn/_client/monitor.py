"""What a connection of our own asks its server for, and the rows that it has got.

Every column that a condition names is monitored, even if nobody wants its values. ovsdb-server has
one monitor for all clients that ask for the same columns. If one of them names a further column,
the changes that the others have yet to get lack it, and the server reads out of bounds and crashes.
"""

import time
from collections.abc import Collection, Iterable, Mapping
from uuid import UUID

from rwcache._locking import primitives
from rwcache.ovn._client import conditions
from rwcache.ovn._client.conditions import ALL_ROWS, Where
from rwcache.ovn._client.schema import DatabaseSpec, Types, column_types
from rwcache.ovn._client.tables import Listener
from rwcache.ovn._client.values import ABSENT, Column, Json, Row, RowType
from rwcache.ovn.errors import ClosedError

# The row's UUID cannot be monitored. A client that names it asks for this column instead, so that
# it shares its monitor only with others that have named the UUID from their start.
_IN_PLACE_OF = {"_uuid": "_version"}


class Monitor:
    """Any thread may call `set_where`. The rest is for the connection's thread."""

    def __init__(self, database: DatabaseSpec, types: Types) -> None:
        """`types` are empty if no server has been asked yet."""
        self.database = database
        self.rows: dict[str, dict[UUID, Row]] = {table: {} for table in database.columns}
        self.has_new_conditions = self.is_closed = False
        self._types = types
        self._row_types: dict[str, RowType] = {}
        self._where: dict[str, Where] = dict.fromkeys(database.columns)
        self._sent: dict[str, Json] = {}  # the conditions that the server has
        self._monitored: dict[str, list[str]] = {}  # the columns that it has
        self._basis: object = None  # what the rows were loaded under, while that still holds
        for table, where in database.where.items():
            self.set_where(table, where)

    def columns(self, table: str) -> Mapping[str, Column]:
        kinds = self._types[table]
        wanted = (*self.database.columns[table], *self.database.optional.get(table, ()))
        return {name: Column(kinds[name]) if name in kinds else ABSENT for name in wanted}

    def set_where(self, table: str, where: Where) -> None:
        conditions.check_names(table, where)
        if self._types:
            self._encode(table, where)
        self._where[table] = where
        self.has_new_conditions = True

    def use_schema(self, schema: Json, remote: str) -> None:
        wanted = self.database.columns
        self._types = column_types(schema, wanted, f"the {self.database.name} schema at {remote}")
        self._row_types = {table: RowType(self.columns(table)) for table in wanted}

    def first_requests(self) -> tuple[Json, bool]:
        """Return what to ask a new server for, and whether it may send only what we have missed.

        A column's type decides what a missing value is, and how to apply a difference. So the rows
        are loaded anew under another schema, as they are under other conditions.
        """
        self._sent = self._conditions()
        basis = self._types, self._sent
        may_resume, self._basis = basis == self._basis, basis
        return self.requests(self.rows), may_resume

    def requests(self, to_load: Collection[str]) -> Json:
        """Return what to ask of a new monitor. Of the other tables it sends only later changes."""
        requests = {}
        for table, clauses in self._sent.items():
            self._monitored[table] = self._needed(table)
            request: Json = {"columns": self._monitored[table]}
            if clauses != ALL_ROWS:
                request["where"] = clauses
            if table not in to_load:
                request["select"] = {"initial": False}
            requests[table] = [request]
        return requests

    def changes(self) -> Json:
        """Return the conditions that the server has yet to be told, by table."""
        before, self._sent = self._sent, self._conditions()
        changes = {t: [{"where": now}] for t, now in self._sent.items() if now != before[t]}
        if changes:
            # The last transaction that we heard of may be older than this change. To resume there,
            # a server would assume that we had the rows which met the new conditions back then.
            self._basis = None
        return changes

    def lacks_columns(self) -> bool:
        """Whether those changes need a new monitor."""
        return any(
            set(self._needed(table)).difference(has) for table, has in self._monitored.items()
        )

    def _needed(self, table: str) -> list[str]:
        named = (clause[0] for clause in self._sent[table] if not isinstance(clause, bool))
        served = (name for name in self.columns(table) if name in self._types[table])
        return list(dict.fromkeys((*served, *(_IN_PLACE_OF.get(name, name) for name in named))))

    def _conditions(self) -> dict[str, Json]:
        self.has_new_conditions = False  # first, so that a change from now on is not missed
        return {table: self._encode(table, where) for table, where in self._where.copy().items()}

    def _encode(self, table: str, where: Where) -> Json:
        optional = self.database.optional.get(table, ())
        return conditions.encode(table, where, self._types[table], optional)

    def load(self, update: Json, tables: Collection[str], listeners: Iterable[Listener]) -> None:
        """Replace their rows. Of one that is as it was we keep the old copy, which others share."""
        formers = {table: self.rows[table] for table in tables}
        self.rows = self.rows | {table: {} for table in tables}
        self.apply(update, listeners)
        for table, former in formers.items():
            for listener in listeners:
                for uuid in former:
                    listener.note(table, uuid)
            if former:
                rows = self.rows[table].items()
                kept = (old if (old := former.get(uuid)) == row else row for uuid, row in rows)
                self.rows[table] = {row.uuid: row for row in kept if row is not None}

    def apply(self, update: Json, listeners: Iterable[Listener]) -> None:
        green = primitives.is_patched()
        for table, changes in update.items():
            apply, rows = self._row_types[table].apply, self.rows[table]
            for text, change in changes.items():
                if self.is_closed:
                    raise ClosedError("the connection was closed")
                uuid = UUID(text)
                apply(rows, uuid, change)
                for listener in listeners:
                    listener.note(table, uuid)
                if green:
                    time.sleep(0)
