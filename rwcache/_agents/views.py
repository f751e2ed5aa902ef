"""One state of a registry: under a read, inside a write, or as a version."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Generic, TypeVar, Unpack

from rwcache._agents import find
from rwcache._agents.agent import Agent
from rwcache._agents.find import Filters
from rwcache._cache.mapping import Readable, ask, describe, loop_over_values
from rwcache._cache.views import CacheTransaction, CacheVersion, CacheView

M = TypeVar("M", bound=Readable[str, Agent])


class _Agents(Generic[M]):
    __slots__ = ("_mapping",)

    def __init__(self, mapping: M) -> None:
        self._mapping = mapping

    def __iter__(self) -> Iterator[Agent]:
        return loop_over_values(self._mapping)

    def __len__(self) -> int:
        return len(self._mapping)

    def __contains__(self, item: object) -> bool:
        return holds(self.get, item)

    def __getitem__(self, agent_id: str) -> Agent:
        return self._mapping[agent_id]

    def get(self, agent_id: str) -> Agent | None:
        return self._mapping.get(agent_id)

    def find(self, **filters: Unpack[Filters]) -> list[Agent]:
        """As `AgentRegistry.find`."""
        return ask(self._mapping, find.run, find.parse(filters))

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {describe(self._mapping, 'agents')}>"


class AgentView(_Agents[CacheView[str, Agent]]):
    """What `AgentRegistry.read()` gives: one state of the registry, until the block ends."""

    __slots__ = ()


class AgentVersion(_Agents[CacheVersion[str, Agent]]):
    """What `AgentRegistry.version()` gives: one state, which holds no lock and never changes."""

    __slots__ = ("__weakref__",)

    @property
    def generation(self) -> int:
        """The registry's generation when it was in this state."""
        return self._mapping.generation


class AgentTransaction(_Agents[CacheTransaction[str, Agent]]):
    """What `AgentRegistry.write()` gives: a view whose changes stand or fall together."""

    __slots__ = ()

    def put(self, agent: Agent) -> None:
        """Add the agent, or replace the one that has its id."""
        self._mapping[id_of(agent)] = agent

    def discard(self, agent_id: str) -> Agent | None:
        """Remove and return the agent, if there is one."""
        return self._mapping.pop(agent_id, None)

    def replace(self, agents: Iterable[Agent]) -> None:
        """Make `agents` the whole of the registry."""
        self._mapping.replace((id_of(agent), agent) for agent in agents)


def id_of(agent: Agent) -> str:
    if not isinstance(agent, Agent):
        raise TypeError(f"a registry holds rwcache.Agent records, not {agent!r}")
    return agent.id


def holds(get: Callable[[str], Agent | None], item: object) -> bool:
    """`in` takes an id, or an agent as iteration gives them."""
    return get(item.id) == item if isinstance(item, Agent) else get(item) is not None  # type: ignore[arg-type]
