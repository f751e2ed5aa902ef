"""Agents kept by Neutron's rules: one whose rows have gone stays, as down, until it is deleted."""

import dataclasses
import datetime
import math
import operator
import time
from collections.abc import Iterable, Iterator, MutableMapping
from typing import Any

from oslo_config import cfg

from rwcache import Agent, RWCache
from rwcache.neutron._check import INDEXED_TYPES
from rwcache.ovn._site.agent_state import AgentState
from rwcache.ovn._site.rows import Changes, ChassisEntry, read_entry


@dataclasses.dataclass(frozen=True, slots=True)
class Record:
    """One agent as of one update.

    Whether it is alive is not stored. That depends on the Northbound nb_cfg, which comes through
    another connection, so it is worked out when somebody asks.
    """

    details: Agent  # every field of the API but `alive`
    entry: ChassisEntry
    state: AgentState
    down: bool  # whatever its counter and heartbeat say
    heard_until: float  # before this time, heartbeats alone prove that it is alive

    def is_alive(self, nb_cfg: int, down_after: float) -> bool:
        """Neutron's rule. A Python agent also needs its controller to be alive."""
        return (
            not self.down
            and _is_alive(self.state, nb_cfg, down_after)
            and _is_alive(self.entry.controller, nb_cfg, down_after)
        )


def agent_down_time() -> float:
    return float(cfg.CONF.agent_down_time)


def python_agent_of(entry: ChassisEntry) -> AgentState | None:
    """The metadata agent, or the OVN Neutron agent."""
    return next((each for each in entry.states[1:] if each.type in INDEXED_TYPES), None)


class Records:
    """Records by agent id, indexed by host and by chassis name."""

    def __init__(self) -> None:
        self._cache: RWCache[str, Record] = RWCache(
            indexes={
                "host": operator.attrgetter("details.host"),
                "chassis_name": operator.attrgetter("details.chassis_name"),
            }
        )
        self.fed = False  # once a feed has taken over, the rows of events are not stored
        self.loading = False  # the feed's first batch is still to come
        self._keep_removed = True

    def __iter__(self) -> Iterator[Record]:
        return iter(self._cache.values())

    def __len__(self) -> int:
        return len(self._cache)

    def get(self, agent_id: str) -> Record | None:
        return self._cache.get(agent_id)

    def find(self, field: str, values: Iterable[str]) -> list[Record]:
        """Return the records whose "id", "host" or "chassis_name" is one of these."""
        distinct = dict.fromkeys(values)
        with self._cache.read() as view:
            if field == "id":
                return [view[key] for key in distinct if key in view]
            return [record for value in distinct for record in view.lookup(field, value)]

    def delete(self, agent_id: str) -> None:
        del self._cache[agent_id]

    def replace(self, records: Iterable[Record]) -> None:
        self._cache.replace({record.state.id: record for record in records})

    def expect_feed(self, *, keep_removed: bool) -> None:
        self.fed = self.loading = True
        self._keep_removed = keep_removed

    def expect_no_feed(self) -> None:
        self.fed = self.loading = False

    def apply(self, changes: Changes) -> None:
        down_after = agent_down_time()
        records: dict[str, Record | None] = dict.fromkeys(changes)
        for key, entry in changes.items():
            if entry and (state := entry.state(key)).type in INDEXED_TYPES:
                records[key] = _record(entry, state, down_after)
        with self._cache.write() as txn:
            if self.loading:  # it is the whole database: whatever else we list has gone
                records = dict.fromkeys(txn) | records
            for key, record in records.items():
                if record is not None:
                    _store(txn, record)
                elif self._keep_removed:
                    _mark_down(txn, key)
                else:
                    txn.pop(key, None)
        self.loading = False

    def restore(self, agent_id: str, entry: ChassisEntry) -> Record:
        """List an agent again that was deleted although its rows are there."""
        with self._cache.write() as txn:
            if agent_id not in txn:
                txn[agent_id] = _record(entry, entry.state(agent_id), agent_down_time())
            return txn[agent_id]

    def take_row(self, row: Any, *, python_agent: bool, clear_down: bool) -> Record:
        """Record one agent of a row that an event has brought. Raise KeyError if it has none."""
        before = self.get(row.name)
        entry = read_entry(row, before.entry if before else None)
        state = python_agent_of(entry) if python_agent else entry.controller
        if state is None:
            raise KeyError(f"Chassis_Private {row.name!r} has no id for a Python agent")
        down_after = agent_down_time()
        with self._cache.write() as txn:
            if self.fed:
                return txn.get(state.id) or _record(entry, state, down_after)
            # The sibling too, since a Python agent's record has its controller's heartbeat.
            for each in entry.states:
                old = txn.get(each.id)
                if each is state or (old is not None and each.id != state.id):
                    down = old is not None and old.down and not (clear_down and each is state)
                    _store(txn, _record(entry, each, down_after, down=down))
            return txn[state.id]

    def set_down(self, record: Record, down: bool) -> Record:
        """Only the record that the caller saw is changed: a newer one knows better."""
        entry, agent_id = record.entry, record.state.id
        changed = _record(entry, record.state, agent_down_time(), down=down)
        with self._cache.write() as txn:
            if txn.get(agent_id) is record:
                txn[agent_id] = changed
                state = python_agent_of(entry)
                other = txn.get(state.id) if state else None
                if down and other and other.entry.private_row.uuid == entry.private_row.uuid:
                    _mark_down(txn, other.state.id)
        return changed


def _record(
    entry: ChassisEntry, state: AgentState, down_after: float, *, down: bool = False
) -> Record:
    beat = state.heartbeat
    details = Agent(
        state.id,
        state.type,
        entry.host,
        entry.chassis_name,
        entry.zones,
        entry.bridge_mappings,
        state.description,
        state.counter or 0,
        None if beat is None else datetime.datetime.fromtimestamp(beat, datetime.UTC),
    )
    if down or entry.chassis_row is None:
        return Record(details, entry, state, True, -math.inf)
    heard_until = min(_last_heard(state), _last_heard(entry.controller)) + down_after
    return Record(details, entry, state, False, heard_until)


def _last_heard(state: AgentState) -> float:
    return -math.inf if state.heartbeat is None or state.counter is None else state.heartbeat


def _is_alive(state: AgentState, nb_cfg: int, down_after: float) -> bool:
    if state.counter is None:  # unreadable
        return False
    return nb_cfg - state.counter <= 1 or time.time() < _last_heard(state) + down_after


def _store(txn: MutableMapping[str, Record], record: Record) -> None:
    if record.entry.chassis_row is None and record.state.id in txn:
        _mark_down(txn, record.state.id)
    else:
        txn[record.state.id] = record


def _mark_down(txn: MutableMapping[str, Record], agent_id: str) -> None:
    """The rest of the record stays: Neutron needs the host and the chassis name to clean up."""
    if old := txn.get(agent_id):
        txn[agent_id] = dataclasses.replace(old, down=True, heard_until=-math.inf)
