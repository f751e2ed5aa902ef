"""Asks the Southbound server for some rows of tables that are too large to follow.

The server answers nobody else during a request, not even its cluster. So a request scans a table
once at most, and brings either a few small columns or a few whole rows. A monitor will not do: the
server copies the whole table for it, whatever its conditions.
"""

import itertools
from collections.abc import Collection, Iterable, Iterator
from typing import Any
from uuid import UUID

from rwcache.ovn._client import jsonrpc
from rwcache.ovn._client.schema import SOUTHBOUND
from rwcache.ovn._client.values import Column, Json, Row, RowType

PORTS = "Port_Binding"
NOTHING: Json = ["set", []]
MOST_SCANS = 32  # reading one column of a whole table costs the server about as much

_PAGE = 15_000  # rows with a small column or two
_BATCH = 1000  # whole rows


class Reader:
    """It cannot write. Columns that this version of OVN lacks are left out of the rows."""

    def __init__(self, client: jsonrpc.Client) -> None:
        self._client = client
        self._tables = client.call("get_schema", SOUTHBOUND.name)["tables"]

    def has(self, table: str, column: str) -> bool:
        return column in self._tables[table]["columns"]

    def select(self, table: str, columns: str, *where: Json) -> list[Row]:
        """Return the rows that meet every condition. There must not be very many."""
        return self._rows(table, columns, [where])

    def distinct(self, table: str, column: str, *where: Json) -> set[Any]:
        """Return the values that a column has. The server sends each only once."""
        decode = self._types(table, column)[column].decode
        return {decode(row[column]) for row in self._ask(table, [column], [where])}

    def by_uuid(self, table: str, columns: str, uuids: Iterable[UUID]) -> Iterator[Row]:
        """The server finds these without a scan."""
        queries = ([["_uuid", "==", atom(uuid)]] for uuid in set(uuids))
        while batch := list(itertools.islice(queries, _BATCH)):
            yield from self._rows(table, columns, batch)

    def among(
        self, table: str, column: str, values: Collection[UUID | str], *where: Json, also: str = ""
    ) -> Iterator[Row]:
        """Give the rows that have one of these values in a column, and `also` other columns."""
        columns = f"{column} {also}"
        if len(values) <= MOST_SCANS:
            for value in values:
                yield from self.select(table, columns, [column, "includes", atom(value)], *where)
            return
        wanted = set(values)
        for row in self.ports(columns, *where) if table == PORTS else self.select(table, columns):
            value = getattr(row, column)
            if not wanted.isdisjoint(value if isinstance(value, tuple) else [value]):
                yield row

    def ports(self, columns: str, *where: Json) -> Iterator[Row]:
        """Give any number of ports, in pages.

        OVSDB has no limit clause, but it can compare tunnel keys, and a datapath has each key once.
        """
        keys = sorted(self.distinct(PORTS, "tunnel_key", *where))
        if not keys:
            return
        datapaths = len(self.distinct(PORTS, "datapath", *where))
        width = safe_width = max(_PAGE // max(datapaths, 1), 1)
        while page := keys[:width]:
            bounds = (["tunnel_key", ">=", page[0]], ["tunnel_key", "<=", page[-1]])
            rows = self.select(PORTS, columns, *bounds, *where)
            yield from rows
            keys = keys[width:]
            # Only large networks have high keys, so the pages can widen.
            width = max(min(2 * width, width * _PAGE // max(len(rows), 1)), safe_width)

    def _rows(self, table: str, columns: str, queries: list[Json]) -> list[Row]:
        types = self._types(table, columns)
        create = RowType(types).create
        rows = self._ask(table, ["_uuid", *types], queries)
        return [create(UUID(row["_uuid"][1]), row) for row in rows]

    def _ask(self, table: str, columns: list[str], queries: list[Json]) -> Iterator[Json]:
        select = {"op": "select", "table": table, "columns": columns}
        operations = (select | {"where": where} for where in queries)
        for result in self._client.call("transact", SOUTHBOUND.name, *operations):
            if "error" in result:
                raise jsonrpc.RpcError(result.get("details", result["error"]))
            yield from result["rows"]

    def _types(self, table: str, columns: str) -> dict[str, Column]:
        known = self._tables[table]["columns"]
        return {name: Column(known[name]["type"]) for name in columns.split() if name in known}


def atom(value: UUID | str) -> Json:
    return ["uuid", str(value)] if isinstance(value, UUID) else value
