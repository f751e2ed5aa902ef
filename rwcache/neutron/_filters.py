"""Neutron's filter rules, and which index can serve them."""

from collections.abc import Iterable, Mapping
from typing import Any

from neutron.plugins.ml2.drivers.ovn.agent import neutron_agent

from rwcache.neutron._agents import NeutronAgent
from rwcache.neutron._check import API_FIELDS, LOG
from rwcache.neutron._records import Record, Records


def candidates(records: Records, filters: Mapping[str, object]) -> Iterable[Record]:
    """Return every record that may match, from an index where one applies."""
    for field, wanted in filters.items():
        if field not in API_FIELDS:
            break  # Neutron raises KeyError for any agent that gets this far
        if field == "configurations" and isinstance(wanted, dict):
            field, wanted = "chassis_name", wanted.get("chassis_name")
        values = [wanted] if isinstance(wanted, str) else wanted
        if field in ("id", "host", "chassis_name") and isinstance(values, list | tuple | set):
            return records.find(field, [value for value in values if isinstance(value, str)])
    return records


def of_wanted_type(agents: Iterable[Any], filters: Mapping[str, object]) -> list[Any]:
    """Spare the cost of rendering agents that their type rules out, as port binding's does."""
    wanted = filters.get("agent_type")
    types = [wanted] if isinstance(wanted, str) else wanted
    if not isinstance(types, list | tuple | set) or not filters.keys() <= API_FIELDS:
        return list(agents)
    return [agent for agent in agents if agent.agent_type in types]


def matching(agents: Iterable[NeutronAgent], filters: Mapping[str, object]) -> list[NeutronAgent]:
    """A value of the field's own type must be equal; any other collection must contain it.

    This is the rule of later releases. Neutron 26.0.0 lets a string match any part of itself, so
    that a port for "compute-10" can be bound by the chassis of "compute-1".
    """
    mistyped: set[str] = set()

    def passes(field: str, value: object) -> bool:
        wanted = filters[field]
        if isinstance(value, type(wanted)):
            return bool(value == wanted)
        if isinstance(wanted, Iterable) and not isinstance(wanted, str):
            return value in wanted
        mistyped.add(field)
        return False

    def matches(fields: Mapping[str, object]) -> bool:
        return all(passes(field, fields[field]) for field in filters)

    found = [agent for agent in agents if matches(agent.as_dict())]
    for field in mistyped:
        getattr(neutron_agent, "LOG", LOG).info(  # Neutron's own logger, where it has one
            "No OVN agent can match %s=%r: the value has the wrong type", field, filters[field]
        )
    return found
