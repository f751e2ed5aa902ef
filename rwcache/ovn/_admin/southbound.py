"""A site's dealings with the Southbound server, apart from following it."""

import contextlib
import time
from collections.abc import Iterable, Iterator
from uuid import UUID

from rwcache.ovn._admin.reader import Reader
from rwcache.ovn._client import jsonrpc, link, remotes
from rwcache.ovn._client.changes import map_of, set_id
from rwcache.ovn._client.log import LOG
from rwcache.ovn._client.python_ovs import process_tls_files
from rwcache.ovn._client.schema import SOUTHBOUND
from rwcache.ovn._client.values import Json
from rwcache.ovn._site.commands import Fixed
from rwcache.ovn._site.source import DELETE_AGENT
from rwcache.ovn.errors import OperationError, OvnError

_SERVER_PATIENCE = 5.0
_HOLD = 0.2  # for the servers that we cannot ask: relays, and members that we were not given
_POLL = 0.01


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
        self.execute(Fixed(_on_global("select", columns=[])))

    def announce_deletions(self, agent_ids: Iterable[str]) -> None:
        """Tell Neutron's workers to forget these agents. No chassis row is touched.

        A worker forgets an agent when it sees a key of SB_Global take its id. There is one key for
        all agents, and a server that is behind sends its clients only the sum of what it catches
        up on. So each id has to stay until every server has passed it on.
        """
        others = [text for text in self._tables.remotes() if text != self._tables.remote()]
        for agent_id in dict.fromkeys(agent_ids):
            pair = map_of({DELETE_AGENT: agent_id})
            self.execute(Fixed(_on_global("mutate", mutations=set_id(DELETE_AGENT, agent_id))))
            others = [text for text in others if self._wait_until_shown(text, pair)]
            time.sleep(_HOLD)
            # Only our own id, since another client may have begun to announce one.
            self.execute(Fixed(_on_global("mutate", mutations=[["external_ids", "delete", pair]])))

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

    def _wait_until_shown(self, text: str, pair: Json) -> bool:
        """Return False if this server is of no use. Its clients will then move to another."""
        query = _on_global("select", ["external_ids", "includes", pair], columns=["_uuid"])
        try:
            (remote,) = remotes.parse(text, SOUTHBOUND.port, self._tls)
            with jsonrpc.Client(remote, min(self._timeout, _SERVER_PATIENCE)) as client:
                while not client.call("transact", SOUTHBOUND.name, query)[0].get("rows"):
                    time.sleep(_POLL)
        except (OSError, ValueError, OvnError, jsonrpc.RpcError) as error:
            LOG.info("Cannot tell whether %s has passed a deletion on: %s", text, error)
            return False
        return True


def _on_global(verb: str, *where: Json, **more: Json) -> Json:
    return {"op": verb, "table": "SB_Global", "where": list(where), **more}
