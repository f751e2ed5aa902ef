"""A site's dealings with the Southbound server, apart from following it."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rwcache.ovn._client import jsonrpc, link, remotes
from rwcache.ovn._client.schema import SOUTHBOUND
from rwcache.ovn._client.tables import SourceRow
from rwcache.ovn._client.values import Json
from rwcache.ovn._commands import AnnounceDeletion
from rwcache.ovn.errors import OperationError

Row = dict[str, Any]


class Reader:
    """Asks for rows that are too many to monitor. It cannot write."""

    def __init__(self, client: jsonrpc.Client) -> None:
        self._client = client
        self._tables = client.call("get_schema", SOUTHBOUND.name)["tables"]

    def has(self, table: str, column: str) -> bool:
        return column in self._tables[table]["columns"]

    def select(self, table: str, columns: str, *where: Json) -> list[Row]:
        """Give these columns of the rows that meet every condition, without repeats.

        A UUID is text, a map is a dict, and an optional value or a set is a list.
        """
        return self.snapshot({table: columns}, *where)[0]

    def snapshot(self, columns: Mapping[str, str], *where: Json) -> list[list[Row]]:
        """As `select`, for several tables at one moment."""
        queries = [
            {"op": "select", "table": table, "where": where, "columns": names.split()}
            for table, names in columns.items()
        ]
        results = self._client.call("transact", SOUTHBOUND.name, *queries)
        return [self._rows(table, result) for table, result in zip(columns, results, strict=False)]

    def _rows(self, table: str, result: Json) -> list[Row]:
        if "error" in result:
            raise jsonrpc.RpcError(result.get("details", result["error"]))
        columns = self._tables[table]["columns"]
        sets = {name for name, column in columns.items() if _is_set(column["type"])}
        return [
            {key: _members(datum) if key in sets else _plain(datum) for key, datum in row.items()}
            for row in result["rows"]
        ]


def _is_set(kind: Json) -> bool:
    return isinstance(kind, dict) and "value" not in kind and ("min" in kind or "max" in kind)


def _members(datum: Json) -> list[Any]:
    """OVSDB may write a set of one as the element alone."""
    is_marked = isinstance(datum, list) and datum[0] == "set"
    return list(map(_plain, datum[1])) if is_marked else [_plain(datum)]


def _plain(datum: Json) -> Any:
    if not isinstance(datum, list):
        return datum
    return dict(datum[1]) if datum[0] == "map" else datum[1]


class Southbound:
    def __init__(self, connection: link.Connection, tls: remotes.TlsFiles, timeout: float) -> None:
        self._connection = connection
        self._tables = link.tables_of(connection)
        self._tls = tls
        self._timeout = timeout

    def execute(self, command: link.Command) -> None:
        link.execute(self._connection, command, self._timeout)

    def announce_deletions(self, agent_ids: Iterable[str]) -> None:
        """Tell Neutron's workers to forget these agents. No chassis row is touched."""
        for agent_id in dict.fromkeys(agent_ids):
            for announcement in (agent_id, None):
                self.execute(AnnounceDeletion(announcement))

    def rows(self, table: str) -> list[SourceRow]:
        """Return our copy of a table that we monitor."""
        with self._connection.lock:
            return list(self._tables.rows(table).values())

    @contextlib.contextmanager
    def reader(self) -> Iterator[Reader]:
        """It has a socket of its own, because python-ovs drops the results of a transaction."""
        text = self._tables.remote()
        (remote,) = remotes.parse(text, SOUTHBOUND.port, self._tls)
        try:
            with jsonrpc.Client(remote, self._timeout) as client:
                yield Reader(client)
        except (OSError, ValueError, jsonrpc.RpcError) as error:
            raise OperationError(f"cannot read {text}: {remotes.describe(error)}") from error
