"""AgentRegistry: agents by id, in an RWCache with indexes."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar, Unpack

from rwcache._agents import find
from rwcache._agents.agent import Agent
from rwcache._agents.events import AgentEvent, AgentNarrator
from rwcache._agents.find import Filters
from rwcache._agents.views import AgentTransaction, AgentVersion, AgentView, holds, id_of
from rwcache._cache import cache, conditions
from rwcache._cache.mapping import describe, loop_over_values
from rwcache._cache.subscription import Subscription
from rwcache._cache.watch import MAX_BACKLOG, Watch
from rwcache._locking.guards import Guarded
from rwcache._locking.lock import RWLock

T = TypeVar("T")

_CLOCK_CHECK = 0.1  # how soon `wait_for` notices what only the clock has changed


class AgentRegistry(Guarded[AgentView, AgentTransaction]):
    """Agents by id. Iterating gives the agents of one state, and blocks no writer.

    `read()` gives a view without a copy, and `write()` a transaction.
    """

    __slots__ = ("__dict__", "__weakref__", "_cache", "_read_guard", "_store", "_write_guard")

    def __init__(self, agents: Iterable[Agent] = (), *, lock: RWLock | None = None) -> None:
        self._cache = cache.RWCache(
            ((id_of(agent), agent) for agent in agents), indexes=find.INDEXES, lock=lock
        )
        self._store = cache.store_of(self._cache)
        self._read_guard = self._cache.read().giving(AgentView)
        self._write_guard = self._cache.write().giving(AgentTransaction)

    @property
    def lock(self) -> RWLock:
        return self._cache.lock

    @property
    def generation(self) -> int:
        """How many transactions have changed the registry."""
        return self._cache.generation

    def version(self, *, wait: bool = True) -> AgentVersion:
        """Return the present state, which never changes and holds no lock. This takes O(1).

        It waits for a write that is under way. Without `wait`, it is the state before that write.
        """
        return AgentVersion(self._cache.version(wait=wait))

    def __iter__(self) -> Iterator[Agent]:
        return loop_over_values(self._cache)

    def __len__(self) -> int:
        return len(self._cache)

    def __contains__(self, item: object) -> bool:
        return holds(self.get, item)

    def __getitem__(self, agent_id: str) -> Agent:
        return self._cache[agent_id]

    def get(self, agent_id: str) -> Agent | None:
        agent: Agent | None = self._store.get(agent_id, None)
        return agent

    def find(self, **filters: Unpack[Filters]) -> list[Agent]:
        """Return the agents that pass every filter, live ones first.

        A filter takes one value or a collection of them; None is the same as leaving it out.
        """
        if len(filters) == 1 and type(host := filters.get("host")) is str:  # the usual question
            return find.live_first(
                self._store.read(lambda now: now.lookup("host", host)), time.time()
            )
        query = find.parse(filters)
        return self._store.read(lambda now: find.run(query, now.lookup, now.values))

    def watch(self, *, initial: bool = False, max_backlog: int = MAX_BACKLOG) -> Watch[AgentEvent]:
        """Return the commits from now on, as `RWCache.watch` does.

        What the clock alone does, such as taking an agent down, is a commit of the same generation.
        """
        return Watch(self._store, AgentNarrator(), initial, max_backlog)

    def subscribe(
        self, callback: Callable[[AgentEvent], object], *, initial: bool = False
    ) -> Subscription:
        """Call `callback` for each change from now on, in order, on a thread of its own.

        With `initial`, the agents that are there already come first, as added.
        """
        return Subscription(self._store, AgentNarrator(), callback, initial)

    def wait_for(
        self, predicate: Callable[[AgentVersion], T | None], timeout: float | None = None
    ) -> T:
        """Return the first true result of `predicate(version)`.

        It is asked now, after commits, and as time passes, which can take an agent down.
        """
        return conditions.wait_for(self._store, _on_agents(predicate), timeout, _CLOCK_CHECK)

    async def wait_for_async(
        self, predicate: Callable[[AgentVersion], T | None], timeout: float | None = None
    ) -> T:
        """As `wait_for`, for an asyncio task."""
        ask = _on_agents(predicate)
        return await conditions.wait_for_async(self._store, ask, timeout, _CLOCK_CHECK)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {describe(self._cache, 'agents')}>"


def _on_agents(
    predicate: Callable[[AgentVersion], T | None],
) -> conditions.Predicate[T]:
    return lambda version: predicate(AgentVersion(cache.as_version(version)))


def close_subscriptions(registry: AgentRegistry, deadline: float) -> None:
    """Close all watches and subscriptions, and wait for callbacks until that `time.monotonic()`."""
    cache.close_subscriptions(registry._cache, deadline)


def withdraw(registry: AgentRegistry, make_error: Callable[[], Exception]) -> None:
    """Make every later use raise."""
    registry._read_guard = registry._write_guard = cache.withdraw(registry._cache, make_error)
