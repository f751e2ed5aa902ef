"""AgentRegistry: agents by id, under a reader/writer lock, with indexes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NoReturn, TypedDict, Unpack

from rwcache._agents import find
from rwcache._agents.agent import Agent
from rwcache._agents.subscription import AgentEvent, Publisher, Subscription
from rwcache._cache.blocks import ReadBlock, WriteBlock
from rwcache._cache.cache import RWCache
from rwcache._cache.mapping import iter_values
from rwcache._cache.store import MISSING, Contents, Store
from rwcache._locking.guards import Guard
from rwcache._locking.lock import RWLock


class Filters(TypedDict, total=False):
    host: str | Iterable[str] | None
    type: str | Iterable[str] | None
    chassis_name: str | Iterable[str] | None
    availability_zone: str | Iterable[str] | None
    alive: bool | Iterable[bool] | None


class _LockedAgents:
    __slots__ = ()
    if TYPE_CHECKING:

        @property
        def _store(self) -> Store: ...

    def __iter__(self) -> Iterator[Agent]:
        return self._store.lend(iter_values)

    def __len__(self) -> int:
        return len(self._store.table)

    def __contains__(self, item: object) -> bool:
        return _holds(self.get, item)

    def __getitem__(self, agent_id: str) -> Agent:
        return self._store.table[agent_id]  # type: ignore[no-any-return]

    def get(self, agent_id: str) -> Agent | None:
        return self._store.table.get(agent_id)

    def find(self, **filters: Unpack[Filters]) -> list[Agent]:
        """As `AgentRegistry.find`."""
        return find.run(self._store, find.parse(filters))


class AgentView(ReadBlock, _LockedAgents):
    """What `AgentRegistry.read()` gives: one state of the registry, until the block ends."""

    __slots__ = ()


class AgentTransaction(WriteBlock, _LockedAgents):
    """What `AgentRegistry.write()` gives: a view whose changes stand or fall together."""

    __slots__ = ()

    def put(self, agent: Agent) -> None:
        """Add the agent, or replace the one that has its id."""
        self._store.put(_id_of(agent), agent)

    def discard(self, agent_id: str) -> Agent | None:
        """Remove and return the agent, if there is one."""
        agent = self._store.pop(agent_id)
        return None if agent is MISSING else agent

    def replace(self, agents: Iterable[Agent]) -> None:
        """Make `agents` the whole of the registry."""
        self._store.replace(Contents.build({_id_of(a): a for a in agents}, find.INDEXES))


class AgentRegistry:
    """Agents by id. Iterating gives the agents of one state, and blocks no writer."""

    def __init__(self, agents: Iterable[Agent] = (), *, lock: RWLock | None = None) -> None:
        self._cache: RWCache[str, Agent] = RWCache(
            {_id_of(agent): agent for agent in agents}, indexes=find.INDEXES, lock=lock
        )
        self._publisher = Publisher(self._cache)

    @property
    def lock(self) -> RWLock:
        return self._cache.lock

    @property
    def generation(self) -> int:
        """How many transactions have changed the registry."""
        return self._cache.generation

    def read(self, timeout: float | None = None) -> AbstractContextManager[AgentView, None]:
        """Share the lock for a `with` block, and see the agents without a copy."""
        store = self._cache._store
        return Guard(store.lock, functools.partial(AgentView, store), timeout)

    def write(self, timeout: float | None = None) -> AbstractContextManager[AgentTransaction, None]:
        """Hold the lock alone for a `with` block. An exception undoes the block's changes."""
        store = self._cache._store
        return Guard(store.lock, functools.partial(AgentTransaction, store), timeout)

    def __iter__(self) -> Iterator[Agent]:
        return self._cache._lend(iter_values)

    def __len__(self) -> int:
        return len(self._cache)

    def __contains__(self, item: object) -> bool:
        return _holds(self.get, item)

    def __getitem__(self, agent_id: str) -> Agent:
        return self._cache[agent_id]

    def get(self, agent_id: str) -> Agent | None:
        return self._cache.get(agent_id)

    def find(self, **filters: Unpack[Filters]) -> list[Agent]:
        """Return the agents that pass every filter, live ones first.

        A filter takes one value or a collection of them; None is the same as leaving it out.
        """
        return self._cache._peek(find.run, find.parse(filters))

    def subscribe(
        self, callback: Callable[[AgentEvent], object], *, initial: bool = False
    ) -> Subscription:
        """Call `callback` for each change from now on, in order, on a thread of its own.

        With `initial`, the agents that are there already come first, as added.
        """
        with self._cache.lock.read():
            return self._publisher.subscribe(callback, initial)

    def __repr__(self) -> str:
        return repr(self._cache).replace("RWCache", type(self).__name__).replace("items", "agents")

    def _withdraw(self, error: Callable[[], Exception]) -> None:
        """Make every later use raise."""
        self._cache = _Withdrawn(error)  # type: ignore[assignment]


class _Withdrawn:
    def __init__(self, error: Callable[[], Exception]) -> None:
        self._error = error

    def _refuse(self, *_: object) -> NoReturn:
        raise self._error()

    __getattr__ = __getitem__ = __len__ = _refuse

    def __repr__(self) -> str:
        return f"<RWCache: {self._error()}>"


def _id_of(agent: Agent) -> str:
    if not isinstance(agent, Agent):
        raise TypeError(f"a registry holds rwcache.Agent records, not {agent!r}")
    return agent.id


def _holds(get: Callable[[Any], Agent | None], item: object) -> bool:
    """`in` takes an id, or an agent as iteration gives them."""
    return get(item.id) == item if isinstance(item, Agent) else get(item) is not None
