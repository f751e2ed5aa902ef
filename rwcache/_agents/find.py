"""The registry's indexes, and the query that uses them."""

import operator
import time
from collections.abc import Iterable, Mapping
from typing import TypedDict

from rwcache._agents.agent import Agent, agent_type
from rwcache._cache.indexes import Indexes, MultiIndex
from rwcache._cache.store import queries
from rwcache._cache.store.loans import VALUES
from rwcache._cache.store.queries import State

# From the most selective to the least: a query starts from the first one that it names.
INDEXES: Indexes[Agent] = {
    "host": operator.attrgetter("host"),
    "chassis_name": operator.attrgetter("chassis_name"),
    "availability_zone": MultiIndex(operator.attrgetter("availability_zones")),
    "type": operator.attrgetter("type"),
}
_FILTERS = (*INDEXES, "alive")

# Each filter's accepted values, in the caller's order.
Query = dict[str, dict[object, None]]


class Filters(TypedDict, total=False):
    host: str | Iterable[str] | None
    type: str | Iterable[str] | None
    chassis_name: str | Iterable[str] | None
    availability_zone: str | Iterable[str] | None
    alive: bool | Iterable[bool] | None


def parse(filters: Mapping[str, object]) -> Query:
    query: Query = {}
    for name, wanted in filters.items():
        if name not in _FILTERS:
            raise TypeError(f"unknown filter {name!r}: choose from {', '.join(_FILTERS)}")
        if wanted is None:
            continue
        values: dict[object, None] = dict.fromkeys(
            [wanted] if isinstance(wanted, str) or not isinstance(wanted, Iterable) else wanted
        )
        kind = bool if name == "alive" else str
        for value in values:
            if not isinstance(value, kind):
                raise TypeError(f"filter {name!r} takes {kind.__name__} values, not {value!r}")
            if name == "type":
                agent_type(value)
        query[name] = values
    return query


def run(state: State, query: Query, _nothing: None) -> list[Agent]:
    found: list[Agent] = []
    for start in INDEXES:
        if start in query:
            for value in query[start]:
                found += queries.lookup(state, start, value)
            break
    else:
        start, found = "", list(queries.loop(state, VALUES, False))
    now = time.time()
    for name, values in query.items():
        if name != start:
            found = _narrow(found, name, values, now)
        elif name == "availability_zone" and len(values) > 1:
            found = list({agent.id: agent for agent in found}.values())
    return live_first(found, now)


def _narrow(agents: list[Agent], name: str, values: dict[object, None], now: float) -> list[Agent]:
    if name == "alive":
        return [agent for agent in agents if (now < agent.expires_at) in values]
    if name == "availability_zone":
        return [a for a in agents if not values.keys().isdisjoint(a.availability_zones)]
    key = operator.attrgetter(name)
    return [agent for agent in agents if key(agent) in values]


def live_first(agents: list[Agent], now: float) -> list[Agent]:
    for agent in agents:
        if not now < agent.expires_at:
            return _sorted_by_liveness(agents, now)
    return agents


def _sorted_by_liveness(agents: list[Agent], now: float) -> list[Agent]:
    return sorted(agents, key=lambda agent: not now < agent.expires_at)
