"""AgentRegistry: agents by id, in an RWCache with indexes."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar, Unpack

from rwcache._agents import find
from rwcache._agents.agent import Agent
from rwcache._agents.events import AgentEvent, AgentNarrator
from rwcache._agents.find import Filters
from rwcache._agents.views import AgentTransaction, AgentVersion, AgentView, holds, id_of
from rwcache._cache import cache
from rwcache._cache.mapping import loop_over_values
from rwcache._cache.subscription import Subscription
from rwcache._locking.guards import Guarded
from rwcache._locking.lock import RWLock

T = TypeVar("T")

_CLOCK_CHECK = 0.1  # how soon `wait_for` notices what only the clock has changed


class AgentRegistry(Guarded[AgentView, AgentTransaction]):
    """Agents by id. Iterating gives the agents of one state, and blocks no writer.

    `read()` gives a view without a copy, and `write()` a transaction.
    """

    __slots__ = ("__dict__", "__weakref__", "_cache")

    def __init__(self, agents: Iterable[Agent] = (), *, lock: RWLock | None = None) -> None:
        self._cache = cache.RWCache(
            ((id_of(agent), agent) for agent in agents), indexes=find.INDEXES, lock=lock
        )
        self._read_guard = self._cache.read().giving(AgentView)
        self._write_guard = self._cache.write().giving(AgentTransaction)

    @property
    def lock(self) -> RWLock:
        return self._cache.lock

    @property
    def generation(self) -> int:
        """How many transactions have changed the registry."""
        return self._cache.generation

    def version(self) -> AgentVersion:
        """Return the present state, which never changes and holds no lock. This takes O(1)."""
        return AgentVersion(self._cache.version())

    def __iter__(self) -> Iterator[Agent]:
        return loop_over_values(self._cache)

    def __len__(self) -> int:
        return len(self._cache)

    def __contains__(self, item: object) -> bool:
        return holds(self.get, item)

    def __getitem__(self, agent_id: str) -> Agent:
        return self._cache[agent_id]

    def get(self, agent_id: str) -> Agent | None:
        return self._cache.get(agent_id)

    def find(self, **filters: Unpack[Filters]) -> list[Agent]:
        """Return the agents that pass every filter, live ones first.

        A filter takes one value or a collection of them; None is the same as leaving it out.
        """
        if len(filters) == 1 and type(host := filters.get("host")) is str:  # the usual question
            return find.live_first(self._cache.lookup("host", host), time.time())  # type: ignore[arg-type]
        query = find.parse(filters)
        return cache.peek(self._cache, lambda now: find.run(query, now.lookup, now.items.values))

    def subscribe(
        self, callback: Callable[[AgentEvent], object], *, initial: bool = False
    ) -> Subscription:
        """Call `callback` for each change from now on, in order, on a thread of its own.

        With `initial`, the agents that are there already come first, as added.
        """
        return cache.subscribe(self._cache, AgentNarrator(), callback, initial)

    def wait_for(
        self, predicate: Callable[[AgentVersion], T | None], timeout: float | None = None
    ) -> T:
        """Return the first true result of `predicate(version)`.

        It is asked now, after commits, and as time passes, which can take an agent down.
        """
        return cache.wait_for(
            self._cache, lambda version: predicate(AgentVersion(version)), timeout, _CLOCK_CHECK
        )

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {cache.describe(self._cache, 'agents')}>"


def close_subscriptions(registry: AgentRegistry, deadline: float) -> None:
    """Stop them all at once, and wait for their callbacks until that `time.monotonic()`."""
    cache.close_subscriptions(registry._cache, deadline)


def withdraw(registry: AgentRegistry, make_error: Callable[[], Exception]) -> None:
    """Make every later use raise."""
    cache.withdraw(registry._cache, make_error)
    withdrawn: Any = cache.Withdrawn(make_error)
    registry._read_guard = registry._write_guard = withdrawn
