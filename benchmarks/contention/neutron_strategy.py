"""Neutron's real AgentCache as a strategy.

Its rows here are plain objects, which flatters it: real IDL rows convert a column on each read.
The `dropin` benchmark measures it on real rows.
"""

import types
from typing import Any, TypeVar

from neutron.plugins.ml2.drivers.ovn.agent import neutron_agent

from benchmarks.contention.events import Changes
from benchmarks.contention.strategy import Body, Strategy
from rwcache import Agent, AgentType
from rwcache.ovn import _rows
from rwcache.ovn.sandbox._chassis import cms_options

T = TypeVar("T")
Row = types.SimpleNamespace


def _row(agent: Agent) -> Row:
    options = {
        _rows.CMS_OPTIONS: cms_options(agent.type is AgentType.GATEWAY, agent.availability_zones),
        _rows.BRIDGE_MAPPINGS: agent.bridge_mappings,
    }
    keys = _rows.PYTHON_AGENTS[AgentType.METADATA]
    return Row(
        name=agent.chassis_name,
        chassis=[Row(name=agent.chassis_name, hostname=agent.host, other_config=options)],
        nb_cfg=agent.nb_cfg,
        nb_cfg_timestamp=0,
        external_ids={keys.id: agent.id, keys.counter: str(agent.nb_cfg)},
    )


class StockNeutron(Strategy):
    def __init__(self, agents: list[Agent]) -> None:
        self.cache = neutron_agent.AgentCache(Row(nb_ovn=Row(nb_global=Row(nb_cfg=0))))
        self.apply({agent.id: agent for agent in agents})

    def loop(self, body: Body[T]) -> T:
        return body(self.cache)

    def get(self, agent_id: str) -> Any:
        return self.cache.get(agent_id)

    def first_gateway(self) -> Any:
        return next((a for a in self.cache if a.agent_type == AgentType.GATEWAY), None)

    def on_host(self, host: str) -> Any:
        return self.cache.get_agents({"host": host})

    def apply(self, changes: Changes) -> None:
        for key, agent in changes.items():
            if agent is not None:
                self.cache.update(agent.type.value, _row(agent))
            elif key in self.cache.agents:
                self.cache.delete(key)
