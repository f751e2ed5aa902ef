"""Neutron's AgentCache interface on top of the registry and the feed."""

import os
import time
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

from neutron.plugins.ml2.drivers.ovn.agent import neutron_agent

from rwcache._agents.agent import AgentType
from rwcache.neutron import _filters
from rwcache.neutron._agents import CLASSES, NeutronAgent
from rwcache.neutron._records import Record, Records
from rwcache.ovn._client.link import connection_of
from rwcache.ovn._feed import Feed
from rwcache.ovn._rows import PYTHON_AGENTS

_FEED_PATIENCE = 10.0


class AgentCache:
    """Follows the driver's Southbound IDL as soon as the driver has one.

    Until then, and in tools that never get that far, the rows that Neutron hands to `update` are
    the feed. After that, its events only wait for the registry to catch up with them.
    """

    def __init__(self, driver: Any = None) -> None:
        if driver is None:
            raise ValueError("the first AgentCache() needs the mechanism driver")
        self.driver = driver
        self._records = Records()
        self._connection: Any = None
        self._feed: Feed | None = None
        self._load_deadline = 0.0
        self._stop_feed: weakref.finalize[Any, Any] | None = None
        self._last_yardstick: tuple[object, int, tuple[int, float]] = (None, 0, (0, 0.0))

    @property
    def agents(self) -> Mapping[str, NeutronAgent]:
        return _AgentsById(self)

    def __iter__(self) -> Iterator[NeutronAgent]:
        return map(self._dress, self._current().registry)  # type: ignore[arg-type]

    def get(self, key: str) -> NeutronAgent:
        return self._dress(self._current().registry[key])  # type: ignore[arg-type]

    def get_agents(self, filters: Mapping[str, Any] | None = None) -> list[NeutronAgent]:
        if not filters:
            return list(self)
        agents = map(self._dress, _filters.candidates(self._current(), filters))
        found = _filters.matching(agents, filters)
        if "host" in filters and len(found) > 1:
            found.sort(key=lambda agent: not agent.alive)  # port binding takes the first
        return found

    def update(self, agent_type: str, row: Any, clear_down: bool = False) -> NeutronAgent:
        kind = neutron_agent.NeutronAgent.types[agent_type]
        records = self._caught_up()
        if self._feed is not None:
            agent_id = kind.id_from_chassis_private(row)
            if known := records.get(agent_id):
                return self._dress(known)
            if claims := self._feed.claims(agent_id):
                return self._dress(records.restore(agent_id, claims[0]))
        python_agent = agent_type in PYTHON_AGENTS
        return self._dress(records.take_row(row, python_agent=python_agent, clear_down=clear_down))

    def delete(self, agent_id: str) -> None:
        with self._caught_up().registry.write() as txn:
            if txn.discard(agent_id) is None:
                raise KeyError(agent_id)

    def populate(self) -> None:
        if self._caught_up().fed:
            return
        for row in self.driver.sb_ovn.db_list_rows("Chassis_Private").execute(check_error=True):
            if row.chassis:
                node = self.update(AgentType.CONTROLLER, row, clear_down=True)._record.node
                if node.helper is not None:
                    self.update(node.helper.type, row, clear_down=True)

    def agents_by_chassis_private(self, chassis_private: Any) -> Iterator[NeutronAgent]:
        ids = chassis_private.external_ids
        wanted = [chassis_private.name, *(ids.get(keys.id) for keys in PYTHON_AGENTS.values())]
        records = self._caught_up()
        found = records.pick(filter(None, wanted))
        if records.fed:
            found = [record for record in found if not _outlives(record, chassis_private)]
        return map(self._dress, found)

    def _dress(self, record: Record) -> NeutronAgent:
        return CLASSES[record.type](self, record)

    def _current(self) -> Records:
        ready = getattr(self.driver, "_post_fork_event", None)
        if ready is None or ready.is_set():  # before that, `sb_ovn` blocks
            connection = connection_of(getattr(self.driver, "sb_ovn", None))
            if connection is not self._connection and connection and connection.is_running:
                self._follow(connection)
        if self._records.loading and self._feed is not None:
            self._feed.wait_for_load(self._load_deadline - time.monotonic())
        return self._records

    def _caught_up(self) -> Records:
        records = self._current()
        if self._feed is not None:
            self._feed.wait_for_backlog(_FEED_PATIENCE)
        return records

    def _follow(self, connection: Any) -> None:
        with connection.lock:
            if connection is self._connection:
                return
            if self._stop_feed is not None:
                self._stop_feed()
            self._records.expect_feed()
            self._load_deadline = time.monotonic() + 2 * _FEED_PATIENCE
            feed = self._feed = Feed(connection, self._records.apply, follow_nb_cfg=False)
            self._stop_feed = weakref.finalize(self, _stop, feed, os.getpid())
            self._connection = connection

    def _yardstick(self) -> tuple[int, float]:
        """Return the Northbound nb_cfg and agent_down_time. Reading them is slow."""
        api = self.driver.nb_ovn
        seqno = getattr(getattr(api, "idl", None), "change_seqno", None)
        last_api, last_seqno, values = self._last_yardstick
        if not isinstance(seqno, int) or api is not last_api or seqno != last_seqno:
            values = (api.nb_global.nb_cfg, self._records.down_after)
            self._last_yardstick = (api, seqno or 0, values)
        return values


class _AgentsById(Mapping[str, NeutronAgent]):
    def __init__(self, cache: AgentCache) -> None:
        self._cache = cache

    def __getitem__(self, key: str) -> NeutronAgent:
        return self._cache.get(key)

    def __iter__(self) -> Iterator[str]:
        return (agent.id for agent in self._cache._current().registry)

    def __len__(self) -> int:
        return len(self._cache._current().registry)

    def values(self) -> Any:
        return self._one_state().values()

    def items(self) -> Any:
        return self._one_state().items()

    def _one_state(self) -> dict[str, NeutronAgent]:
        return {agent.agent_id: agent for agent in self._cache}


def _outlives(record: Record, row: Any) -> bool:
    """Whether a late event's row has been replaced or relinked since, and is not this agent's."""
    return not record.down and (record.node.private_row.uuid != row.uuid or not row.chassis)


def _stop(feed: Feed, pid: int) -> None:
    if os.getpid() == pid:  # a forked child has none of the feed's threads
        feed.close()
