"""Telling Neutron's workers to forget deleted agents.

A worker forgets an agent when it sees a key of SB_Global take its id. There is one key for all
agents, and a server that is behind sends its clients only the sum of what it catches up on. So
each id has to stay until every server has passed it on.
"""

import time
from collections.abc import Iterable

from rwcache.ovn._client import jsonrpc, link, remotes
from rwcache.ovn._client.changes import Change, map_of, set_id
from rwcache.ovn._client.log import LOG
from rwcache.ovn._client.schema import SOUTHBOUND
from rwcache.ovn._client.tables import Tables
from rwcache.ovn._client.values import Json
from rwcache.ovn.errors import OvnError

DELETE_AGENT = "delete_agent"

_SERVER_PATIENCE = 5.0
_HOLD = 0.2  # for the servers that we cannot ask: relays, and members that we were not given
_POLL = 0.01


class _Mutate(Change):
    def __init__(self, mutations: list[Json]) -> None:
        super().__init__()
        self._mutations = mutations

    def operations(self, tables: Tables) -> list[Json]:
        return [{"op": "mutate", "table": "SB_Global", "where": [], "mutations": self._mutations}]


def announce_deletions(
    connection: link.Connection, tls: remotes.TlsFiles, timeout: float, agent_ids: Iterable[str]
) -> None:
    """No chassis row is touched."""
    tables = link.tables_of(connection)
    others = [text for text in tables.remotes() if text != tables.remote()]
    patience = min(timeout, _SERVER_PATIENCE)
    for agent_id in dict.fromkeys(agent_ids):
        pair = map_of({DELETE_AGENT: agent_id})
        link.execute(connection, _Mutate(set_id(DELETE_AGENT, agent_id)), timeout)
        others = [text for text in others if _wait_until_shown(text, tls, pair, patience)]
        time.sleep(_HOLD)
        # Only our own id, since another client may have begun to announce one.
        link.execute(connection, _Mutate([["external_ids", "delete", pair]]), timeout)


def _wait_until_shown(text: str, tls: remotes.TlsFiles, pair: Json, timeout: float) -> bool:
    """Return False if this server is of no use. Its clients will then move to another."""
    where = [["external_ids", "includes", pair]]
    query = {"op": "select", "table": "SB_Global", "where": where, "columns": ["_uuid"]}
    try:
        (remote,) = remotes.parse(text, SOUTHBOUND.port, tls)
        with jsonrpc.Client(remote, timeout) as client:
            while not client.call("transact", SOUTHBOUND.name, query)[0].get("rows"):
                time.sleep(_POLL)
    except (OSError, ValueError, OvnError, jsonrpc.RpcError) as error:
        LOG.info("Cannot tell whether %s has passed a deletion on: %s", text, error)
        return False
    return True
