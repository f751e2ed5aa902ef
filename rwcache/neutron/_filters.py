"""Neutron's filter rules, and which index can serve them."""

from collections.abc import Iterable, Mapping
from typing import Any

from neutron.common import utils
from neutron.plugins.ml2.drivers.ovn.agent import neutron_agent

from rwcache.neutron._agents import NeutronAgent
from rwcache.neutron._check import API_FIELDS
from rwcache.neutron._records import Record, Records


def candidates(records: Records, filters: Mapping[str, Any]) -> list[Record]:
    """Return every record that may match, from an index where one applies."""
    for field, wanted in filters.items():
        if field not in API_FIELDS:
            break  # Neutron raises KeyError for any agent that gets this far
        if field == "configurations" and isinstance(wanted, dict):
            field, wanted = "chassis_name", wanted.get("chassis_name")
        values = [wanted] if isinstance(wanted, str) else wanted
        if field in ("id", "host", "chassis_name") and isinstance(values, list | tuple | set):
            texts = [value for value in values if isinstance(value, str)]
            return records.pick(texts) if field == "id" else records.find(**{field: texts})
    return list(records.registry)  # type: ignore[arg-type]


def matching(agents: Iterable[NeutronAgent], filters: Mapping[str, Any]) -> list[NeutronAgent]:
    """A value of the field's own type must be equal; any other collection must contain it."""
    mistyped: set[str] = set()

    def passes(field: str, value: object) -> bool:
        wanted = filters[field]
        if isinstance(value, type(wanted)):
            return bool(value == wanted)
        if utils.is_iterable_not_string(wanted):
            return value in wanted
        mistyped.add(field)
        return False

    def matches(fields: dict[str, Any]) -> bool:
        return all(passes(field, fields[field]) for field in filters)

    found = [agent for agent in agents if matches(agent.as_dict())]
    for field in mistyped:
        neutron_agent.LOG.info(
            "No OVN agent can match %s=%r: the value has the wrong type", field, filters[field]
        )
    return found
