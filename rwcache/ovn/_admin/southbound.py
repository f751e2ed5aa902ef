"""A site's dealings with the Southbound server, apart from following it."""

import contextlib
from collections.abc import Iterable, Iterator
from uuid import UUID

from rwcache.ovn._admin.reader import Reader
from rwcache.ovn._client import jsonrpc, link, remotes
from rwcache.ovn._client.python_ovs import process_tls_files
from rwcache.ovn._client.schema import SOUTHBOUND
from rwcache.ovn._client.tables import Tables
from rwcache.ovn._client.values import Json
from rwcache.ovn._site.announcements import announce_deletions
from rwcache.ovn.errors import OperationError


class _Nothing(link.Command):
    def operations(self, tables: Tables) -> list[Json]:
        return [{"op": "select", "table": "SB_Global", "where": [], "columns": []}]


class Southbound:
    def __init__(self, connection: link.Connection, tls: remotes.TlsFiles, timeout: float) -> None:
        self._connection = connection
        self._tables = link.tables_of(connection)
        # An application's connection uses the files that python-ovs has for the whole process.
        self._tls = process_tls_files() if tls == remotes.TlsFiles() else tls
        self._timeout = timeout

    def execute(self, command: link.Command) -> None:
        link.execute(self._connection, command, self._timeout)

    def catch_up(self) -> None:
        """Wait through an outage, as a change would."""
        self.execute(_Nothing())

    def announce_deletions(self, agent_ids: Iterable[str]) -> None:
        """Tell Neutron's workers to forget these agents. No chassis row is touched."""
        announce_deletions(self._connection, self._tls, self._timeout, agent_ids)

    def values(self, table: str, **defaults: Json) -> dict[UUID, list[Json]]:
        """Return some columns of our copy of a table, as of one moment."""
        read, columns = self._tables.read, defaults.items()
        with self._connection.lock:
            rows = self._tables.rows(table).items()
            return {uuid: [read(row, *column) for column in columns] for uuid, row in rows}

    @contextlib.contextmanager
    def reader(self, timeout: float | None = None) -> Iterator[Reader]:
        """It has a socket of its own, because python-ovs drops the results of a transaction."""
        text = self._tables.remote()
        remote = self._tables.server() or remotes.parse(text, SOUTHBOUND.port, self._tls)[0]
        try:
            with jsonrpc.Client(remote, timeout or self._timeout) as client:
                yield Reader(client)
        except (OSError, ValueError, jsonrpc.RpcError) as error:
            raise OperationError(f"cannot read {text}: {remotes.describe(error)}") from error
