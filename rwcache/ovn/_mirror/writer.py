"""Makes one commit of each batch, across all the caches of a mirror."""

from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

from rwcache._agents.agent import Agent
from rwcache._agents.views import AgentTransaction
from rwcache._cache.owner import Owner
from rwcache.ovn._client.values import Row
from rwcache.ovn._follow.updates import Batch
from rwcache.ovn._mirror.indexes import TableIndexes

_Changes = dict[str, dict[Any, Any]]  # by cache and key; None: removed


class Writer:
    """One thread at a time calls `write`."""

    def __init__(self, owner: Owner, indexes: Mapping[str, TableIndexes]) -> None:
        """`indexes` has an entry for each cache of rows. What else there is, is a registry."""
        self._owner, self._indexes = owner, indexes
        # In these caches rows may have come and gone unseen, which only their next commit can tell.
        self._owed_merged: set[str] = set()
        self._is_closed = False

    def write(self, batch: Batch, timeout: float | None = None) -> None:
        changes = {name: update.changes for name, update in batch.updates.items() if update.changes}
        if batch.is_load:  # much of it may be what we have
            changes = self._news(changes)
        elif batch.merged:
            self._owed_merged.update(batch.updates)
        if not changes:
            return
        merged = batch.merged or not self._owed_merged.isdisjoint(changes)
        with self._owner.write(timeout, merged=merged) as txn:
            if self._is_closed:  # while we waited for a reader
                return
            for name, values in changes.items():
                if name in self._indexes:
                    _store_rows(txn[name], values, self._indexes[name])
                else:
                    _store_agents(txn[name], values)
        self._owed_merged.difference_update(changes)

    def close(self, make_error: Callable[[], Exception], deadline: float) -> None:
        self._is_closed = True
        self._owner.close(make_error, deadline)

    def _news(self, changes: _Changes) -> _Changes:
        version, news = self._owner.version(), {}
        for name, values in changes.items():
            get = version[name].get
            if differing := {key: value for key, value in values.items() if value != get(key)}:
                news[name] = differing
        return news


def _store_rows(
    txn: MutableMapping[Any, Row], rows: dict[Any, Row | None], indexes: TableIndexes
) -> None:
    for key, row in rows.items():
        if row is None:
            txn.pop(key, None)
        else:
            indexes.store(txn, key, row)


def _store_agents(txn: AgentTransaction, agents: dict[str, Agent | None]) -> None:
    for agent_id, agent in agents.items():
        if agent is None:
            txn.discard(agent_id)
        else:
            txn.put(agent)
