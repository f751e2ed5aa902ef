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

_PAGE = 8000  # rows with a small column or two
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
        names, wanted = ["_uuid", *columns.split()], set(map(str, values))
        rows = self._pages(names, where) if table == PORTS else self._ask(table, names, [where])
        found = (row for row in rows if not wanted.isdisjoint(_texts(row[column])))
        yield from self._decode(table, columns, found)

    def ports(self, columns: str, *where: Json) -> Iterator[Row]:
        """Give any number of ports."""
        names = ["_uuid", *self._types(PORTS, columns)]
        return self._decode(PORTS, columns, self._pages(names, where))

    def _pages(self, columns: list[str], where: Json) -> Iterator[Json]:
        """OVSDB has no limit clause, but it compares tunnel keys, and a datapath has each once."""
        keys = sorted(self.distinct(PORTS, "tunnel_key", *where))
        if not keys:
            return
        datapaths = len(self._ask(PORTS, ["datapath"], [where]))
        width = safe_width = max(_PAGE // max(datapaths, 1), 1)
        while page := keys[:width]:
            bounds = (["tunnel_key", ">=", page[0]], ["tunnel_key", "<=", page[-1]])
            rows = self._ask(PORTS, columns, [[*bounds, *where]])
            yield from rows
            keys = keys[width:]
            # Only large networks have high keys, so the pages can widen.
            width = max(min(2 * width, width * _PAGE // max(len(rows), 1)), safe_width)

    def _rows(self, table: str, columns: str, queries: list[Json]) -> list[Row]:
        rows = self._ask(table, ["_uuid", *self._types(table, columns)], queries)
        return list(self._decode(table, columns, rows))

    def _decode(self, table: str, columns: str, rows: Iterable[Json]) -> Iterator[Row]:
        create = RowType(self._types(table, columns)).create
        return (create(UUID(row["_uuid"][1]), row) for row in rows)

    def _ask(self, table: str, columns: list[str], queries: list[Json]) -> list[Json]:
        select = {"op": "select", "table": table, "columns": columns}
        operations = (select | {"where": where} for where in queries)
        results = self._client.call("transact", SOUTHBOUND.name, *operations)
        for result in results:
            if "error" in result:
                raise jsonrpc.RpcError(result.get("details", result["error"]))
        return [row for result in results for row in result["rows"]]

    def _types(self, table: str, columns: str) -> dict[str, Column]:
        known = self._tables[table]["columns"]
        return {name: Column(known[name]["type"]) for name in columns.split() if name in known}


def _texts(datum: Json) -> list[str]:
    """Return the strings or UUIDs in a value, without the cost of decoding it."""
    if isinstance(datum, str):
        return [datum]
    tag, content = datum
    return [content] if tag == "uuid" else [text for each in content for text in _texts(each)]


def atom(value: UUID | str) -> Json:
    return ["uuid", str(value)] if isinstance(value, UUID) else value
