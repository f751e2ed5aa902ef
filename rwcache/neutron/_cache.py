"""Neutron's AgentCache interface."""

import functools
import itertools
from collections.abc import ItemsView, Iterable, Iterator, Mapping, ValuesView
from typing import Any

from neutron.plugins.ml2.drivers.ovn.agent import neutron_agent

from rwcache import AgentType
from rwcache.neutron import _check, _filters, _internals
from rwcache.neutron._agents import NeutronAgent, wrap
from rwcache.neutron._records import Record, python_agent_of
from rwcache.neutron._source import RecordSource

# This module is imported before the singleton is replaced.
_STOCK_SINGLETON = neutron_agent.AgentCache
_StockCache: Any = _internals.class_of(_STOCK_SINGLETON)


def make_cache(driver: Any = None) -> Any:
    """Look at Neutron once more, since plug-ins that were loaded after ours may have changed it."""
    try:
        _check.require_known(neutron_agent, _StockCache)
    except _check.UnsupportedNeutronError as error:
        _check.report_stock(error)
        return _STOCK_SINGLETON(driver)
    cache = AgentCache(driver)
    _internals.adopt(_STOCK_SINGLETON, cache)  # for plug-ins that imported it before ours came
    return cache


class AgentCache:
    """Neutron's own types are records with indexes. Those of other plug-ins are not.

    Only a plug-in's class and events know its keys and rules, so its agents stay in a stock cache.
    """

    def __init__(self, driver: Any = None) -> None:
        if driver is None:
            raise ValueError("the first AgentCache() needs the mechanism driver")
        self._source = RecordSource(driver)
        self._others = _StockCache(driver)

    @property
    def driver(self) -> Any:
        return self._source.driver

    @driver.setter
    def driver(self, driver: Any) -> None:
        self._source.driver = self._others.driver = driver

    @property
    def agents(self) -> Mapping[str, NeutronAgent]:
        return _AgentsById(self, self._source, self._others)

    @agents.setter
    def agents(self, agents: Mapping[str, Any]) -> None:
        ours = {key: each.record for key, each in agents.items() if isinstance(each, NeutronAgent)}
        self._others.agents = {key: each for key, each in agents.items() if key not in ours}
        self._source.caught_up().replace(ours.values())

    def __iter__(self) -> Iterator[NeutronAgent]:
        return self._join(self._source.loaded(), self._others)

    def get(self, key: str) -> NeutronAgent:
        record = self._source.loaded().get(key)
        return self._others.get(key) if record is None else wrap(self._source, record)

    def get_agents(self, filters: Mapping[str, object] | None = None) -> list[NeutronAgent]:
        if not filters:
            return list(self)
        records = _filters.candidates(self._source.loaded(), filters)
        agents = self._join(records, _filters.of_wanted_type(self._others, filters))
        found = _filters.matching(agents, filters)
        if "host" in filters and len(found) > 1:
            found.sort(key=lambda agent: not agent.alive)  # port binding takes the first
        return found

    def update(self, agent_type: str, row: Any, clear_down: bool = False) -> Any:
        if agent_type not in _check.INDEXED_TYPES:
            return self._others.update(agent_type, row, clear_down)
        return wrap(self._source, self._source.update(agent_type, row, clear_down))

    def delete(self, agent_id: str) -> None:
        keeper = self._others if agent_id in self._others.agents else self._source.caught_up()
        keeper.delete(agent_id)

    def populate(self) -> None:
        source = self._source
        if source.caught_up().fed:
            return
        for row in self.driver.sb_ovn.db_list_rows("Chassis_Private").execute(check_error=True):
            if row.chassis:
                entry = source.update(AgentType.CONTROLLER, row, clear_down=True).entry
                if state := python_agent_of(entry):
                    source.update(state.type, row, clear_down=True)

    def agents_by_chassis_private(self, chassis_private: Any) -> Iterator[NeutronAgent]:
        kinds = (neutron_agent.NeutronAgent.types[kind] for kind in _check.INDEXED_TYPES)
        wanted = [kind.id_from_chassis_private(chassis_private) for kind in kinds]
        records = self._source.caught_up()
        found = records.find("id", filter(None, wanted))
        if records.fed:
            found = [record for record in found if not _outlives(record, chassis_private)]
        return self._join(found, self._others.agents_by_chassis_private(chassis_private))

    def _join(self, records: Iterable[Record], others: Iterable[Any]) -> Iterator[NeutronAgent]:
        return itertools.chain(map(functools.partial(wrap, self._source), records), others)


class _AgentsById(Mapping[str, NeutronAgent]):
    def __init__(self, cache: AgentCache, source: RecordSource, others: Any) -> None:
        self._cache = cache
        self._source = source
        self._others = others

    def __getitem__(self, key: str) -> NeutronAgent:
        return self._cache.get(key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._one_state())

    def __len__(self) -> int:
        return len(self._source.loaded()) + len(self._others.agents)

    def values(self) -> ValuesView[NeutronAgent]:
        return self._one_state().values()

    def items(self) -> ItemsView[str, NeutronAgent]:
        return self._one_state().items()

    def _one_state(self) -> dict[str, NeutronAgent]:
        return {agent.agent_id: agent for agent in self._cache}


def _outlives(record: Record, row: Any) -> bool:
    """Whether a late event's row has been replaced or relinked since, and is not this agent's."""
    return not record.down and (record.entry.private_row.uuid != row.uuid or not row.chassis)
