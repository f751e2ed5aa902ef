"""Neutron's AgentCache interface."""

import functools
from collections.abc import ItemsView, Iterable, Iterator, Mapping, ValuesView
from typing import Any

from rwcache import AgentType
from rwcache.neutron import _filters
from rwcache.neutron._agents import NeutronAgent, wrap
from rwcache.neutron._records import Record
from rwcache.neutron._source import Source
from rwcache.ovn._rows import PYTHON_AGENTS


class AgentCache:
    def __init__(self, driver: Any = None) -> None:
        if driver is None:
            raise ValueError("the first AgentCache() needs the mechanism driver")
        self._source = Source(driver)

    @property
    def driver(self) -> Any:
        return self._source.driver

    @driver.setter
    def driver(self, driver: Any) -> None:
        self._source.driver = driver

    @property
    def agents(self) -> Mapping[str, NeutronAgent]:
        return _AgentsById(self._source)

    @agents.setter
    def agents(self, agents: Mapping[str, NeutronAgent]) -> None:
        self._source.caught_up().replace(agent.record for agent in agents.values())

    def __iter__(self) -> Iterator[NeutronAgent]:
        return self._wrap_each(self._source.loaded())

    def get(self, key: str) -> NeutronAgent:
        return wrap(self._source, self._source.loaded()[key])

    def get_agents(self, filters: Mapping[str, object] | None = None) -> list[NeutronAgent]:
        if not filters:
            return list(self)
        agents = self._wrap_each(_filters.candidates(self._source.loaded(), filters))
        found = _filters.matching(agents, filters)
        if "host" in filters and len(found) > 1:
            found.sort(key=lambda agent: not agent.alive)  # port binding takes the first
        return found

    def update(self, agent_type: str, row: Any, clear_down: bool = False) -> NeutronAgent:
        return wrap(self._source, self._source.update(agent_type, row, clear_down))

    def delete(self, agent_id: str) -> None:
        self._source.caught_up().delete(agent_id)

    def populate(self) -> None:
        source = self._source
        if source.caught_up().fed:
            return
        for row in self.driver.sb_ovn.db_list_rows("Chassis_Private").execute(check_error=True):
            if row.chassis:
                node = source.update(AgentType.CONTROLLER, row, clear_down=True).node
                if node.helper is not None:
                    source.update(node.helper.type, row, clear_down=True)

    def agents_by_chassis_private(self, chassis_private: Any) -> Iterator[NeutronAgent]:
        ids = chassis_private.external_ids
        wanted = [chassis_private.name, *(ids.get(keys.id) for keys in PYTHON_AGENTS.values())]
        records = self._source.caught_up()
        found = records.find("id", filter(None, wanted))
        if records.fed:
            found = [record for record in found if not _outlives(record, chassis_private)]
        return self._wrap_each(found)

    def _wrap_each(self, records: Iterable[Record]) -> Iterator[NeutronAgent]:
        return map(functools.partial(wrap, self._source), records)


class _AgentsById(Mapping[str, NeutronAgent]):
    def __init__(self, source: Source) -> None:
        self._source = source

    def __getitem__(self, key: str) -> NeutronAgent:
        return wrap(self._source, self._source.loaded()[key])

    def __iter__(self) -> Iterator[str]:
        return (record.details.id for record in self._source.loaded())

    def __len__(self) -> int:
        return len(self._source.loaded())

    def values(self) -> ValuesView[NeutronAgent]:
        return self._one_state().values()

    def items(self) -> ItemsView[str, NeutronAgent]:
        return self._one_state().items()

    def _one_state(self) -> dict[str, NeutronAgent]:
        return {record.details.id: wrap(self._source, record) for record in self._source.loaded()}


def _outlives(record: Record, row: Any) -> bool:
    """Whether a late event's row has been replaced or relinked since, and is not this agent's."""
    return not record.down and (record.node.private_row.uuid != row.uuid or not row.chassis)
