"""AgentRegistry: agents by id, in an RWCache with indexes."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from typing import Unpack

from rwcache._agents import find
from rwcache._agents.agent import Agent
from rwcache._agents.events import AgentEvent, AgentNarrator
from rwcache._agents.find import Filters
from rwcache._agents.views import AgentTransaction, AgentVersion, AgentView, holds, id_of
from rwcache._cache.cache import RWCache
from rwcache._cache.mapping import describe, loop_over_values
from rwcache._cache.member import Kind, Member, store_of
from rwcache._cache.store import queries
from rwcache._locking.lock import RWLock


def _id_in(key: str | Agent) -> str:
    return key if isinstance(key, str) else id_of(key)


class AgentRegistry(Member[AgentView, AgentTransaction, AgentVersion, AgentEvent]):
    """Agents by id. Iterating gives the agents of one state, and blocks no writer.

    It has `registry[id]`, `len` and `in`, which takes an id or an agent. `read`, `write`,
    `version`, `watch`, `subscribe`, `wait_for`, `wait_for_async`, `generation` and `lock` are as
    for `RWCache`, and their `keys` are ids or agents.

    The clock alone can take an agent down. A watch tells that as a commit with the same generation
    as the one before, and `wait_for` notices it within 0.1 s.
    """

    __slots__ = (
        "__dict__",
        "__weakref__",
        "_cache",
        "_lock",
        "_read_guard",
        "_store",
        "_write_guard",
    )
    _member_kind = Kind(AgentNarrator, AgentView, AgentTransaction, AgentVersion, _id_in)

    def __init__(self, agents: Iterable[Agent] = (), *, lock: RWLock | None = None) -> None:
        self._cache = RWCache(
            ((id_of(agent), agent) for agent in agents), indexes=find.INDEXES, lock=lock
        )
        self._store, self._lock = store_of(self._cache), self._cache.lock
        self._read_guard = self._cache.read().giving(AgentView)
        self._write_guard = self._cache.write().giving(AgentTransaction)

    def __iter__(self) -> Iterator[Agent]:
        return loop_over_values(self._cache)

    def __len__(self) -> int:
        return len(self._cache)

    def __contains__(self, item: object) -> bool:
        return holds(self.get, item)

    def __getitem__(self, agent_id: str) -> Agent:
        return self._cache[agent_id]

    def get(self, agent_id: str) -> Agent | None:
        """Return the agent that has this id, or None."""
        agent: Agent | None = self._store.get(agent_id, None)
        return agent

    def find(self, **filters: Unpack[Filters]) -> list[Agent]:
        """Return the agents that pass every filter, live ones first.

        The filters are `host`, `chassis_name`, `availability_zone`, `type` and `alive`. Each takes
        one value or a collection of them, and None means any. All but `alive` have an index.
        """
        if len(filters) == 1 and type(host := filters.get("host")) is str:  # the usual question
            return find.live_first(self._store.ask(queries.lookup, "host", host), time.time())
        return self._store.ask(find.run, find.parse(filters), None)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {describe(self._cache, 'agents')}>"
