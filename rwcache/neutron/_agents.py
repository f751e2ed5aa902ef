"""Records dressed as Neutron's agent classes."""

from __future__ import annotations

import datetime
import time
from typing import TYPE_CHECKING, Any, Self

from neutron.plugins.ml2.drivers.ovn.agent import neutron_agent

from rwcache._agents.agent import AgentType, api_timestamp
from rwcache.neutron._records import Record

if TYPE_CHECKING:
    from rwcache.neutron._cache import AgentCache

_EPOCH = datetime.datetime.fromtimestamp(0, datetime.UTC)


class NeutronAgent:
    """An agent as of the lookup that returned it. Only `alive` moves on, with clock and pings."""

    def __init_subclass__(cls) -> None:
        """Neutron's own hook would file the subclass in its table of types."""

    def __new__(cls, cache: AgentCache, record: Record) -> Self:
        return object.__new__(cls)

    def __init__(self, cache: AgentCache, record: Record) -> None:
        self._cache = cache
        self._record = record
        self.updated_at = record.heartbeat_at or _EPOCH

    @property
    def agent_id(self) -> str:
        return self._record.id

    @property
    def description(self) -> str:
        return self._record.description

    @property
    def nb_cfg(self) -> int:
        return self._record.nb_cfg

    @property
    def driver(self) -> Any:
        return self._cache.driver

    @property
    def chassis(self) -> Any:
        row = self._record.node.chassis_row
        return neutron_agent.DeletedChassis if row is None else row

    @property
    def chassis_private(self) -> Any:
        return self._record.node.private_row

    @property
    def set_down(self) -> bool:
        return self._record.down

    @set_down.setter
    def set_down(self, down: bool) -> None:
        self._record = self._cache._records.set_down(self._record, bool(down))

    @property
    def alive(self) -> bool:
        record = self._record
        return record.alive or self._keeps_up(record)

    def update(self, chassis_private: Any, clear_down: bool = False) -> None:
        newer = self._cache.update(self._record.type, chassis_private, clear_down)
        self.__class__ = type(newer)
        vars(self).update(vars(newer))

    def as_dict(self) -> dict[str, Any]:
        record = self._record
        fields = record.as_dict()
        if not fields["alive"]:
            fields["alive"] = self._keeps_up(record)
        if self.updated_at is not record.heartbeat_at:
            fields["heartbeat_timestamp"] = api_timestamp(self.updated_at)
        return fields

    def _keeps_up(self, record: Record) -> bool:
        if record.down:
            return False
        return time.time() < record.node.expires_at(record.member, *self._cache._yardstick())

    def __eq__(self, other: object) -> bool:
        """Neutron's cache returns one object for an id; ours a new one for each lookup."""
        return isinstance(other, NeutronAgent) and other.agent_id == self.agent_id

    def __hash__(self) -> int:
        return hash(self.agent_id)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.agent_id!r} on {self._record.host!r}>"


def _dressed(kind: AgentType) -> type[NeutronAgent]:
    stock = neutron_agent.NeutronAgent.types[kind.value]
    return type(stock.__name__, (NeutronAgent, stock), {"__module__": __name__})


CLASSES = {kind: _dressed(kind) for kind in AgentType}
