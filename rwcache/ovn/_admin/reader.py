"""Asks the Southbound server for some rows of tables that are too large to follow."""

from collections.abc import Iterable, Iterator, Mapping
from uuid import UUID

from rwcache.ovn._client import jsonrpc
from rwcache.ovn._client.schema import SOUTHBOUND
from rwcache.ovn._client.values import Column, Json, Row, RowType

NOTHING: Json = ["set", []]

# The server scans a table once for each select. A monitor costs it as much as about this many
# scans, however many conditions it has.
_MOST_SCANS = 8


class Reader:
    """It cannot write. Columns that this version of OVN lacks are left out of the rows."""

    def __init__(self, client: jsonrpc.Client) -> None:
        self._client = client
        self._tables = client.call("get_schema", SOUTHBOUND.name)["tables"]

    def has(self, table: str, column: str) -> bool:
        return column in self._tables[table]["columns"]

    def select(self, table: str, columns: str, *where: Json) -> list[Row]:
        """Return the rows that meet every condition."""
        return self._select([(table, columns, where)])[0]

    def snapshot(self, columns: Mapping[str, str]) -> list[list[Row]]:
        """Return all rows of several tables, as of one moment."""
        return self._select([(table, names, ()) for table, names in columns.items()])

    def select_any(self, table: str, columns: str, where: Iterable[Json]) -> list[Row]:
        """Return the rows that meet any of the conditions."""
        where = list(where)
        if sum(column != "_uuid" for column, _, _ in where) <= _MOST_SCANS:
            found = self._select([(table, columns, [each]) for each in where])
            return list({row.uuid: row for rows in found for row in rows}.values())
        types = self._types(table, columns)
        only_now = {"insert": False, "modify": False, "delete": False}
        request = {"columns": list(types), "where": where, "select": only_now}
        answer = self._client.call("monitor_cond", SOUTHBOUND.name, table, {table: [request]})
        self._client.call("monitor_cancel", table)
        create = RowType(types).create
        return [create(UUID(key), row["initial"]) for key, row in answer.get(table, {}).items()]

    def by_uuid(self, table: str, columns: str, uuids: Iterable[UUID]) -> dict[UUID, Row]:
        where = (["_uuid", "==", reference(uuid)] for uuid in set(uuids))
        return {row.uuid: row for row in self.select_any(table, columns, where)}

    def distinct(self, table: str, columns: str, *where: Json) -> Iterator[tuple[UUID, ...]]:
        """Give the values of references that are set. The server sends equal rows only once."""
        names = columns.split()
        operation = {"op": "select", "table": table, "where": where, "columns": names}
        (rows,) = self._transact([operation])
        whole = (row for row in rows if NOTHING not in row.values())
        return (tuple(UUID(row[name][1]) for name in names) for row in whole)

    def _select(self, queries: list[tuple[str, str, Json]]) -> list[list[Row]]:
        types = [self._types(table, columns) for table, columns, _ in queries]
        operations = [
            {"op": "select", "table": table, "where": where, "columns": ["_uuid", *columns]}
            for (table, _, where), columns in zip(queries, types, strict=True)
        ]
        found = []
        for columns, rows in zip(types, self._transact(operations), strict=True):
            create = RowType(columns).create
            found.append([create(UUID(row["_uuid"][1]), row) for row in rows])
        return found

    def _transact(self, selects: list[Json]) -> list[list[Json]]:
        results = self._client.call("transact", SOUTHBOUND.name, *selects) if selects else []
        for result in results:
            if "error" in result:
                raise jsonrpc.RpcError(result.get("details", result["error"]))
        return [result["rows"] for result in results]

    def _types(self, table: str, columns: str) -> dict[str, Column]:
        known = self._tables[table]["columns"]
        return {name: Column(known[name]["type"]) for name in columns.split() if name in known}


def reference(uuid: UUID) -> Json:
    return ["uuid", str(uuid)]
