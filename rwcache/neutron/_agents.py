"""Subclasses of Neutron's agent classes, which answer from a record."""

import datetime
from typing import Any, Self

from neutron.plugins.ml2.drivers.ovn.agent import neutron_agent

from rwcache._agents.agent import AgentType, api_timestamp
from rwcache.neutron._check import INDEXED_TYPES
from rwcache.neutron._records import Record
from rwcache.neutron._source import RecordSource

_EPOCH = datetime.datetime.fromtimestamp(0, datetime.UTC)


class NeutronAgent:
    """An agent as of the lookup that returned it. Only `alive` moves on, with clock and pings."""

    def __init_subclass__(cls) -> None:
        """Neutron's own hook would file the subclass in its table of types."""

    def __new__(cls, source: RecordSource, record: Record) -> Self:
        return object.__new__(cls)

    def __init__(self, source: RecordSource, record: Record) -> None:
        self._source = source
        self.record = record
        self.updated_at = record.details.heartbeat_at or _EPOCH

    @property
    def agent_id(self) -> str:
        return self.record.details.id

    @property
    def description(self) -> str:
        return self.record.details.description

    @property
    def nb_cfg(self) -> int:
        return self.record.details.nb_cfg

    @property
    def driver(self) -> Any:
        return self._source.driver

    @property
    def chassis(self) -> Any:
        row = self.record.entry.chassis_row
        return neutron_agent.DeletedChassis if row is None else row

    @property
    def chassis_private(self) -> Any:
        return self.record.entry.private_row

    @property
    def set_down(self) -> bool:
        return self.record.down

    @set_down.setter
    def set_down(self, down: bool) -> None:
        self.record = self._source.records.set_down(self.record, bool(down))

    @property
    def alive(self) -> bool:
        return self._source.is_alive(self.record)

    def update(self, chassis_private: Any, clear_down: bool = False) -> None:
        record = self._source.update(self.record.details.type, chassis_private, clear_down)
        newer = wrap(self._source, record)
        self.__class__ = type(newer)
        vars(self).update(vars(newer))

    def as_dict(self) -> dict[str, Any]:
        record = self.record
        fields = record.details.as_dict()
        fields["alive"] = self._source.is_alive(record)
        if self.updated_at is not record.details.heartbeat_at:
            fields["heartbeat_timestamp"] = api_timestamp(self.updated_at)
        return fields

    def __eq__(self, other: object) -> bool:
        """Neutron's cache returns one object for an id; ours a new one for each lookup."""
        return isinstance(other, NeutronAgent) and other.agent_id == self.agent_id

    def __hash__(self) -> int:
        return hash(self.agent_id)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.agent_id!r} on {self.record.details.host!r}>"


def wrap(source: RecordSource, record: Record) -> NeutronAgent:
    return _CLASSES[record.details.type](source, record)


def _subclass(kind: AgentType) -> type[NeutronAgent]:
    stock = neutron_agent.NeutronAgent.types[kind.value]
    return type(stock.__name__, (NeutronAgent, stock), {"__module__": __name__})


_CLASSES = {kind: _subclass(kind) for kind in INDEXED_TYPES}
